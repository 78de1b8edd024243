"""One long job on the test bed."""

import importlib.util
import shutil
import sys

import pytest
from cluster import after_one_preemption, await_end, copy_job_script, sbatch, slurm
from test_long_job import EXAMPLES

from lab import until

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]
needs_lightning = pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs: make large-libraries")


def prepare(lab, example, *edits):
    shutil.copy(EXAMPLES / example, lab.path / "train.py")
    copy_job_script(lab, "task=8", "task=1", "AUTO", "AUTO --seed 7", *edits, source="long.sbatch")


def output(lab, job):
    return (lab.path / f"slurm-{job}.out").read_text()


@needs_lightning
def test_a_training_crosses_five_allocations(lab):
    """Each of the first four is cut short once it has saved, as a limit of under a minute would do."""
    prepare(lab, "torch_loop.py", '_TASK"', '_TASK" -- 60 0.5')
    job = sbatch(lab, "job.sbatch")
    for number in range(1, 5):
        until(lambda: len([*lab.path.glob(f"runs/a/checkpoints/{number:06}-*")]) > 1, "two epochs", 240, 0.1)  # noqa: B023
        slurm("scancel", "--batch", "--signal=USR1", job)
    await_end(job)
    status = lab.status("runs/a")
    assert [attempt["reason"] for attempt in status["attempts"]] == ["walltime"] * 4 + [None]
    assert 30 < sum(one["useful_share"] * one["seconds"] for one in status["attempts"]) < 60
    assert f"RESULT {lab.unbroken('--', 60, 0, script='train.py')}" in output(lab, job)


@needs_lightning
def test_lightning_is_suspended_by_a_preemption_and_requeued_once(lab, preempting):
    prepare(lab, "lightning_alone.py")
    lab.edit("time.sleep(0.05)", "time.sleep(2 if Path('slow').exists() else 0)", "train.py")
    lab.raise_flag("slow")
    job = sbatch(lab, "-p", "low", "job.sbatch")
    until((lab.path / "checkpoints/last.ckpt").exists, "an epoch", 240, 0.2)
    sbatch(lab, "-p", "high", "--exclusive", "--wrap", "true")
    until((lab.path / "runs/a/journal/000002.log").exists, "the second attempt", 240, 0.2)
    lab.drop_flag("slow")
    await_end(job)
    assert [attempt["reason"] for attempt in lab.status("runs/a")["attempts"]] == after_one_preemption()
    assert slurm("squeue", "-h", "-t", "all", "-j", job, "-O", "RestartCnt") == str(len(after_one_preemption()) - 1)
    shutil.rmtree(lab.path / "checkpoints")
    assert f"RESULT {lab.shell(sys.executable, 'train.py').ends(0).result}" in output(lab, job)


def test_a_script_that_requeues_its_own_job_is_not_requeued_again(lab):
    lab.script(
        """
        def requeue(*_):
            subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])
            sys.exit()
        if "SLURM_RESTART_COUNT" not in os.environ:
            signal.signal(signal.SIGUSR1, requeue)
            time.sleep(600)
        """,
        "train.py",
    )
    copy_job_script(lab, "task=8", "task=1", "AUTO", "AUTO --walltime 6s", source="long.sbatch")
    job = sbatch(lab, "job.sbatch")
    until((lab.path / "runs/a/journal/000002.log").exists, "the second attempt", 240, 0.2)
    await_end(job)
    assert (len(lab.status("runs/a")["attempts"]), "Requeueing job" in output(lab, job)) == (2, False)
