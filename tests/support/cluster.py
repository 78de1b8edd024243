"""Jobs on the test bed."""

import subprocess

from support.lab import ROOT, until
from support.scripts import edited


def slurm(*argv, **how):
    return subprocess.run(
        [str(word) for word in argv], capture_output=True, text=True, check=True, **how
    ).stdout.strip()


def copy_job_script(lab, *edits, source="job.sbatch", name="job.sbatch"):
    (lab.path / name).write_text(edited((ROOT / "slurm" / source).read_text(), *edits))


def sbatch(lab, *argv):
    return slurm("sbatch", "--parsable", *argv, cwd=lab.path, env=lab.env)


def await_end(job, timeout_s=240):
    until(lambda: not slurm("squeue", "-h", "-j", job), f"job {job} to end", timeout_s, pause_s=0.5)


def version():
    return ".".join(slurm("sinfo", "-V").split()[-1].split(".")[:2])


def after_one_preemption():
    """The attempts' reasons. From 24.05 on, Slurm restarts such a job once more when it has finished."""
    return ["preempted", None] + [None] * (version() >= "24.05")
