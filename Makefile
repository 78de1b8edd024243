# Each target sets up what it needs in a virtual environment of its own. None needs root.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: ready demo test quick lint kills simulate large-libraries bench clean

demo: .venv-demo/ready
	PATH="$(CURDIR)/.venv-demo/bin:$$PATH" sh examples/demo.sh

# More processes than cores: most tests wait for the processes that they started.
test: ready
	$(BIN)/pytest -n 5 --maxschedchunk 1 $(ARGS)

quick: ready
	$(BIN)/pytest -n 4 -m "not slow and not slurm" $(ARGS)

simulate: ready
	PYTHONPATH=tests $(BIN)/python -m simulator $(ARGS)

kills: ready
	KILL_CYCLES=1000 $(BIN)/pytest -n 4 tests/test_crashes.py -k kill_and_resume
	FAULTY_ATTEMPTS=2000 $(BIN)/pytest -n 6 tests/test_differential.py

# For the tests that skip without them. PyTorch is gigabytes for most users, so `make test` leaves these out.
large-libraries: .venv/ready
	$(BIN)/python -m pip install -q torch==2.13.0 numba h5py hydra-core jax lightning xgboost-cpu

# Needs GNU parallel.
bench: ready
	$(BIN)/python benchmarks/speed.py $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Compiled, as an installed copy is, even where PYTHONDONTWRITEBYTECODE is set: every process start counts.
ready: .venv/ready
	@$(BIN)/python -m compileall -q hpcrun

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[test,lint]"
	touch $@

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install -q -e .
	touch $@

clean:
	rm -rf .venv .venv-* build dist
