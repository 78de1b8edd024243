"""One long job on the test bed."""

import importlib.util
import re
import shutil
import sys

import pytest

from support.cluster import after_one_preemption, await_end, copy_job_script, sbatch, slurm
from support.lab import LONG_JOB_EXAMPLES, until
from support.solver import starts, write_programs

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]
needs_lightning = pytest.mark.skipif(
    not importlib.util.find_spec("lightning"), reason="needs: make large-libraries"
)


def prepare(lab, example, *edits):
    shutil.copy(LONG_JOB_EXAMPLES / example, lab.path / "train.py")
    copy_job_script(lab, "task=8", "task=1", "AUTO", "AUTO --seed 7", *edits, source="long.sbatch")


def output(lab, job):
    return (lab.path / f"slurm-{job}.out").read_text()


@needs_lightning
def test_a_training_crosses_five_allocations(lab):
    """Each of the first four is cut short once it has saved, as a limit of under a minute would do."""
    prepare(lab, "torch_loop.py", '_TASK"', '_TASK" -- 60 0.5')
    job = sbatch(lab, "job.sbatch")
    for number in range(1, 5):
        until(
            lambda: len([*lab.path.glob(f"runs/a/checkpoints/{number:06}-*")]) > 1,
            "two epochs",
            240,
            0.1,
        )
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
    assert [
        attempt["reason"] for attempt in lab.status("runs/a")["attempts"]
    ] == after_one_preemption()
    assert slurm("squeue", "-h", "-t", "all", "-j", job, "-O", "RestartCnt") == str(
        len(after_one_preemption()) - 1
    )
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
    assert (len(lab.status("runs/a")["attempts"]), "Requeueing job" in output(lab, job)) == (
        2,
        False,
    )


def test_a_requeued_program_goes_on_with_the_arguments_of_its_new_job(lab):
    write_programs(lab.path, "md")
    lab.raise_flag()
    line = "exec hpcrun run --dir run --resume AUTO --requeue -- ./md port${SLURM_RESTART_COUNT:-0}"
    job = sbatch(lab, "--time=60", "--requeue", "--open-mode=append", "--wrap", line)
    until(lambda: lab.notes()["holding"], "the program to start", 240, 0.1)
    slurm("scancel", "--batch", "--signal=USR1", job)
    until(lambda: lab.notes()["holding"] == 2, "the program to start again", 240, 0.1)
    lab.drop_flag()
    await_end(job)
    assert starts(lab) == ["port0 after ", "port1 after port0"]
    assert lab.counts() == {"finished": 1}
    assert "`port0` is now `port1`" in output(lab, job)


@needs_lightning
def test_ranks_on_two_nodes_cross_three_jobs(lab):
    shutil.copy(LONG_JOB_EXAMPLES / "ddp.py", lab.path / "train.py")
    lab.edit(
        "\nif distributed",
        "\nprint(__import__('os').getenv('SLURMD_NODENAME'))\nif distributed",
        "train.py",
    )
    copy_job_script(
        lab, "ranks 8 --cpus-per-eval 2", "ranks 2 --checkpoint-every 0.2s", source="ranks.sbatch"
    )
    job = sbatch(lab, "job.sbatch")
    for number in (1, 2):
        until(lambda: any(lab.path.glob(f"runs/a/checkpoints/{number:06}-*")), "a part", 240, 0.05)
        slurm("scancel", "--batch", "--signal=USR1", job)
    await_end(job)
    attempts = lab.attempts("runs/a")
    assert [(one.reason, one.progressed) for one in attempts] == [("walltime", True)] * 2 + [
        (None, True)
    ]
    assert len(set(re.findall(r"n\d{4,}", output(lab, job)))) == 2
    assert f"RESULT {lab.unbroken('--script-ranks', 2, script='train.py')}" in output(lab, job)


def test_the_tasks_of_a_users_own_srun_are_ranks(lab):
    lab.script("""
        for n in hpcrun.loop(range(3)):
            pass
    """)
    line = "exec hpcrun run --dir run --keep-checkpoints all -- srun -N2 -n2 python script.py"
    await_end(sbatch(lab, "--nodes=2", "--wrap", line))
    assert sorted(path.name.split("-")[2] for path in lab.path.glob("run/checkpoints/*")) == [
        "rank0",
        "rank1",
    ]


@needs_lightning
def test_lightnings_own_save_under_slurm_works_as_it_does_without_hpcrun(lab):
    lab.script(
        """
        import lightning, torch
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Linear(8, 1)
            def training_step(self, x):
                note(os.environ.get("SLURM_RESTART_COUNT", 0), self.global_step)
                time.sleep(0.3 * ("SLURM_RESTART_COUNT" not in os.environ))
                return self.net(x).pow(2).mean()
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        trainer = lightning.Trainer(max_epochs=1, enable_progress_bar=False, logger=False)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(300, 8), 1))
        """,
        "train.py",
    )
    copy_job_script(lab, "task=8", "task=1", source="long.sbatch")
    job = sbatch(lab, "--ntasks-per-node=1", "job.sbatch")  # by which Lightning knows Slurm
    until(lambda: "0 3" in lab.lines(), "some steps", 240, 0.1)
    slurm("scancel", "--batch", "--signal=USR1", job)
    until(lambda: "1 299" in lab.lines(), "the second job's end", 240, 0.2)
    await_end(job)
    assert "1 2" not in lab.lines()
