"""macOS and Windows, played by a Python that has lost what they lack."""

import shutil
import sys

import pytest

from support.lab import ROOT, Lab

EVERY_CALL = """
import concurrent.futures, pathlib

def square(x):
    done = hpcrun.restore(0)
    hpcrun.checkpoint(done + 1)
    hpcrun.report(loss=x)
    (hpcrun.current().directory / "out").write_text("kept")
    return x * x

class Search:
    def __init__(self):
        self.waiting, self.told = [1, 2, 3], []
    def ask(self):
        return self.waiting.pop() if self.waiting else None
    def tell(self, candidate, result):
        self.told.append(result)

found = [hpcrun.restore("fresh"), hpcrun.replaying(), hpcrun.map(square, [1, 2])]
hpcrun.checkpoint("saved")
hpcrun.report(epoch=1)
found.append(hpcrun.map(len, [bytearray(2 << 20)]))
found.append(hpcrun.map(lambda path: path.exists(), [pathlib.Path(__file__)]))
found.append(hpcrun.map(lambda x: 1 / x, [0], on_error=lambda error: "errored"))
found.append(hpcrun.drive(Search, square).told)
with hpcrun.Executor() as executor:
    futures = [executor.submit(square, x) for x in (4, 5)]
    found.append(sorted(future.result() for future in concurrent.futures.as_completed(futures)))
with hpcrun.Pool() as pool:
    found.append(pool.map(square, [6]))
rows = []
for x in hpcrun.loop([7], rows=rows):
    rows.append(hpcrun.recorded(square)(x))
found.append(rows)
solver = "import sys; print('x' * 200_000); print('loss={x}'); print('steps=2', file=sys.stderr); sys.exit({code})"
rows = [{"x": 7, "code": 0}, {"x": 8, "code": 3}]
command = hpcrun.Command([sys.executable, "-S", "-c", solver])
results = hpcrun.map(command, rows, on_error=lambda error: "code 3" in str(error))
print("RESULT", found, sorted(results[0].items()), results[1])
"""
ANSWER = "['fresh', False, [1, 4], [2097152], [True], ['errored'], [9, 4, 1], [16, 25], [36], [49]]"
ON_THE_CLUSTER = """
import pathlib

def evaluate(candidate):
    print("said", candidate["x"])
    hpcrun.report(loss=candidate["x"])
    if candidate["x"] == 3:
        os.kill(int(os.environ["SUPERVISOR"]), signal.SIGKILL)
        hold()
    return b"\\n" * 100_000

hpcrun.map(evaluate, [{"x": x, "data": pathlib.Path("/data/a")} for x in range(int(sys.argv[1]))])
"""


@pytest.fixture(params=["darwin", "win32"])
def laptop(request, lab):
    lab.env |= {"LAPTOP": request.param, "PYTHONPATH": str(ROOT / "tests" / "support" / "laptop")}
    return lab


@pytest.fixture(scope="session")
def from_the_cluster(tmp_path_factory):
    """A complete run with its mirror, and one that was killed and so has not given its claim back."""
    lab = Lab(tmp_path_factory.mktemp("cluster"))
    lab.script(ON_THE_CLUSTER)
    lab.raise_flag()
    lab.start("--remote", "runs-mirror", "--", 3, run="runs/complete").ends(0)
    lab.shell(
        "sh", "-c", "SUPERVISOR=$$ exec hpcrun start script.py --dir runs/killed --workers 1 -- 4"
    ).ends(-9)
    lab.close()
    (lab.path / "runs/killed/attempts/000001.beat").write_text("1 1\n")  # long ago
    return lab.path


@pytest.fixture
def copied(laptop, from_the_cluster):
    for name in ("runs", "runs-mirror"):
        shutil.copytree(from_the_cluster / name, laptop.path / name)
    return laptop


def test_every_module_below_the_supervisor_can_be_imported(laptop):
    laptop.script("""
        import importlib, pkgutil
        only_in_attempts = ("operations", "supervisor", "backends", "libraries", "adopt")
        for module in pkgutil.walk_packages(hpcrun.__path__, "hpcrun.", onerror=lambda name: None):
            if module.name.split(".")[1] not in only_in_attempts:
                importlib.import_module(module.name)
        print("RESULT", "hpcrun.system.pipes" in sys.modules)
    """)
    assert laptop.shell(sys.executable, "script.py").ends(0).result == "True"


def test_every_call_works_under_plain_python(laptop):
    laptop.script(EVERY_CALL)
    result = (
        laptop.shell(sys.executable, "script.py", env={"TMPDIR": str(laptop.path)}).ends(0).result
    )
    assert result == f"{ANSWER} [('loss', 7), ('steps', 2)] True"


@pytest.mark.slow
def test_the_commands_that_read_show_a_copied_run(copied):
    assert [copied.status(f"runs/{run}")["state"] for run in ("complete", "killed")] == [
        "complete",
        "crashed",
    ]
    assert "killed" in copied.hpcrun("status", "runs").ends(0).out
    assert [row["metrics"] for row in copied.results("runs-mirror")] == [
        {"loss": x} for x in range(3)
    ]
    assert "said 2" in copied.hpcrun("logs", "runs/killed").ends(0).out
    assert "is sound" in copied.hpcrun("verify", "runs/complete").ends(0).out
    copied.hpcrun("report", "runs/complete").ends(0)
    assert "data:image/png" in (copied.path / "runs/complete/report.html").read_text()


@pytest.mark.slow
def test_the_other_commands_say_that_they_need_linux_and_change_nothing(laptop):
    system = {"darwin": "macOS", "win32": "Windows"}[laptop.env["LAPTOP"]]
    commands = [
        "start a.py --dir run",
        "sweep --dir run -- true",
        "run --dir run -- true",
        "check a.py",
    ]
    commands += ["resume run", "submit run", "requeue run", "stop run", "verify run --repair"]
    for command in commands:
        assert f"needs Linux, and this is {system}" in laptop.hpcrun(*command.split()).ends(2).err
    assert not (laptop.path / "run").exists()


@pytest.mark.slow
def test_open_run_gives_a_copied_runs_objects(copied):
    copied.script("""
        for path in ("runs/killed", "runs-mirror"):
            evaluation = hpcrun.open_run(path).evaluations()[1]
            assert evaluation.result == b"\\n" * 100_000
        print("RESULT", repr(evaluation.candidate["data"]))
    """)
    kind = {"darwin": "PosixPath", "win32": "PurePosixPath"}[copied.env["LAPTOP"]]
    assert copied.shell(sys.executable, "script.py").ends(0).result == f"{kind}('/data/a')"
