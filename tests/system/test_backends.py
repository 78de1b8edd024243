"""One contract, on every backend, against the real engines."""

import signal

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_loopback")]
ENGINES = ["dask", "ray"]


CONTRACT = """
    import ctypes, dataclasses, helper
    import numpy as np
    helper.FACTOR, rng = 3, np.random.default_rng()

    @dataclasses.dataclass
    class Point:
        x: float
    class Data:
        def __reduce__(self):
            return (lambda: note("shipped") or 0), ()
    DATA = Data()

    def move(point):
        assert DATA is not None
        return Point(helper.scale(point.x) + rng.random() + random.random())
    def misbehave(how):
        print("about to", how)
        ways = {"raise": lambda: 1 / 0, "crash": lambda: ctypes.string_at(0), "hang": lambda: time.sleep(600)}
        ways.get(how, int)()
        return how
    def climb(start):
        for step in range(5):
            hpcrun.report(loss=start + step)
    def train(n):
        folder = hpcrun.current().directory
        for epoch in range(hpcrun.restore(0), 3):
            if epoch == 1:
                hold()
            note("epoch", n, epoch)
            (folder / str(epoch)).touch()
            hpcrun.checkpoint(epoch + 1)
        return len(os.listdir(folder))

    def resources(_):
        note("device", os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"])
        while open(os.environ["WITNESS"]).read().count("device") < 2 and flag("together"):
            time.sleep(0.01)

    answer = hpcrun.map(move, [Point(n) for n in range(300)])
    answer = [sum(point.x for point in answer), isinstance(answer[0], Point)]
    name_cause = lambda error: type(error.cause).__name__
    answer += hpcrun.map(misbehave, ["raise", "crash", "hang", "behave"], on_error=name_cause)
    answer += hpcrun.map(climb, [8]) + hpcrun.map(hpcrun.Command(["echo", "loss={x}"]), [{"x": 4}])
    hpcrun.map(resources, range(2))
    with hpcrun.Executor() as executor:
        answer.append(executor.submit(move, Point(1)).result())
    print("RESULT", answer, hpcrun.map(train, range(2)))
"""


@pytest.mark.parametrize("backend", ["local", "spawn", *ENGINES])
def test_the_contract(lab, backend):
    (lab.path / "helper.py").write_text("FACTOR = 1\ndef scale(x):\n    return FACTOR * x\n")
    lab.script(CONTRACT)
    flags = [
        "--workers",
        2,
        "--gpus-per-eval",
        1,
        "--cpus-per-eval",
        2,
        "--timeout",
        "10s",
        "--stop-rule",
        "loss>9",
    ]
    lab.raise_flag()
    lab.raise_flag("together")
    command = lab.start(
        "--backend", backend, *flags, cwd="/", script=lab.path / "script.py", run=lab.path / "run"
    )
    command.until(lambda: lab.notes()["holding"] == 2).signal(signal.SIGUSR1).until(
        lambda: "nothing new" in command.err
    )
    lab.drop_flag()
    command.ends(75)
    lab.assert_no_process()
    assert lab.counts() == {"finished": 305, "errored": 3, "early_stopped": 1, "paused": 2}
    assert (lab.notes()["device 3 2"], lab.notes()["device 5 2"]) == (1, 1)
    assert lab.notes()["shipped"] <= 16  # for each call's workers, not for each evaluation
    assert "about to raise" in lab.hpcrun("logs", "run", 300).ends(0).out

    lab.drop_flag("together")
    result = (
        lab.resume("--backend", "spawn" if backend == "local" else "local", "--workers", 1)
        .ends(0)
        .result
    )
    assert result == lab.unbroken(*flags, "--timeout", "4s")
    assert (
        "True, 'ZeroDivisionError', 'NoneType', 'NoneType', 'behave', {'loss': 10}, {'loss': 4}"
        in result
    )
    assert {count for line, count in lab.notes().items() if line.startswith("epoch")} == {1}
