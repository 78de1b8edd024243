"""Asking Slurm about jobs. docs/slurm.md lists the behaviour that this rests on."""

import os
import re
import subprocess
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_TIMEOUT_S = 40.0  # a stopped or frozen controller makes squeue fail after 18 to 20 s
_NO_LIMIT_S = 360 * 86400  # Slurm puts the end of a job with no limit a year ahead
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_COLUMNS = ("JobArrayID", "State", "Reason", "PreemptTime", "RestartCnt", "EndTime")


class SlurmError(Exception):
    """A command failed or gave no answer. It says nothing about any job."""


class Job(NamedTuple):
    id: str
    restarts: int


class JobInfo(NamedTuple):
    id: str
    state: str
    reason: str
    preempted: bool
    restarts: int
    end: float | None

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def current_job(environment: Mapping[str, str] = os.environ) -> Job | None:
    if not (id := environment.get("SLURM_JOB_ID")):
        return None
    # The last task of an array has the array's own id, which commands take to mean every task.
    if "SLURM_ARRAY_JOB_ID" in environment and "SLURM_ARRAY_TASK_ID" in environment:
        id = f"{environment['SLURM_ARRAY_JOB_ID']}_{environment['SLURM_ARRAY_TASK_ID']}"
    return Job(id, int(environment.get("SLURM_RESTART_COUNT") or 0))


def end_from_environment() -> float | None:
    """Set from Slurm 23.02 on, and stale once the limit has been changed."""
    return _end(os.environ.get("SLURM_JOB_END_TIME", ""))


def call(*argv: str, timeout_s: float = _TIMEOUT_S) -> str:
    # The user's own defaults would change the shape of the answer, or hide jobs from it.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            argv,
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{argv[0]}: {getattr(error, 'strerror', 'no answer')}") from None
    if done.returncode:
        raise SlurmError(" ".join(done.stderr.split()) or f"{argv[0]} exited with code {done.returncode}")
    return done.stdout


def query(ids: Iterable[str], timeout_s: float = _TIMEOUT_S) -> dict[str, JobInfo]:
    """The jobs that the controller still knows. It forgets finished ones after five minutes."""
    columns = ",".join(f"{name}:0|" for name in _COLUMNS)
    try:
        output = call("squeue", "-h", "-r", "-t", "all", "-j", ",".join(ids), "-O", columns, timeout_s=timeout_s)
    except SlurmError as error:
        if "Invalid job id" in str(error):  # the exit code is the same as for a controller that is down
            return {}
        raise
    jobs = {}
    for line in output.splitlines():
        if len(fields := [field.strip() for field in line.split("|")]) > len(_COLUMNS):
            id, state, reason, preempt, restarts, end = fields[: len(_COLUMNS)]
            jobs[id] = JobInfo(id, state, reason, preempt.isdecimal(), int(restarts), _end(end))
    return jobs


def job_alive(id: str, restarts: int) -> bool | None:
    """Whether that very start of the job is still running; None if Slurm cannot say."""
    try:
        job = query([id], timeout_s=10).get(id)
    except SlurmError:
        return None
    return (
        job is not None
        and not job.ended
        and job.state != "PENDING"
        and job.restarts <= restarts + (job.state == "COMPLETING")
    )


def kill_wait_s() -> float | None:
    match = re.search(r"^KillWait\s*=\s*(\d+)", call("scontrol", "show", "config"), re.MULTILINE)
    return float(match[1]) if match else None


def why_signalled(job: Job, info: JobInfo) -> str | None:
    """Slurm's signals all look alike, and only this order of tests tells them apart."""
    if info.reason == "TimeLimit":
        return "walltime"
    if info.preempted:
        return "preempted"
    if info.restarts > job.restarts:
        return "requeued"
    return "cancelled" if info.state in ("COMPLETING", "CANCELLED") else None


def _end(text: str) -> float | None:
    return float(text) if text.isdecimal() and float(text) < time.time() + _NO_LIMIT_S else None
