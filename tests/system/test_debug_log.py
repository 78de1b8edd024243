"""The debug log and the trace in the run."""

import struct
import sys

from hpcrun.model.records import Finished
from hpcrun.supervisor.driver import trace

WITH_ITS_OWN_LOGGING = """
import logging.config
logging.config.dictConfig({"version": 1, "disable_existing_loggers": True})
logging.basicConfig(level=logging.DEBUG, filename="own.log")
hpcrun.map(abs, [1])
"""


def debug_log(lab):
    return lab.path / "run" / "logs" / "000001-debug.log"


def test_every_kind_of_process_writes_to_one_file_and_not_to_the_scripts_handlers(lab):
    lab.script(WITH_ITS_OWN_LOGGING)
    lab.start(env={"HPCRUN_DEBUG": "1"}).ends(0)
    text = debug_log(lab).read_text()
    assert "claimed attempt 1" in text
    assert "A worker has started" in text
    assert "The script has ended as complete" in text
    assert (lab.path / "own.log").read_text() == ""


def test_without_the_variable_only_warnings_are_written(lab):
    lab.script("""
        from hpcrun.debug import log
        log.info("routine")
        hpcrun.map(lambda _: log.warning("a fault of ours"), [1])
    """)
    assert "a fault of ours" not in lab.start().ends(0).err
    (line,) = debug_log(lab).read_text().splitlines()
    assert "a fault of ours" in line


def test_a_sound_run_has_no_debug_log(lab):
    lab.script("hpcrun.map(abs, [1])")
    lab.start().ends(0)
    assert not debug_log(lab).exists()
    assert not trace_file(lab).exists()


def trace_file(lab):
    return lab.path / "run" / "logs" / "000001-trace.pkl"


def start_with(lab, change, *flags):
    """Start the script under a supervisor that has first run the code in `change`."""
    code = f"{change}\nfrom hpcrun.__main__ import main; main()"
    return lab.shell(sys.executable, "-c", code, "start", "script.py", "--dir", "run", *flags)


def replayed(lab):
    return lab.shell(sys.executable, "-m", "hpcrun.supervisor.driver.replay_trace", trace_file(lab))


def test_a_trace_replays_to_the_same_results_and_holds_no_value_of_the_users(lab):
    lab.script("""
        def classified(candidate):
            hpcrun.report(hush=31337.25)
            if candidate["n"] == 2:
                raise ValueError("xyzzy")
            return ["xyzzy", 31337.25]
        candidates = [{"plugh": "xyzzy", "n": n, "x": 31337.25} for n in range(4)]
        hpcrun.map(classified, candidates, cost=lambda one: one["x"], on_error=str)
    """)
    flags = ("--metric", "hush", "--stop-rule", "hush<1", "--", "xyzzy")
    assert "last events are in" in lab.start(*flags, env={"HPCRUN_DEBUG": "1"}).ends(0).err
    shown = replayed(lab).ends(0).out
    assert (shown.count("records Finished("), shown.count("records Errored(")) == (3, 1)
    assert "records Ended(" in shown
    data = trace_file(lab).read_bytes()
    for text in ("xyzzy", "plugh", "hush", "classified", "31337", "gAWV", str(lab.path)):
        assert text not in shown
        assert text.encode() not in data
    assert struct.pack(">d", 31337.25) not in data


def test_a_failure_of_the_supervisor_leaves_a_trace_of_its_last_events_that_repeats_it(lab):
    lab.script("""
        for n in range(400):
            hpcrun.map(time.sleep, [0.001])
    """)
    fault = (
        "from hpcrun.supervisor.core.evaluations import Evaluations; "
        "order = Evaluations.order; "
        "Evaluations.order = lambda self, one, *more: 1 / (one.id - 150) and order(self, one, *more)"
    )
    small_parts = "from hpcrun.supervisor.driver import trace; trace._FULL_EVENTS = 20"
    failed = start_with(lab, f"{fault}\n{small_parts}")
    assert failed.process.wait(120) == 1
    assert "ZeroDivisionError" in debug_log(lab).read_text()

    core, events = trace.load(trace_file(lab))
    assert 0 < core.evaluations.delivered < 150
    for now, event in events[:-1]:
        core.handle(event, now)
    finished = [record.id for record in core.recorder.records if isinstance(record, Finished)]
    assert finished[-1] == 149

    replay = (
        f"{fault}\nfrom hpcrun.supervisor.driver.replay_trace import *; main(Path(sys.argv[1]))"
    )
    again = lab.shell(sys.executable, "-c", replay, trace_file(lab))
    assert again.process.wait(120) == 1
    assert "ZeroDivisionError" in again.err
