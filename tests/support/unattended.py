"""The steps of a test that follows one run through several jobs on the test bed."""

import os
import signal

from hpcrun.store import claim
from hpcrun.store.layout import RunDirectory

from support.cluster import await_end, copy_job_script, slurm
from support.lab import until

EVOLVE = """
    def evaluate(x):
        time.sleep(1 if flag("slow") else 0)
        note(hpcrun.current().id)
        return x + random.random()
    xs = [random.random() for _ in range(10)]
    for generation in range(20):
        xs = hpcrun.map(evaluate, random.sample(xs, 10))
    print("RESULT", xs)
"""


def prepare(lab, *edits, source="job.sbatch"):
    lab.script(EVOLVE, "evolve.py")
    seed = ["AUTO", "AUTO --seed 7"] * (source == "job.sbatch")
    copy_job_script(lab, "task=8", "task=2", "USR1@300", "USR1@20", *seed, *edits, source=source)
    lab.raise_flag("slow")


def await_attempt(lab, number, run="runs/a"):
    until(
        (lab.path / run / "journal" / f"{number:06}.log").exists,
        f"attempt {number}",
        240,
        pause_s=0.2,
    )


def await_work(lab):
    done = len(lab.lines())
    until(lambda: len(lab.lines()) > done + 2, "some evaluations", pause_s=0.1)


def finish(lab, job, run="runs/a"):
    lab.drop_flag("slow")
    await_end(job)
    status = lab.status(run)
    assert status["state"] == "complete"
    assert lab.resume(run=run).ends(0).result == lab.unbroken(
        "--seed", status["seed"], script="evolve.py"
    )
    return [attempt["reason"] for attempt in status["attempts"]]


def jobs_of(lab):
    rows = slurm("squeue", "-h", "-r", "-t", "all", "-o", "%i %Z").splitlines()
    return sorted(
        id for id, folder in (row.split(" ", 1) for row in rows) if folder == str(lab.path)
    )


def kill_attempt(lab, job):
    await_work(lab)
    os.kill(claim.owner(RunDirectory.at(lab.path / "runs/a")).pid, signal.SIGKILL)
    await_end(job)
