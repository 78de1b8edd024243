"""Asking Slurm about jobs. docs/slurm.md lists the behaviour that this rests on."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

_TIMEOUT_S = 40.0  # a stopped or frozen controller makes squeue fail after 18 to 20 s
_NO_LIMIT_S = 360 * 86400  # Slurm puts the end of a job with no limit a year ahead
_ENDED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
_COLUMNS = "JobArrayID State Reason PreemptTime RestartCnt EndTime SubmitTime WorkDir Command Comment"
_ACCOUNTED_DAYS = 60

Environment = Mapping[str, str]


class SlurmError(Exception):
    """A command failed, which says nothing about any job. Unless `certain`, it may have taken effect."""

    def __init__(self, text: str, certain: bool = True) -> None:
        super().__init__(text)
        self.unreachable = "Unable to contact" in text
        self.certain = certain and not re.search("timed out|Zero Bytes|receive failure|missing socket", text)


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
    submitted: float = 0.0
    cwd: str = ""
    command: str = ""
    comment: str = ""

    @property
    def ended(self) -> bool:
        return bool(_ENDED.fullmatch(self.state))


def current_job(environment: Environment = os.environ) -> Job | None:
    if not (id := environment.get("SLURM_JOB_ID")):
        return None
    # The last task of an array has the array's own id, which commands take to mean every task.
    if "SLURM_ARRAY_JOB_ID" in environment and "SLURM_ARRAY_TASK_ID" in environment:
        id = f"{environment['SLURM_ARRAY_JOB_ID']}_{environment['SLURM_ARRAY_TASK_ID']}"
    return Job(id, int(environment.get("SLURM_RESTART_COUNT") or 0))


def end_from_environment() -> float | None:
    """Set from Slurm 23.02 on, and stale once the limit has been changed."""
    return _end(os.environ.get("SLURM_JOB_END_TIME", ""))


def call(
    *argv: str, environment: Environment = os.environ, cwd: str | None = None, timeout_s: float = _TIMEOUT_S
) -> str:
    if argv[0] != "sbatch":  # the user's own defaults would change the shape of an answer, or hide jobs from it
        kept = {k: v for k, v in environment.items() if not k.startswith(("SQUEUE_", "SACCT_", "SCANCEL_"))}
        environment = kept | {"SLURM_TIME_FORMAT": "%s"}
    try:
        done = subprocess.run(
            argv,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
            start_new_session=True,
        )
    except OSError as error:
        raise SlurmError(f"{error.filename}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{argv[0]} timed out") from None
    if done.returncode:
        text = " ".join(os.fsdecode(done.stderr).split())
        raise SlurmError(text or f"{argv[0]} exited with code {done.returncode}", certain=done.returncode > 0)
    return os.fsdecode(done.stdout)


def query(ids: Iterable[str]) -> dict[str, JobInfo]:
    """The jobs that the controller still knows. It forgets finished ones after five minutes."""
    try:
        return {job.id: job for job in _squeue("-j", ",".join(ids))}
    except SlurmError as error:
        if "Invalid job id" in str(error):  # the exit code is the same as for a controller that is down
            return {}
        raise


def cluster_of(environment: Environment) -> object:
    """Equal for environments that reach the same cluster."""
    settings = (environment.get(name) for name in ("SLURM_CONF", "SLURM_CLUSTERS"))
    return shutil.which("squeue", path=environment.get("PATH")), *settings


class Queue:
    """All of this user's jobs, asked for at most once however many runs want to know."""

    def __init__(self, environment: Environment = os.environ) -> None:
        self.error: SlurmError | None = None
        self._environment = environment
        self._jobs: list[JobInfo] | None = None

    def jobs(self) -> list[JobInfo]:
        if self.error:
            raise self.error
        if self._jobs is None:
            try:
                self._jobs = _squeue("-a", "-u", str(os.getuid()), environment=self._environment)
            except SlurmError as error:
                self.error = error
                raise
        return self._jobs

    def alive(self, id: str, restarts: int) -> bool | None:
        """Whether that very start of a job still runs; None if Slurm cannot say."""
        try:
            job = next((job for job in self.jobs() if job.id == id), None)
        except SlurmError:
            return None
        if job is None or job.ended or job.state == "PENDING":
            return False
        return job.restarts <= restarts + (job.state == "COMPLETING")  # the count rises before the old start ends

    def accounted(self, id: str) -> str | None:
        """How a job that the controller has forgotten ended, where the site keeps accounts."""
        return self._accounts.get(id)

    def cancel(self, ids: Iterable[str]) -> None:
        call("scancel", *ids, environment=self._environment)

    @cached_property
    def _accounts(self) -> dict[str, str]:
        endings = {}
        with contextlib.suppress(SlurmError):
            options = "-n", "-X", "-P", "-u", str(os.getuid()), "-S", f"now-{_ACCOUNTED_DAYS}days", "-o", "JobID,State"
            for line in call("sacct", *options, environment=self._environment).splitlines():
                id, _, state = line.partition("|")
                if ending := _ENDED.match(state):  # "CANCELLED by 1000"
                    task = re.sub(r"_\[(\d+)\]", r"_\1", id)
                    endings[task] = endings[task.partition("_")[0]] = ending[0]
        return endings


def requeue(job: Job) -> None:
    """A plain requeue would revive a cancelled job. `Incomplete` does not, but skips one that has timed out."""
    call("scontrol", "requeue", "Incomplete", job.id)
    info = query([job.id]).get(job.id)
    if info and info.restarts == job.restarts and info.reason == "TimeLimit":
        call("scontrol", "requeue", job.id)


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


def _squeue(*selection: str, environment: Environment = os.environ) -> list[JobInfo]:
    columns = _COLUMNS.split()
    wanted = ",".join(f"{name}:0|" for name in columns)
    jobs = []
    for line in call("squeue", "-h", "-r", "-t", "all", *selection, "-O", wanted, environment=environment).splitlines():
        fields = line.split("|")
        if len(fields) > len(columns) and fields[4].isdecimal():
            id, state, reason, preempt, restarts, end, submitted, cwd, command = fields[:9]
            facts = preempt.isdecimal(), int(restarts), _end(end), _end(submitted) or 0.0
            jobs.append(JobInfo(id, state, reason, *facts, cwd, command, fields[-2]))
    return jobs


def _end(text: str) -> float | None:
    return float(text) if text.isdecimal() and float(text) < time.time() + _NO_LIMIT_S else None
