"""Jobs on the test bed."""

import subprocess

from lab import ROOT, until


def slurm(*argv, **how):
    return subprocess.run(
        [str(word) for word in argv], capture_output=True, text=True, check=True, **how
    ).stdout.strip()


def copy_job_script(lab, *edits, source="job.sbatch", name="job.sbatch"):
    text = (ROOT / "slurm" / source).read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (lab.path / name).write_text(text)


def sbatch(lab, *argv):
    return slurm("sbatch", "--parsable", *argv, cwd=lab.path, env=lab.env)


def await_end(job, timeout_s=240):
    until(lambda: not slurm("squeue", "-h", "-j", job), f"job {job} to end", timeout_s, pause_s=0.5)


def version():
    return ".".join(slurm("sinfo", "-V").split()[-1].split(".")[:2])


def after_one_preemption():
    """The attempts' reasons. From 24.05 on, Slurm restarts such a job once more when it has finished."""
    return ["preempted", None] + [None] * (version() >= "24.05")
