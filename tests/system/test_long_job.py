"""One script or program that outlasts its allocations."""

import contextlib
import importlib.util
import signal

import pytest

from support.lab import HPCRUN, LONG_JOB_EXAMPLES
from support.scripts import edited

LOOP = """
    first = hpcrun.restore(0)
    for epoch in range(first, 1000):
        time.sleep(0.2)
        note(epoch)
        hpcrun.report(loss=1 / (epoch + 1))
        hpcrun.checkpoint(epoch + 1)
"""


def progress_of(lab, count):
    """Of that many attempts, each stopped once the script has left a note."""
    (work := lab.path / "work").mkdir()  # away from the notes, which grow and are read
    for _ in range(count):
        notes = len(lab.lines())
        command = lab.start(
            "--resume", "AUTO", "--grace", "2s", script="../script.py", run="../run", cwd=work
        )
        command.until(lambda: len(lab.lines()) > notes).signal(signal.SIGUSR1).ends(75)
    return [attempt.progressed for attempt in lab.attempts()]


@pytest.mark.slow
def test_it_suspends_at_the_last_checkpoint_that_fits_and_that_work_is_useful(lab):
    lab.script(LOOP)
    for _ in range(2):
        lab.start("--resume", "AUTO", "--walltime", "5s").ends(75)
    status, epochs = lab.status(), len(lab.lines())
    assert lab.lines() == [str(epoch) for epoch in range(epochs)]
    assert [point["step"] for point in status["curve"]] == list(range(1, epochs + 1))
    assert all(attempt.progressed and attempt.reason == "walltime" for attempt in lab.attempts())
    assert (
        0.2 * epochs < sum(one["useful_share"] * one["seconds"] for one in status["attempts"]) < 8
    )
    assert f"At step {epochs}: loss" in lab.hpcrun("status", "run").ends(0).out
    lab.hpcrun("report", "run").ends(0)
    assert "The script&#x27;s loss" in (lab.path / "run/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (LOOP, [True] * 3),
        ("hpcrun.checkpoint(hpcrun.restore(0)); note(); time.sleep(99)", [True, False, False]),
        (
            "hpcrun.restore(0); hpcrun.checkpoint(1); hpcrun.checkpoint(2); note(); time.sleep(99)",
            [True, True, False],
        ),
    ],
)
def test_only_a_checkpoint_beyond_the_earlier_ones_is_progress(lab, script, expected):
    lab.script(script)
    assert progress_of(lab, 3) == expected


def test_a_damaged_checkpoint_costs_one_epoch(lab):
    lab.script(edited(LOOP, "1000", "6", "0.2", "0"))
    lab.start().ends(0)
    max((lab.path / "run/checkpoints").iterdir()).write_bytes(b"")
    lab.resume().ends(0)
    assert lab.lines()[6:] == ["5"]


HANDLER = """
    def save(number, _):
        note("saving on", signal.Signals(number).name)
        {leave}
    for number in {signals}:
        assert signal.signal(number, save) is not None and signal.getsignal(number) is save
    note("ready")
    time.sleep(600)
"""


@pytest.mark.parametrize("leave", ["sys.exit(0)", "sys.exit(143)", "os._exit(0)", "1 / 0"])
def test_its_own_handler_gets_the_signal_and_any_exit_is_a_suspension(lab, leave):
    lab.script(HANDLER.format(leave=leave, signals="signal.SIGTERM, signal.SIGUSR1"))
    lab.start().until(lab.lines).signal(signal.SIGUSR1).ends(75)
    assert lab.lines() == ["ready", "saving on SIGUSR1"]


@pytest.mark.slow
def test_it_gets_a_signal_that_it_handles_when_only_the_deadline_is_known(lab):
    lab.script(HANDLER.format(leave="sys.exit()", signals="[signal.SIGUSR2]"))
    lab.start("--walltime", "5s").ends(75)
    assert (lab.lines()[1:], lab.status()["reason"]) == (["saving on SIGUSR2"], "walltime")


@pytest.mark.slow
def test_a_signal_for_the_whole_job_reaches_the_handler_once(lab):
    lab.script("""
        asked = []
        before = signal.signal(signal.SIGTERM, lambda *_: asked.append(note("asked")))
        note("ready")
        while not asked:
            time.sleep(0.01)
        time.sleep(1.5)  # saving, for longer than hpcrun waits before it passes a signal on
        signal.signal(signal.SIGTERM, before)
    """)
    lab.start().until(lab.lines).signal(signal.SIGTERM, everyone=True).ends(75)
    assert lab.lines() == ["ready", "asked"]


def test_a_script_with_evaluations_in_flight_drains_untold(lab):
    lab.script("""
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))
        hpcrun.map(lambda _: (hold(), time.sleep(1)), range(2))
    """)
    lab.raise_flag()
    command = lab.start("--workers", 1).until(lab.lines).signal(signal.SIGUSR1)
    command.until(lambda: "nothing new starts" in command.err)
    lab.drop_flag()
    command.ends(75)
    assert lab.counts() == {"finished": 1, "pending": 1}


def test_what_a_function_returns_after_its_own_handler_has_run_is_no_result(lab):
    lab.script("""
        def evaluate(_):
            asked = []
            signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
            note("ready")
            while flag("hold") and not asked:
                time.sleep(0.01)
            return not asked
        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    lab.raise_flag()
    lab.start().until(lab.lines).signal(signal.SIGTERM, everyone=True).ends(75)
    lab.drop_flag()
    assert lab.resume().ends(0).result == "[True]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "save", "expected"),
    [
        ("int(open(path).read()) if os.path.exists(path) else 0", "step + 1", [True] * 3),
        ("0", "time.time()", [True, False, False]),
        ("int(open(path).read()) if os.path.exists(path) else 0", "1", [True, False, False]),
    ],
)
def test_what_it_saves_itself_is_progress_if_it_is_new_and_is_used(
    lab, tmp_path_factory, load, save, expected
):
    lab.script(f"""
        path = {str(tmp_path_factory.mktemp("elsewhere") / "state")!r}
        step = {load}
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print({save}, file=open(path, "w"), flush=True)))
        note(step)
        time.sleep(99)
    """)
    assert progress_of(lab, 3) == expected


def test_a_program_has_hpcruns_streams_and_its_arguments_as_they_are(lab):
    line = """echo input | "$@" run --dir run -- sh -c 'cat; echo "${0}" {x} >&2; test -d {eval.dir}' {{"""
    command = lab.shell("sh", "-c", line, "sh", *HPCRUN).ends(0)
    assert (command.out, "{{ {x}\n" in command.err, lab.counts()) == (
        "input\n",
        True,
        {"finished": 1},
    )


@pytest.mark.slow
def test_a_program_goes_on_from_its_restart_file_after_a_drain_and_a_kill(lab):
    (lab.path / "alone").mkdir()
    unbroken = lab.shell(LONG_JOB_EXAMPLES / "solver.sh", cwd=lab.path / "alone")
    (work := lab.path / "work").mkdir()
    restart = work / "restart.dat"
    for number, code in (
        (signal.SIGUSR1, 75),
        (signal.SIGTERM, 75),
        (signal.SIGKILL, -9),
        (None, 0),
    ):
        before = restart.exists() and restart.read_text()
        command = lab.hpcrun(
            "run",
            "--dir",
            "../run",
            "--resume",
            "AUTO",
            "--",
            LONG_JOB_EXAMPLES / "solver.sh",
            cwd=work,
        )
        if number:
            command.until(lambda: restart.exists() and restart.read_text() != before).signal(number)
        command.ends(code)
    assert command.result == unbroken.ends(0).result
    assert [attempt.progressed for attempt in lab.attempts()] == [True, True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("torch_loop", "torch"),
        ("keras_fit", "keras"),
        ("reinforcement", "stable_baselines3"),
        ("boosting", "xgboost"),
        ("lightning_alone", "lightning"),
        ("lightning_evaluations", "lightning"),
    ],
)
def test_an_example_ends_bit_identical_after_a_drain_and_a_kill(lab, name, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}: make large-libraries")
    alone, work = lab.path / "alone", lab.path / "work"
    for folder in (alone, work):
        folder.mkdir()
    lab.env["JAX_PLATFORMS"] = "cpu"
    unbroken = lab.start(script=LONG_JOB_EXAMPLES / f"{name}.py", cwd=alone)

    def saves():
        with contextlib.suppress(FileNotFoundError):
            return {
                path.stat().st_mtime_ns
                for path in work.rglob("*")
                if path.suffix in (".pkl", ".ckpt")
            }
        return set()

    for number, code in ((signal.SIGTERM, 75), (signal.SIGKILL, -9), (None, 0)):
        before = saves()
        command = lab.start("--resume", "AUTO", script=LONG_JOB_EXAMPLES / f"{name}.py", cwd=work)
        if number:
            command.until(lambda: saves() - before).signal(
                number, everyone=number == signal.SIGTERM
            )
        command.ends(code)
    assert command.result == unbroken.ends(0).result
    assert (lab.attempts("work/run")[0].progressed, "hpcrun: Warning" in command.err) == (
        True,
        False,
    )
    assert "from its top" not in command.err


@pytest.mark.slow
@pytest.mark.parametrize(("state", "code"), [("speed", 0), ("0", 4)])
def test_check_finds_what_is_missing_from_the_scripts_own_state(lab, state, code):
    lab.script(f"""
        first, x, speed = hpcrun.restore((0, 1.0, 0))
        for epoch in range(first, 10**6):
            x += (speed := speed / 2 + random.random())
            hpcrun.checkpoint((epoch + 1, x, {state}))
    """)
    said = lab.hpcrun("check", "script.py", "--time", "20s").ends(code).out
    assert ("at checkpoint 3 after it was resumed" if code else "checkpoints: whether") in said
