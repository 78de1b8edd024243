"""Unattended runs on the test bed."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.cluster import after_one_preemption, await_end, copy_job_script, sbatch, slurm
from support.lab import ROOT, until
from support.scripts import edited
from support.unattended import await_attempt, await_work, finish, jobs_of, kill_attempt, prepare

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]


def submit(lab, *words):
    return lab.hpcrun("submit", "runs/a", "--", *words).ends(0).out.split()[-1]


def test_one_submission_crosses_two_time_limits(lab):
    prepare(
        lab,
        "--requeue\n",
        "--requeue --on-end 'echo $HPCRUN_STATE >> ended'\n",
        "USR1@20",
        "USR1@35",
    )
    job = submit(lab, "--time=1", "job.sbatch")
    await_attempt(lab, 3)
    assert finish(lab, job) == ["walltime", "walltime", None]
    assert jobs_of(lab) == [job]
    assert (
        lab.path / "ended"
    ).read_text() == "complete\n" * 2  # the job, and the resume that checked it


def test_a_preempted_job_comes_back(lab, preempting):
    prepare(lab)
    job = sbatch(lab, "-p", "low", "job.sbatch")
    await_work(lab)
    sbatch(lab, "-p", "high", "--exclusive", "--wrap", "true")
    await_attempt(lab, 2)
    assert finish(lab, job) == after_one_preemption()


def test_the_last_task_of_an_array_requeues_alone(lab):
    limit = "--requeue --walltime $((SLURM_ARRAY_TASK_ID == 1 ? 6 : 600))s\n"
    prepare(lab, "0-9", "0-1", "--requeue\n", limit, source="array.sbatch")
    job = sbatch(lab, "job.sbatch")
    await_attempt(lab, 2, "runs/1")
    assert finish(lab, job, "runs/1")[0] == "walltime"
    assert [attempt["state"] for attempt in lab.status("runs/0")["attempts"]] == ["complete"]


def test_a_successor_follows_where_requeueing_is_forbidden(lab):
    prepare(
        lab,
        "--requeue\n",
        "--requeue --walltime $(test -e runs/a && echo 600 || echo 6)s\n",  # so there is one successor
        "exec hpcrun",
        "env > env-$SLURM_JOB_ID\nexec hpcrun",
    )
    lab.env |= {"MY_API_TOKEN": "hunter2", "MODULE": "kept"}
    first = sbatch(lab, "--no-requeue", "--mem=100", "job.sbatch")
    await_attempt(lab, 2)
    (second,) = set(jobs_of(lab)) - {first}
    assert finish(lab, second)[0] == "walltime"
    assert {"MY_API_TOKEN=hunter2", "MODULE=kept"} <= set(
        (lab.path / f"env-{second}").read_text().splitlines()
    )
    assert not [
        path
        for path in (lab.path / "runs").rglob("*")
        if path.is_file() and b"hunter2" in path.read_bytes()
    ]
    saved = lab.path / "runs/a/slurm/environment.json"
    assert (saved.stat().st_mode & 0o777, "SLURM_JOB" in saved.read_text()) == (0o600, False)


def test_someone_elses_requeue_and_hpcrun_stop(lab):
    prepare(lab)
    job = sbatch(lab, "job.sbatch")
    await_work(lab)
    slurm("scontrol", "requeue", job)
    await_attempt(lab, 2)
    lab.hpcrun("stop", "runs/a").ends(0)
    await_end(job)
    assert lab.hpcrun("requeue", "runs").ends(0).out == ""
    assert [attempt["reason"] for attempt in lab.status("runs/a")["attempts"]] == [
        "requeued",
        "user",
    ]


@pytest.mark.skipif(not shutil.which("cron") or os.geteuid(), reason="needs root and Debian's cron")
def test_cron_resubmits_a_killed_job_as_it_was(lab):
    prepare(lab, "--requeue\n", '-- "$@"\n')
    first = sbatch(lab, "--time=7", "--cpus-per-task=3", "job.sbatch", "a b", "c")
    kill_attempt(lab, first)
    line = edited((ROOT / "slurm" / "crontab").read_text().splitlines()[-1], "*/4", "*")
    line = edited(
        line, "$HOME/venv/bin", f"root {Path(sys.executable).parent}", "$HOME", str(lab.path)
    )
    (lab.path / "cron.d").mkdir()
    (lab.path / "cron.d" / "hpcrun").write_text(line + "\n")
    # In a mount namespace, so that this cron sees no table but ours, and no other cron's lock.
    private = f"mount --bind {lab.path}/cron.d /etc/cron.d; mount --bind /dev/null /etc/crontab"
    private += "; mount -t tmpfs none /run; mount -t tmpfs none /var/spool/cron; exec cron -f"
    cron = lab.shell("unshare", "--mount", "sh", "-ec", private)
    try:
        await_attempt(lab, 2)
    finally:
        cron.process.terminate()
    (second,) = set(jobs_of(lab)) - {first}
    assert slurm("squeue", "-h", "-j", second, "-o", "%l %c") == "7:00 3"
    lab.drop_flag("slow")
    await_end(second)
    assert (
        f"RESULT {lab.unbroken(script='evolve.py')}"
        in (lab.path / f"slurm-{second}.out").read_text()
    )


@pytest.mark.parametrize(
    "when", ["running", "running without exec", "pending", "stopped while pending"]
)
def test_a_cancelled_job_stays_cancelled(lab, when):
    prepare(lab, *["exec hpcrun", "hpcrun"] * ("exec" in when))
    job = submit(lab, *["--hold"] * ("pending" in when), "job.sbatch")
    if "pending" in when:
        assert lab.status("runs/a")["state"] == "queued"
        lab.hpcrun("submit", "runs/a", "--", "job.sbatch").ends(5)
    else:
        await_work(lab)
        assert ("Put exec before" in (lab.path / f"slurm-{job}.out").read_text()) == (
            "exec" in when
        )
    lab.hpcrun("stop", "runs/a").ends(0) if "stopped" in when else slurm("scancel", job)
    await_end(job)
    assert lab.hpcrun("requeue", "runs").ends(0).out == ""
    assert lab.status("runs/a")["reason"] == ("user" if "stopped" in when else "cancelled")
    assert jobs_of(lab) == [job]


def test_five_calls_at_once_submit_one_job(lab):
    prepare(lab)
    kill_attempt(lab, first := submit(lab, "job.sbatch"))
    assert "submit, because it is crashed" in lab.hpcrun("requeue", "runs", "--dry-run").ends(0).out
    calls = [
        lab.shell("env", "-i", sys.executable, "-m", "hpcrun", "requeue", "runs") for _ in range(5)
    ]
    assert sum("Submitted" in call.ends(0).out for call in calls) == 1
    (second,) = set(jobs_of(lab)) - {first}
    finish(lab, second)


def test_a_job_submitted_again_by_hand_is_not_doubled(lab):
    prepare(lab)
    kill_attempt(lab, sbatch(lab, "job.sbatch"))
    by_hand = sbatch(lab, "--hold", "job.sbatch")
    assert lab.hpcrun("requeue", "runs").ends(0).out == ""
    slurm("scancel", by_hand)


def test_a_job_that_always_crashes_is_given_up(lab):
    prepare(lab, "exec hpcrun", "exit 1\nexec hpcrun")
    submit(lab, "job.sbatch")
    outputs = []
    for _ in range(4):
        await_end(",".join(jobs_of(lab)))
        outputs.append(lab.hpcrun("requeue", "runs", "--on-end", "cat >> ended").ends(0).out)
    assert [out.split(" ")[0] for out in outputs] == ["Submitted", "Submitted", "Giving", ""]
    assert len(jobs_of(lab)) == 3
    assert lab.status("runs/a")["reason"] == "no_progress"
    assert (lab.path / "ended").read_text().count("3 attempts in a row") == 1


def test_a_script_that_always_crashes_stops_requeueing_itself(lab):
    prepare(lab)
    lab.script("os.kill(os.getpid(), signal.SIGSEGV)", "evolve.py")
    await_end(sbatch(lab, "job.sbatch"))
    status = lab.status("runs/a")
    assert (status["reason"], len(status["attempts"])) == ("no_progress", 3)


def test_an_errored_run_is_submitted_only_with_a_policy(lab):
    prepare(lab)
    lab.script("hpcrun.map(lambda x: 1 / flag('mended'), [1])", "evolve.py")
    await_end(submit(lab, "job.sbatch"))
    lab.raise_flag("mended")
    assert lab.hpcrun("requeue", "runs").ends(0).out == ""
    await_end(lab.hpcrun("requeue", "runs", "--resume", "ERRORED").ends(0).out.split()[2])
    assert lab.status("runs/a")["state"] == "complete"


@pytest.fixture
def own_testbed(lab, tmp_path_factory):
    """Stopping the shared controller would fail the tests that run beside this one."""
    if os.geteuid():
        pytest.skip("needs root, to start a second test bed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = 20000 + probe.getsockname()[1] % 10000  # below the ports that the kernel hands out
    folder = Path(f"/tmp/hpcrun-testbed-{os.getpid()}")
    env = os.environ | {"SLURM_TESTBED_DIR": str(folder), "SLURM_TESTBED_PORT": str(port)}
    lab.env["SLURM_CONF"] = str(folder / "slurm.conf")

    def testbed(verb):
        subprocess.run([ROOT / "slurm" / "testbed", verb], env=env, check=True)

    testbed("up")
    yield lambda: int((folder / "run" / "slurmctld.pid").read_text()), testbed
    testbed("down")
    shutil.rmtree(folder)


def test_a_controller_that_does_not_answer_leads_to_no_second_job(lab, own_testbed):
    controller, testbed = own_testbed
    (lab.path / "bin").mkdir()
    (
        lab.path / "bin" / "sbatch"
    ).write_text(  # the real one, with the controller frozen just before it
        f'#!/bin/sh\n[ -e "$LAB/freeze" ] && kill -STOP $(cat "$LAB/freeze")\nexec {shutil.which("sbatch")} "$@"\n'
    )
    (lab.path / "bin" / "sbatch").chmod(0o755)
    lab.env["PATH"] = f"{lab.path}/bin:{lab.env['PATH']}"

    def listed(*options):
        return slurm("squeue", "-h", "-n", "job.sbatch", *options, "-o", "%i", env=lab.env).split()

    prepare(lab, "exec hpcrun", "exit 1\nexec hpcrun")
    submit(lab, "job.sbatch")
    until(lambda: not listed(), "the first job to fail", pause_s=0.2)

    os.kill(controller(), signal.SIGTERM)
    assert "cannot be reached" in lab.hpcrun("requeue", "runs").ends(1).err
    testbed("up")
    assert len(listed("-t", "all")) == 1

    (lab.path / "freeze").write_text(str(controller()))
    try:
        assert "may exist" in lab.hpcrun("requeue", "runs").ends(1).err
    finally:
        lab.drop_flag("freeze")
        os.kill(controller(), signal.SIGCONT)
    until(lambda: len(listed("-t", "all")) == 2, "the job that timed out", pause_s=0.2)
    until(lambda: not listed(), "it to fail too", pause_s=0.2)
    assert "Giving up" in lab.hpcrun("requeue", "runs", "--max-stalls", 2).ends(0).out
    assert len(listed("-t", "all")) == 2


def test_the_gpu_script(lab):
    lab.script(
        "hpcrun.map(lambda n: note(os.environ['CUDA_VISIBLE_DEVICES']), range(4))", "evolve.py"
    )
    copy_job_script(lab, source="gpu.sbatch")
    await_end(sbatch(lab, "job.sbatch"))
    assert (lab.status("runs/a")["state"], len(lab.lines())) == ("complete", 4)
    assert set(lab.lines()) <= set("0123")


def test_a_directory_named_after_the_job_does_not_multiply(lab):
    prepare(lab, "runs/a", "runs/$SLURM_JOB_ID", "--requeue\n", "--walltime 3s\n")
    await_end(sbatch(lab, "job.sbatch"))
    await_end(second := lab.hpcrun("requeue", "runs").ends(0).out.split()[2])
    assert "stays the same" in (lab.path / f"slurm-{second}.out").read_text()
    assert len(list(lab.path.glob("runs/*"))) == 1


def test_a_stop_outlasts_a_waiting_job_a_copy_and_a_refused_submission(lab):
    prepare(lab)
    kill_attempt(lab, sbatch(lab, "job.sbatch"))
    shutil.copytree(lab.path / "runs/a", lab.path / "runs/copy")
    waiting = sbatch(lab, "--hold", "job.sbatch")
    submitted = time.time()
    until(lambda: int(time.time()) > submitted, "Slurm's clock, which has whole seconds")
    lab.hpcrun("stop", "runs/a").ends(0)
    slurm("scontrol", "release", waiting)
    await_end(waiting)
    lab.hpcrun("submit", "runs/a", "--", "-p", "nonesuch", "job.sbatch").ends(2)
    assert lab.hpcrun("requeue", "runs").ends(0).out == ""
    assert (lab.status("runs/a")["reason"], len(lab.status("runs/a")["attempts"])) == ("user", 1)
    finish(lab, lab.hpcrun("requeue", "runs/a", "--force").ends(0).out.split()[2])


def test_srun_programs_that_save_and_exit_0_in_a_preemptions_grace_time_run_again(lab, preempting):
    (lab.path / "solver").write_text(
        "trap 'echo y=-1; exit 0' TERM; echo $1 >> $WITNESS; while [ -e hold ]; do sleep 0.1; done; echo y=$1"
    )
    sweep = "hpcrun sweep --dir run --resume AUTO --requeue --grid x=1,2,3,4 -- srun -n1 -c1 --exact sh solver {x}"
    lab.raise_flag()
    job = sbatch(lab, "-p", "low", "-n2", "--requeue", "--wrap", f"exec {sweep}")
    until(lambda: lab.lines(), "a program to start")
    sbatch(lab, "-p", "high", "--exclusive", "--wrap", "true")
    await_attempt(lab, 2, "run")
    lab.drop_flag()
    await_end(job)
    assert [row["result"] for row in lab.results()] == [{"y": x} for x in (1, 2, 3, 4)]
    assert lab.status()["attempts"][0]["reason"] == "preempted"
