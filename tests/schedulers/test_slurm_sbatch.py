"""`--sbatch`, on the test bed."""

import pytest

from support.cluster import await_end, sbatch, slurm
from support.lab import until
from support.unattended import await_attempt, await_work, finish, jobs_of, prepare

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]


def submit(lab, options, *flags):
    return lab.start("--sbatch", options, *flags, script="evolve.py", run="runs/a")


def test_other_options_replace_a_waiting_job_and_follow_a_running_one(lab):
    prepare(lab)
    assert submit(lab, "--time=30 --hold").ends(0).out == f"{lab.path}/runs/a/slurm/job.sbatch\n"
    assert "already" in submit(lab, "--time=30 --hold").ends(0).err
    assert "invalid partition" in submit(lab, "-p none").ends(2).err.lower()
    assert lab.status("runs/a")["state"] == "queued" and len(jobs_of(lab)) == 1

    first = submit(lab, "--time=30 -c 2", "--grace", "5s").ends(0).err.split()[-1].rstrip(".")
    await_work(lab)
    assert "next job gets these options" in submit(lab, "--time=30 -c 1").ends(0).err
    slurm("scancel", "--batch", "--signal=USR1", first)  # as before its time limit
    await_attempt(lab, 2)
    until(lambda: len(lab.attempts("runs/a")) == 2)
    earlier, later = lab.status("runs/a")["attempts"]
    assert (earlier["workers"], later["workers"]) == (2, 1) and later["job"] != first
    assert finish(lab, later["job"]) == ["walltime", None]
    assert "Warning" not in (lab.path / f"slurm-{first}.out").read_text()


def test_a_stopped_run_can_be_submitted_while_its_job_is_still_ending(lab):
    prepare(lab, "exec hpcrun", "hpcrun", "--requeue\n", "--requeue; sleep 4\n")
    sbatch(lab, "job.sbatch")
    await_work(lab)
    lab.hpcrun("stop", "runs/a").ends(0)
    job = lab.resume("--sbatch", "-t 30 -c 2", run="runs/a").ends(0).err.split()[-1].rstrip(".")
    assert finish(lab, job) == ["user", None]


def test_arguments_stay_text_and_a_policy_is_for_the_first_job_alone(lab):
    hostile = "a b; touch hacked $(touch hacked) 'quoted' \"\n#SBATCH --hold"
    program = "sh", "-c", 'printf %s "$1" > got; test -e fixed', "sh", hostile
    options = '--time=5 -J "it\'s; touch hacked"'
    for flags in ((), ("--resume", "ERRORED")):
        said = lab.hpcrun("run", "--dir", "my run", f"--sbatch={options}", *flags, "--", *program)
        job = said.ends(0).err.split()[-1].rstrip(".")
        assert slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%j") == "it's; touch hacked"
        await_end(job)
        assert lab.status("my run")["state"] == ("complete" if flags else "errored")
        (lab.path / "fixed").touch()
    assert (lab.path / "got").read_text() == hostile and not (lab.path / "hacked").exists()
    assert "ERRORED" not in (lab.path / "my run/slurm/job.sbatch").read_text()


def test_a_fault_is_found_before_a_run_or_a_job_is_made(lab):
    lab.script("def broken(:", "evolve.py")
    assert "cannot be compiled" in submit(lab, "--time=5").ends(2).err
    lab.script("", "evolve.py")
    assert "--from-top is for one attempt" in submit(lab, "--time=5", "--from-top").ends(2).err
    assert "hunter2" not in submit(lab, "", "--remote", "s3://me:hunter2@bucket/a").ends(2).err
    assert not (lab.path / "runs").exists() and not jobs_of(lab)
