"""Slurm's list of jobs, and its accounts of those that it has forgotten."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from hpcrun.schedulers.base import Environment, JobState, ListedJob, SchedulerError, array_of
from hpcrun.schedulers.slurm.commands import call, epoch

_ENDED = re.compile(
    "BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT"
)
_NO_ACCOUNTING = re.compile(
    r"storage is disabled|^sacct: No such file|^sacct exited with code \d+$"
)


class SqueueLine(NamedTuple):
    """One job as squeue prints it. The fields bear the names of squeue's columns."""

    JobArrayID: str
    State: str
    Reason: str
    PreemptTime: str
    RestartCnt: str
    EndTime: str
    SubmitTime: str
    WorkDir: str
    Command: str
    Comment: str

    @property
    def restarts(self) -> int:
        return int(self.RestartCnt)


def look_up(id: str, environment: Environment) -> SqueueLine | None:
    """One job's line. None if the controller has forgotten it, five minutes after its end."""
    try:
        return _line_of(id, _squeue(["-j", id], environment))
    except SchedulerError as error:
        # Only the text tells an unknown job from a controller that is down: the exit code is the
        # same.
        if "Invalid job id" in str(error):
            return None
        raise


def _line_of(id: str, lines: list[SqueueLine]) -> SqueueLine | None:
    return next((line for line in lines if line.JobArrayID == id), None)


class SlurmQueue:
    """A `Queue` that calls squeue once, and sacct for each job that squeue has forgotten."""

    def __init__(self, environment: Environment) -> None:
        self.error: SchedulerError | None = None
        self._environment = environment
        self._accounts: dict[str, str] = {}

    def jobs(self) -> list[ListedJob]:
        return self._listed

    def is_running(self, id: str, restarts: int) -> bool | None:
        try:
            line = _line_of(id, self._lines)
        except SchedulerError:
            return None
        if line is None or _job_state(line.State) is not JobState.RUNNING:
            return False
        if line.State == "COMPLETING":
            restarts += 1  # a requeue raises the count before the old start has ended
        return line.restarts <= restarts

    def is_suspended(self, id: str) -> bool:
        try:
            line = _line_of(id, self._lines)
        except SchedulerError:
            return False
        return line is not None and line.State in ("SUSPENDED", "STOPPED")

    def ending_of_forgotten(self, id: str) -> JobState | None:
        # A task that never started is found only by its array's id.
        if (array := array_of(id)) not in self._accounts:
            self._accounts[array] = self._accounts_of(array)
        return ending_in_accounts(self._accounts[array], id)

    def cancel(self, ids: Iterable[str]) -> None:
        call("scancel", *ids, environment=self._environment)

    @cached_property
    def _lines(self) -> list[SqueueLine]:
        if self.error:
            raise self.error
        try:
            return _squeue(["-a", "-u", str(os.getuid())], self._environment)
        except SchedulerError as error:
            self.error = error
            raise

    @cached_property
    def _listed(self) -> list[ListedJob]:
        return [
            ListedJob(
                id=line.JobArrayID,
                state=_job_state(line.State),
                restarts=line.restarts,
                submitted=epoch(line.SubmitTime) or 0.0,
                cwd=line.WorkDir,
                script=line.Command,
                tag=line.Comment,
            )
            for line in self._lines
        ]

    def _accounts_of(self, id: str) -> str:
        """What sacct prints of a job or an array. It is empty if the site keeps no accounts.

        The query names the job, since a site may refuse a query that spans many days.
        """
        options = ["-n", "-X", "-P", "-u", str(os.getuid()), "-j", id, "-o", "JobID,State"]
        if cluster := self._environment.get("SLURM_CLUSTERS"):
            options += ["-M", cluster]
        try:
            return call("sacct", *options, environment=self._environment)
        except SchedulerError as error:
            if _NO_ACCOUNTING.search(str(error)):
                return ""
            raise


def ending_in_accounts(text: str, id: str) -> JobState | None:
    """How a job ended, by what sacct printed."""
    own = []
    never_started = []  # a task with no line of its own is in a line such as `12_[3-9]`
    for line in text.splitlines():
        listed, _, state = line.partition("|")
        if re.match(rf"{id}(?!\d)", listed):
            own.append(state)
        elif listed.startswith(f"{array_of(id)}_["):
            never_started.append(state)
    states = own or never_started
    if not states:
        return None
    ending = _ENDED.match(states[-1])  # more may follow, as in "CANCELLED by 1000"
    return _job_state(ending[0]) if ending else None


def _job_state(state: str) -> JobState:
    if _ENDED.fullmatch(state):
        return JobState.CANCELLED if state == "CANCELLED" else JobState.ENDED
    return JobState.WAITING if state == "PENDING" else JobState.RUNNING


def _squeue(selection: list[str], environment: Environment) -> list[SqueueLine]:
    columns = ",".join(f"{name}:0|" for name in SqueueLine._fields)
    command = ["squeue", "-h", "-r", "-t", "all", *selection, "-O", columns]
    return parse_squeue(call(*command, environment=environment))


def parse_squeue(output: str) -> list[SqueueLine]:
    count = len(SqueueLine._fields)
    lines = []
    for text in output.splitlines():
        fields = text.split("|")[:-1]
        if len(fields) < count:
            continue
        # A path may hold a bar too, so the comment is taken from the end.
        line = SqueueLine(*fields[:count])._replace(Comment=fields[-1])
        # The first part of a heterogeneous job stands for all of it.
        line = line._replace(JobArrayID=line.JobArrayID.removesuffix("+0"))
        if line.RestartCnt.isdecimal():
            lines.append(line)
    return lines
