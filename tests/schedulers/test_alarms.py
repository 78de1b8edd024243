"""SIGALRM is how Flux ends a job's time, and how scripts time their own work."""

import os
import signal

import pytest

from support.stand_ins import REQUEUE, stand_ins


def under_flux(lab):
    stand_ins(lab, lab.path / "asked", flux="echo 4294967295")
    return {"FLUX_JOB_ID": "f523N7Eo"}


@pytest.mark.parametrize("names", [["SIGALRM"], ["SIGHUP", "SIGALRM"]])
def test_fluxs_alarm_drains_and_requeues(lab, names):
    lab.script("hpcrun.map(lambda n: hold(), range(2))")
    lab.raise_flag()
    command = lab.start(*REQUEUE, "--workers", 1, "--grace", "1m", env=under_flux(lab))
    command.until(lambda: lab.notes()["holding"])
    for name in names:
        os.killpg(command.process.pid, signal.Signals[name])
        command.until(lambda name=name: f"{name}: nothing new starts" in command.err)
    lab.drop_flag()
    command.ends(75)
    assert lab.counts() == {"finished": 1, "pending": 1}
    assert (lab.status()["attempts"][0]["reason"], lab.notes()["submitted"]) == ("walltime", 1)


def test_under_flux_the_users_own_alarms_still_work(lab):
    lab.script("""
        def time_out(*_):
            raise TimeoutError

        def wait_for_alarm(n):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                while True:
                    time.sleep(1)
            except TimeoutError:
                return "timed out"

        try:
            hpcrun.map(wait_for_alarm, [1])
        except hpcrun.EvaluationError as error:
            note("SIGALRM" in str(error))
        signal.signal(signal.SIGALRM, time_out)
        print("RESULT", wait_for_alarm(2), hpcrun.map(wait_for_alarm, [3]))
    """)
    assert lab.start(env=under_flux(lab)).ends(0, 3).result == "timed out ['timed out']"
    assert lab.notes()["True"] == 1


def test_fluxs_alarm_runs_the_scripts_handler_of_sigterm_and_not_that_of_its_time_out(lab):
    lab.script("""
        signal.signal(signal.SIGALRM, lambda *_: note("timed out"))
        signal.signal(signal.SIGTERM, lambda *_: (note("saved"), sys.exit()))
        hold()
    """)
    lab.raise_flag()
    command = lab.start("--grace", "1m", env=under_flux(lab)).until(lambda: lab.notes()["holding"])
    os.killpg(command.process.pid, signal.SIGALRM)
    command.ends(75)
    assert lab.lines() == ["holding", "saved"]


@pytest.mark.parametrize("is_flux", [False, True])
def test_the_scripts_own_alarm_ends_it_if_it_has_no_handler(lab, is_flux):
    lab.script("signal.raise_signal(signal.SIGALRM)")
    assert "killed by SIGALRM" in lab.start(env=under_flux(lab) if is_flux else {}).ends(1).err
