# Each target sets up what it needs in a virtual environment of its own. None needs root.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: ready demo test quick lint kills simulate gallery large-libraries bench clean

demo: .venv-demo/ready
	PATH="$(CURDIR)/.venv-demo/bin:$$PATH" sh examples/demo.sh

# More processes than cores: most tests wait for the processes that they started.
test: ready
	$(BIN)/pytest -n 4 --maxschedchunk 1 $(ARGS)

# The decisions, replay among them, and the one file that tries replay on real processes.
quick: ready
	$(BIN)/pytest -n 3 -m "not slow" tests/unit tests/simulator tests/system/test_replay.py $(ARGS)

simulate: ready
	PYTHONPATH=tests $(BIN)/python -m simulator $(ARGS)

# In an environment of its own, with the versions that docs/reference/gallery.md names.
gallery: .venv-gallery/ready large-libraries
	GALLERY=all .venv-gallery/bin/pytest -n 2 tests/gallery/test_gallery.py $(ARGS)
	GALLERY=all $(BIN)/pytest -n 2 tests/gallery/test_trainers.py tests/gallery/test_wrong_scripts.py $(ARGS)

kills: ready
	KILL_CYCLES=1000 $(BIN)/pytest -n 4 tests/system/test_crashes.py -k kill_and_resume
	FAULTY_ATTEMPTS=2000 $(BIN)/pytest -n 6 tests/system/test_differential.py

# For the tests that skip without them. PyTorch is gigabytes for most users, so `make test` leaves these out.
large-libraries: .venv/ready
	$(BIN)/python -m pip install -q torch==2.13.0 lightning==2.6.6 keras==3.16.0 transformers==5.27.1 accelerate \
		numba h5py hydra-core jax xgboost-cpu stable-baselines3 mpi4py tensorboard mlflow-skinny

# Needs GNU parallel.
bench: ready large-libraries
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

.venv-gallery/ready: pyproject.toml examples/gallery/requirements.txt
	$(PYTHON) -m venv .venv-gallery
	.venv-gallery/bin/python -m pip install -q -e . pytest pytest-xdist -r examples/gallery/requirements.txt
	.venv-gallery/bin/python -m pip install -q --no-deps pydvl==0.10.0
	touch $@

clean:
	rm -rf .venv .venv-* build dist
