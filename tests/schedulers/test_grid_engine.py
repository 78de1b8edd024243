"""A run on a real Grid Engine, which the test starts in namespaces of its own."""

import os

import pytest

from support.lab import ROOT

TESTBED = ROOT / "schedulers" / "grid-engine-testbed"

SCRIPT = """
    def evaluate(n):
        if n == 3 and os.environ.get("JOB_ID") == "1":
            signal.pause()
        note("finished", n)
        return n + random.random()
    print("RESULT", hpcrun.map(evaluate, range(6)))
"""
SUBMIT_AND_WAIT = 'qsub job.sge && while [ -n "$(qstat)" ]; do sleep 1; done'


@pytest.mark.slow
def test_a_run_crosses_two_jobs_with_no_walltime(lab):
    if os.geteuid() or not (ROOT / ".venv-grid-engine" / "ready").exists():
        pytest.skip("needs root, and: schedulers/grid-engine-testbed install")
    lab.script(SCRIPT, "evolve.py")
    (lab.path / "job.sge").write_text((ROOT / "schedulers" / "job.sge").read_text())
    lab.edit("smp 8", "smp 1", "job.sge")
    lab.edit("s_rt=3:55:00,h_rt=4:00:00", "s_rt=45,h_rt=90", "job.sge")
    # The margin is for a busy machine. HOME is where a job leaves its notes, and Grid Engine sets it anew.
    # With a drain, the second job might hold back the evaluation that has outlasted the first.
    options = "--seed 7 --margin 20s --drain off"
    lab.edit("exec hpcrun start", f'HOME="$LAB/output" exec hpcrun start {options}', "job.sge")

    lab.shell(TESTBED, "run", "sh", "-c", SUBMIT_AND_WAIT).ends(0, timeout_s=300)

    logs = [path.read_text() for path in sorted(lab.path.glob("job.sge.o*"))]
    attempts = [
        (a["job"], a["state"], a["reason"], a["workers"]) for a in lab.status("runs/a")["attempts"]
    ]
    assert attempts == [("1", "suspended", "walltime", 1), ("2", "complete", None, 1)], logs
    assert (
        "SIGUSR1" not in logs[0]
    )  # it stopped by the end that it had asked for, before any signal
    assert "Warning" not in logs[0] + logs[1]
    assert lab.notes() == {f"finished {n}": 1 for n in range(6)}
    assert f"RESULT {lab.unbroken(script='evolve.py')}" in logs[1]
