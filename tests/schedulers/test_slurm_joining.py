"""Many jobs on one run, on the test bed."""

import os
import signal

import pytest
from hpcrun.store import claim
from hpcrun.store.layout import RunDirectory

from support.cluster import copy_job_script, sbatch, slurm
from support.lab import until

# Not with the other tests of Slurm, whose real time limits these would load the machine too much for.
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("testbed")]

EVOLVE = """
def work(x):
    steps = hpcrun.restore(0)
    note("in", os.environ.get("SLURM_JOB_ID"))
    while flag("hold"):
        time.sleep(0.5)
        steps += 1
        hpcrun.checkpoint(steps)
    subprocess.run(["true"])
    note("done", x)
    return x + random.random()

print("RESULT", hpcrun.map(work, range(int(os.environ.get("COUNT", 24)))))
"""


def prepare(lab, flags):
    lab.script(EVOLVE, "evolve.py")
    line = f"--seed 7 --workers 1 --grace 8s --on-end 'echo ended >> $WITNESS' {flags}"
    copy_job_script(lab, "task=32", "task=1 --mem=500", "--max-jobs 20", line, source="join.sbatch")
    lab.raise_flag()


def queue(lab, *states):
    lines = slurm("squeue", "-h", "-r", "-o", "%i %T %Z").splitlines()
    ours = [line.split() for line in lines if line.endswith(f" {lab.path}")]
    return sorted(id for id, state, _ in ours if state in states or not states)


def states(lab):
    if not (lab.path / "runs/a/journal").exists():
        return {}
    return {job["name"].removeprefix("job "): job["state"] for job in lab.status("runs/a")["jobs"]}


def await_state(lab, job, state):
    until(lambda: states(lab).get(job) == state, f"job {job} to be {state}", 240, pause_s=0.5)


def await_empty_queue(lab):
    until(lambda: not queue(lab), "all jobs to end", 240, pause_s=0.5)


def outputs(lab):
    return "".join(path.read_text() for path in sorted(lab.path.glob("slurm-*.out")))


def test_six_jobs_feed_a_run_through_a_preemption_a_cancel_and_two_changes_of_leader(
    lab, preempting
):
    lab.script(EVOLVE, "evolve.py")
    expected = lab.unbroken(script="evolve.py")
    prepare(lab, "")
    first = sbatch(lab, "--time=20", "job.sbatch")
    await_state(lab, first, "leading")
    cancelled, plain, third, second = (
        sbatch(lab, f"--time={minutes}", "job.sbatch") for minutes in (25, 30, 40, 50)
    )
    preempted = sbatch(lab, "--time=22", "-p", "cancel", "job.sbatch")
    never = sbatch(lab, "--begin=now+3600", "job.sbatch")
    for job in (cancelled, plain, third, second, preempted):
        await_state(lab, job, "lending")
        until(lambda: lab.notes()[f"in {job}"], "work in each job")

    slurm("scancel", cancelled)
    await_state(lab, cancelled, "cancelled")
    slurm("scancel", "--batch", "--signal=USR1", first)  # as before its time limit
    await_state(lab, second, "leading")
    await_state(lab, third, "lending")
    await_state(lab, first, "lending")  # a job that starts while none leads would lead at once
    os.kill(claim.owner(RunDirectory(lab.path / "runs/a")).pid, signal.SIGKILL)
    await_state(lab, third, "leading")
    await_state(lab, preempted, "lending")
    sbatch(lab, "-p", "high", "--exclusive", "--wrap", "true")
    until(lambda: f"Job {preempted} has left (preempted)" in outputs(lab), "the preemption")
    await_state(lab, plain, "lending")
    lab.drop_flag()
    await_empty_queue(lab)

    status = lab.status("runs/a")
    assert [attempt["job"] for attempt in status["attempts"]] == [first, second, third]
    assert f"RESULT {expected}" in outputs(lab) and f"Requeueing job {first}" in outputs(lab)
    assert lab.counts("runs/a") == {"finished": 24} and lab.notes()["ended"] == 1
    assert [lab.notes()[f"done {x}"] for x in range(24)] == [1] * 24
    assert never not in states(lab) and "Traceback" not in outputs(lab)


def test_a_leader_submits_up_to_max_jobs_and_stop_ends_them_all(lab):
    lab.env["COUNT"] = "500"
    prepare(lab, "--max-jobs 3")
    sbatch(lab, "job.sbatch")
    counts = []

    def has_three():
        counts.append(len(queue(lab)))
        return list(states(lab).values()) == ["leading", "lending", "lending"]

    until(has_three, "three jobs", 240, pause_s=0.5)
    assert max(counts) == 3
    lab.hpcrun("stop", "runs/a").ends(0)
    await_empty_queue(lab)
    assert lab.status("runs/a")["reason"] == "user" and len(states(lab)) == 3


def test_jobs_that_keep_failing_at_their_start_are_no_longer_submitted(lab):
    lab.env["COUNT"] = "60"
    prepare(lab, "--max-jobs 9")
    lab.edit("exec ", "mkdir once || exit 1\nexec ", "job.sbatch")
    first = sbatch(lab, "job.sbatch")
    await_state(lab, first, "leading")
    until(lambda: "submits no more jobs" in outputs(lab), "the warning", 240, pause_s=0.5)
    lab.drop_flag()
    await_empty_queue(lab)
    assert 3 <= outputs(lab).count("Submitted job") <= 4
    assert lab.status("runs/a")["state"] == "complete"


def test_a_leader_in_a_job_of_its_own_submits_more_of_the_job_that_has_workers(lab):
    lab.env["COUNT"] = "500"
    prepare(lab, "")

    def submit(*flags):
        line = "--join", "--max-jobs", 3, "--grace", "8s", "--sbatch", "--time=30 --mem=500"
        command = lab.start(*line, *flags, script="evolve.py", run="runs/a")
        return command.ends(0).err.split()[-1].rstrip(".")

    leader = submit("--workers", 0)
    await_state(lab, leader, "leading")
    assert submit("--workers", 0) == "already"
    submit("--workers", 1)
    until(lambda: len(states(lab)) == 3, "a further job", 240, pause_s=0.5)
    assert [job["workers"] for job in lab.status("runs/a")["jobs"]] == [0, 1, 1]
    lab.hpcrun("stop", "runs/a").ends(0)
    await_empty_queue(lab)


def test_an_array_works_for_a_login_shell_and_its_waiting_tasks_are_cancelled(lab):
    prepare(lab, "")
    line = "--join", "--workers", 0, "--on-end", "echo ended >> $WITNESS"
    leader = lab.start(*line, script="evolve.py", run="runs/a")
    leader.until(lambda: "leading" in states(lab).values())
    array = sbatch(lab, "--array=0-5%2", "job.sbatch")
    for task in (0, 1):
        await_state(lab, f"{array}_{task}", "lending")
    lab.drop_flag()
    assert f"{array}_5" in leader.ends(0).err
    await_empty_queue(lab)
    assert len(lab.status("runs/a")["attempts"]) == lab.notes()["ended"] == 1
