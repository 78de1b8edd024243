"""Evaluations that error, and the resume policies."""

import pytest

FAULTS = {
    "raise ValueError('bad genome')": ["ValueError: bad genome", "Traceback", "in evaluate"],
    "import ctypes; ctypes.string_at(0)": ["SIGSEGV", "in evaluate"],
    "sys.exit(4)": ["SystemExit: 4", "in evaluate"],
    "os.kill(os.getpid(), signal.SIGKILL)": ["SIGKILL", "memory"],
    "time.sleep(600)": ["--timeout 3s", "in evaluate"],
    "import threading; return {'lock': threading.Lock()}": ["result['lock'] cannot be pickled"],
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_an_evaluation_errors_alone_and_runs_again_once_mended(lab, fault):
    lab.script(f"""
        def evaluate(x):
            note(x)
            print("working on", x)
            if x == 2:
                {fault}
            return x
        first = hpcrun.map(evaluate, range(5))
        print("RESULT", first + hpcrun.map(evaluate, [sum(first)]))
    """)
    assert "--resume ERRORED" in lab.start("--timeout", "3s").ends(3).err
    assert lab.counts() == {"finished": 4, "errored": 1}
    log = lab.hpcrun("logs", "run", 2).ends(0).out
    assert [line for line in log.splitlines() if line.startswith("working")] == ["working on 2"]
    assert [text for text in FAULTS[fault] if text not in log] == []

    lab.edit(fault, "return 20")
    lab.resume().ends(3)
    resumed = lab.resume("--resume", "errored").ends(0)
    assert resumed.result == "[0, 1, 20, 3, 4, 28]"
    assert lab.notes() == {"0": 1, "1": 1, "2": 2, "3": 1, "4": 1, "28": 1}
    assert "script.py (evaluate)" in lab.status()["warnings"][0]


FOUR = """
    def train(name):
        marker = hpcrun.current().directory / "marker"
        note(name, "found", marker.exists())
        marker.touch()
        for epoch in range(hpcrun.restore(0), 4):
            if epoch == 2 and flag("hold"):
                assert name != "errored"
                if name == "interrupted":
                    hold()
            note(name, "epoch")
            hpcrun.checkpoint(epoch + 1)
    hpcrun.map(train, ["finished", "errored", "interrupted", "unstarted"])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "epochs", "code", "counts"),
    [
        ([], (0, 0, 2, 4), 3, {"finished": 3, "errored": 1}),
        (["--resume", "ERRORED"], (0, 2, 2, 4), 0, {"finished": 4}),
        (["--resume", "local+Restart_Errored"], (0, 4, 2, 4), 0, {"finished": 4}),
        (
            ["--resume", "ERRORED_ONLY"],
            (0, 2, 0, 0),
            75,
            {"finished": 2, "paused": 1, "pending": 1},
        ),
        (
            ["--resume", "RESTART_ERRORED_ONLY"],
            (0, 4, 0, 0),
            75,
            {"finished": 2, "paused": 1, "pending": 1},
        ),
        (["--errored", "resume", "--unfinished", "restart"], (0, 2, 4, 4), 0, {"finished": 4}),
    ],
)
def test_resume_policies(lab, flags, epochs, code, counts):
    names = ["finished", "errored", "interrupted", "unstarted"]
    lab.script(FOUR)
    lab.raise_flag()
    lab.interrupt(lab.start("--workers", 1, "--grace", "1s"))
    assert [row["state"] for row in lab.results()] == ["finished", "errored", "paused", "pending"]
    lab.drop_flag()
    lab.witness.write_text("")

    lab.resume(*flags).ends(code)
    assert tuple(lab.notes()[f"{name} epoch"] for name in names) == epochs
    assert [lab.notes()[f"{name} found True"] for name in names] == [
        int(count == 2) for count in epochs
    ]
    assert lab.counts() == counts
    assert lab.status()["reason"] == ("skipped" if code == 75 else None)


def test_retries_go_on_from_the_checkpoint(lab):
    lab.script("""
        def evaluate(needed):
            done = hpcrun.restore(0) + 1
            hpcrun.checkpoint(done)
            assert done == needed
            return hpcrun.current().tries
        print("RESULT", hpcrun.map(evaluate, [1, 3, 4], on_error=lambda error: type(error.cause).__name__))
    """)
    assert lab.start("--retries", 2).ends(0).result == "[1, 3, 'AssertionError']"
    assert [row["tries"] for row in lab.results()] == [1, 3, 3]


def test_max_errors_ends_the_attempt(lab):
    lab.script("hpcrun.map(lambda x: 1 / 0, range(10))")
    assert "--max-errors" in lab.start("--max-errors", 3, "--workers", 1).ends(3).err
    assert lab.counts() == {"errored": 3, "pending": 7}


def test_the_error_names_every_failure_of_its_call(lab):
    lab.script("""
        try:
            hpcrun.map(lambda a, b: a / b, [1, 2, 3], [0, 1, 0])
        except hpcrun.EvaluationError as error:
            print("RESULT", [(one.id, one.candidate, type(one.cause).__name__) for one in error.errors], error.id)
    """)
    assert (
        lab.start().ends(0).result
        == "[(0, (1, 0), 'ZeroDivisionError'), (2, (3, 0), 'ZeroDivisionError')] 0"
    )


@pytest.mark.slow
def test_an_error_that_the_script_went_on_from_is_history(lab):
    lab.script("""
        def evaluate(x):
            assert x != 1 or flag("mended")
            return x
        step, total = hpcrun.restore((0, 0))
        while step < 5:
            total = sum(hpcrun.map(evaluate, [step, total + 10], on_error=lambda error: 100))
            step += 1
            hpcrun.checkpoint((step, total))
        print("RESULT", total)
    """)
    with_error = lab.start().ends(0).result
    lab.raise_flag("mended")
    resumed = lab.resume("--resume", "ERRORED").ends(0)
    assert (resumed.result, "1 error left as history" in resumed.err) == (with_error, True)
    assert (
        lab.resume("--resume", "ERRORED", "--on-divergence", "recompute").ends(0).result
        == lab.unbroken()
    )
    assert lab.counts() == {"finished": 10, "superseded": 5}


def test_the_error_that_ended_the_script_is_never_history(lab):
    lab.script("""
        def evaluate(x):
            note(x)
            assert x != 3 or flag("mended")
        step = hpcrun.restore(0)
        try:
            while step < 5:
                hpcrun.map(evaluate, [step, step + 10])
                step += 1
                hpcrun.checkpoint(step)
        finally:
            hpcrun.checkpoint(step)
    """)
    lab.start().ends(3)
    lab.raise_flag("mended")
    lab.resume("--resume", "ERRORED", "--on-divergence", "recompute").ends(0)
    assert [x for x, count in lab.notes().items() if count > 1] == ["3"]


@pytest.mark.parametrize(
    "ending", ["raise KeyError('mine')", "sys.exit(9)", "os._exit(9)", "def ("]
)
def test_a_script_that_fails(lab, ending):
    lab.script(ending)
    lab.start().ends(1)
    assert (lab.status()["state"], lab.status()["reason"]) == ("failed", "script")


def test_a_shell_script_is_pointed_to_the_commands_for_programs(lab):
    (lab.path / "solve.sh").write_text("#!/bin/sh\necho $1 done\n")
    assert "use hpcrun run or hpcrun sweep" in lab.start(script="solve.sh").ends(1).err


def test_a_script_that_crashes_says_where(lab):
    lab.script("""
        import ctypes
        def load():
            ctypes.string_at(0)
        load()
    """)
    command = lab.start()
    assert command.process.wait(180) == 1
    assert "killed by SIGSEGV" in command.err and "in load" in command.err
