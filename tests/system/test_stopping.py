"""Stop a run in every way, and get the same answer."""

import os
import signal
from collections import Counter

import pytest

from support.lab import LOOPS, until

STOPS = {
    "SIGUSR1": (signal.SIGUSR1, False),
    "SIGTERM": (signal.SIGTERM, False),
    "SIGTERM to all": (signal.SIGTERM, True),
    "SIGKILL": (signal.SIGKILL, False),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loop", "stop"),
    [
        *(("deap_easimple.py", stop) for stop in [*STOPS, "walltime"]),
        *(("deap_gp_snapshot.py", stop) for stop in ["SIGTERM", "SIGKILL"]),
    ],
)
def test_stopped_twice_gives_the_unbroken_answer(lab, loop, stop):
    script, may_repeat = LOOPS / loop, set()
    for workers, after in ((2, 30), (1, 90)):
        if stop == "walltime":
            lab.start("--resume", "AUTO", "--workers", 1, "--walltime", "3s", script=script).ends(
                75
            )
            assert lab.status()["reason"] == "walltime"
        else:
            command = lab.start("--resume", "AUTO", "--workers", workers, script=script)
            command.until(lambda after=after: len(lab.lines()) >= after).signal(*STOPS[stop])
            command.ends(-9 if stop == "SIGKILL" else 75)
        lab.assert_no_process()
        assert lab.status()["state"] == ("crashed" if stop == "SIGKILL" else "suspended")
        assert "running" not in lab.counts()
        unfinished = {str(row["id"]) for row in lab.results() if row["state"] != "finished"}
        lost = unfinished & {line.split()[0] for line in lab.lines()} - may_repeat
        # A time limit may cut an evaluation between its last line and its return.
        assert len(lost) <= {"SIGKILL": workers, "walltime": 1}.get(stop, 0)
        may_repeat |= lost

    assert lab.resume("--workers", 3).ends(0).result == lab.unbroken("--workers", 4, script=script)
    runs = Counter(line.split()[0] for line in lab.lines())
    assert len(runs) == lab.counts()["finished"]
    assert {id for id, count in runs.items() if count > 1} == may_repeat


STUBBORN = """
    def evaluate(x):
        subprocess.Popen(["setsid", "-f", "sh", "-c", "trap '' TERM; echo grandchild >> $WITNESS; sleep 600"])
        hold()
    hpcrun.map(evaluate, [0])
"""


@pytest.mark.parametrize("how", ["term", "kill", "kill the group"])
def test_no_process_outlives_the_supervisor(lab, how):
    lab.script(STUBBORN)
    lab.raise_flag()
    command = lab.start("--grace", "1s").until(lambda: lab.notes()["grandchild"])
    if how == "kill the group":
        os.killpg(command.process.pid, signal.SIGKILL)
    else:
        command.signal(signal.SIGTERM if how == "term" else signal.SIGKILL)
    command.ends(75 if how == "term" else -9)
    lab.assert_no_process()


HELD = """
    def evaluate(x):
        hold()
        note("done", x)
        return x * x
    print("RESULT", hpcrun.map(evaluate, range(4)))
"""


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_awaits_what_runs_and_starts_nothing(lab, name):
    lab.script(HELD)
    lab.raise_flag()
    command = lab.start("--workers", 2).until(lambda: lab.notes()["holding"] == 2)
    command.signal(getattr(signal, name), everyone=True).until(
        lambda: "nothing new starts" in command.err
    )
    lab.drop_flag()
    command.ends(75)
    assert lab.counts() == {"finished": 2, "pending": 2}
    assert lab.status()["reason"] == "signal"


def test_a_second_ctrl_c_stops_at_once(lab):
    lab.script(HELD)
    lab.raise_flag()
    command = lab.start("--grace", "1h").until(lambda: lab.notes()["holding"])
    command.signal(signal.SIGINT).until(lambda: "Ctrl-C again" in command.err)
    command.signal(signal.SIGINT).ends(75, timeout_s=30)
    assert lab.counts() == {"pending": 4}


@pytest.mark.slow
def test_stop_drains_and_a_person_resumes(lab):
    lab.script(HELD)
    lab.raise_flag()
    command = lab.start("--workers", 1).until(lambda: lab.notes()["holding"])
    assert lab.status()["state"] == "running"
    stop = lab.hpcrun("stop", "run")
    command.until(lambda: "hpcrun stop" in command.err)
    lab.drop_flag()
    command.ends(75)
    stop.ends(0)
    assert (lab.status()["reason"], lab.counts()) == ("user", {"finished": 1, "pending": 3})
    assert lab.resume().ends(0).result == "[0, 1, 4, 9]"


def test_a_program_that_is_signalled_first_is_not_an_error(lab):
    lab.script("""
        def evaluate(x):
            subprocess.run(["sh", "-c", "echo holding >> $WITNESS; exec sleep 600"], check=True)
        hpcrun.map(evaluate, [0])
    """)
    lab.start().until(lambda: lab.notes()["holding"]).signal(signal.SIGTERM, everyone=True).ends(75)
    assert lab.counts() == {"pending": 1}


def test_nothing_after_suspended_is_history(lab):
    lab.script("""
        def evaluate(x):
            hold()
        state = hpcrun.restore("fresh")
        for step in (lambda: hpcrun.map(evaluate, [0]), lambda: hpcrun.checkpoint(1), lambda: hpcrun.map(abs, [1])):
            try:
                step()
            except hpcrun.Suspended:
                print("swallowed")
    """)
    lab.raise_flag()
    command = lab.start("--grace", "3s", "--margin", "2.9s")
    lab.interrupt(command)
    assert command.out.split() == ["swallowed"] * 3
    assert lab.counts() == {"pending": 1}
    assert not list((lab.path / "run" / "checkpoints").iterdir())


def test_a_library_that_exits_on_sigterm_does_not_complete_the_run(lab):
    lab.script("signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\nhold()")
    lab.raise_flag()
    lab.start().until(lambda: lab.notes()["holding"]).signal(signal.SIGTERM, everyone=True).ends(75)


def test_a_script_that_works_by_itself_goes_on_from_its_newest_checkpoint(lab):
    lab.script("""
        for step in range(hpcrun.restore(0), 10**6 if flag("endless") else 0):
            note(step)
            hpcrun.checkpoint(step + 1)
        else:
            print("RESULT", hpcrun.restore("second stage"))
    """)
    lab.raise_flag("endless")
    for more in (5, 10):
        target = len(lab.lines()) + more
        command = lab.start("--resume", "AUTO").until(
            lambda target=target: len(lab.lines()) > target
        )
        command.signal(signal.SIGUSR1).ends(75)
    assert lab.lines() == [str(step) for step in range(len(lab.lines()))]


def test_a_killed_script_is_a_crash(lab):
    lab.script("hpcrun.map(abs, [1])\nos.kill(os.getpid(), signal.SIGKILL)")
    assert "SIGKILL" in lab.start().ends(1).err
    assert lab.status()["state"] == "crashed"


def test_multiprocessing_works_inside_an_evaluation(lab):
    lab.script("""
        import multiprocessing
        def evaluate(x):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            child.start()
            child.terminate()
            child.join()
            return child.exitcode
        print("RESULT", hpcrun.map(evaluate, [0]))
    """)
    assert lab.start().ends(0).result == "[-15]"


EPOCHS = """
    def train(x):
        epoch, loss = hpcrun.restore((0, 0.0))
        while epoch < 10:
            time.sleep(4 if flag("slow") else 0)
            epoch, loss = epoch + 1, loss + random.random() + hpcrun.current().rng.random()
            note("epoch", epoch)
            hpcrun.checkpoint((epoch, loss))
        return loss
    import numpy.random
    print("RESULT", hpcrun.map(train, [0]))
"""


@pytest.mark.slow
def test_time_for_four_epochs_pauses_after_the_fourth(lab):
    lab.script(EPOCHS)
    lab.raise_flag("slow")
    lab.start("--walltime", "21.7s", "--margin", "1s").ends(75)
    assert [(row["state"], row["tries"]) for row in lab.results()] == [("paused", 1)]
    assert lab.lines() == [f"epoch {n}" for n in range(1, 5)]
    lab.drop_flag("slow")
    assert lab.resume().ends(0).result == lab.unbroken()
    assert lab.lines() == [f"epoch {n}" for n in range(1, 11)]


def test_stop_requested_leaves_an_evaluation_unfinished(lab):
    lab.script("""
        def evaluate(x):
            me = hpcrun.current()
            if me.tries > 1:
                return (me.directory / "saved").read_text()
            note("holding")
            while not me.stop_requested:
                time.sleep(0.01)
            (me.directory / "saved").write_text("halfway")
            return "not the answer"
        print("RESULT", *hpcrun.map(evaluate, [0]))
    """)
    lab.interrupt(lab.start())
    assert lab.counts() == {"paused": 1}
    assert lab.resume().ends(0).result == "halfway"


@pytest.mark.slow
def test_a_long_replay_obeys_a_signal(lab):
    lab.script("""
        for n in range(300):
            hpcrun.map(abs, [n])
            if flag("slow"):
                note("replayed")
                time.sleep(1)
    """)
    lab.start().ends(0)
    lab.raise_flag("slow")
    command = lab.resume("--grace", "1h")
    until(lambda: lab.notes()["replayed"])
    command.signal(signal.SIGUSR1).ends(75, timeout_s=60)


@pytest.mark.slow
def test_an_evaluation_pauses_once_when_time_is_up(lab):
    lab.script("""
        def wait_for_the_end(_):
            while not hpcrun.current().stop_requested:
                time.sleep(0.01)
        hpcrun.map(wait_for_the_end, [0])
    """)
    lab.start("--workers", 1, "--walltime", "5s", "--drain", "off").ends(75)
    assert lab.status()["attempts"][0]["paused"] == 1


@pytest.mark.slow
def test_real_attempts_start_only_what_fits(lab):
    lab.script("hpcrun.map(lambda n: (note(n), time.sleep(5)), range(9))")
    closing = lab.start("--workers", 1, "--walltime", "20s").ends(75).err
    assert "3 done, 0 paused, 0 cut, 6 not started" in closing
    status = lab.status()
    assert lab.lines() == ["0", "1", "2"]
    assert status["attempts"][0]["seconds"] < 19
    assert status["work_left_seconds"] == pytest.approx(30, rel=0.15)
    lab.resume("--workers", 1, "--walltime", "15s").ends(75)
    assert lab.lines() == ["0", "1", "2", "3", "4"]
    assert "may never fit" in lab.resume("--workers", 1, "--walltime", "4s").ends(75).err
