"""Slurm's list of jobs, and its accounts of those that it has forgotten."""

import contextlib
import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from hpcrun.schedulers.base import Environment, JobState, ListedJob, SchedulerError, array_of
from hpcrun.schedulers.slurm.commands import call, epoch

_ENDED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
_NO_ACCOUNTING = re.compile(r"storage is disabled|^sacct: No such file|^sacct exited with code \d+$")


class SqueueLine(NamedTuple):
    """The fields bear the names of squeue's columns, and hold what it prints."""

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
    """None for a job that the controller no longer knows. It forgets finished ones after five minutes."""
    try:
        return next((line for line in _squeue(["-j", id], environment) if line.JobArrayID == id), None)
    except SchedulerError as error:
        if "Invalid job id" in str(error):  # the exit code is the same as for a controller that is down
            return None
        raise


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
            line = next((line for line in self._lines if line.JobArrayID == id), None)
        except SchedulerError:
            return None
        if line is None or _neutral(line.State) is not JobState.RUNNING:
            return False
        return line.restarts <= restarts + (line.State == "COMPLETING")  # the count rises before the old start ends

    def is_suspended(self, id: str) -> bool:
        with contextlib.suppress(SchedulerError):
            return any(line.JobArrayID == id and line.State in ("SUSPENDED", "STOPPED") for line in self._lines)
        return False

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
                state=_neutral(line.State),
                restarts=line.restarts,
                submitted=epoch(line.SubmitTime) or 0.0,
                cwd=line.WorkDir,
                script=line.Command,
                tag=line.Comment,
            )
            for line in self._lines
        ]

    def _accounts_of(self, id: str) -> str:
        """By naming the job, since a site may refuse a query that spans many days."""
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
    """A task with no line of its own is among those that never started, as in `12_[3-9]`."""
    lines = [line.partition("|")[::2] for line in text.splitlines()]
    own = [state for listed, state in lines if re.match(rf"{id}(?!\d)", listed)]
    states = own or [state for listed, state in lines if listed.startswith(f"{array_of(id)}_[")]
    return _neutral(ending[0]) if states and (ending := _ENDED.match(states[-1])) else None  # "CANCELLED by 1000"


def _neutral(state: str) -> JobState:
    if _ENDED.fullmatch(state):
        return JobState.CANCELLED if state == "CANCELLED" else JobState.ENDED
    return JobState.WAITING if state == "PENDING" else JobState.RUNNING


def _squeue(selection: list[str], environment: Environment) -> list[SqueueLine]:
    wanted = ",".join(f"{name}:0|" for name in SqueueLine._fields)
    return parse_squeue(call("squeue", "-h", "-r", "-t", "all", *selection, "-O", wanted, environment=environment))


def parse_squeue(output: str) -> list[SqueueLine]:
    lines, count = [], len(SqueueLine._fields)
    for text in output.splitlines():
        fields = text.split("|")[:-1]
        if len(fields) >= count:  # a path may hold a bar too, so the comment is taken from the end
            fields[0] = fields[0].removesuffix("+0")  # the first part of a heterogeneous job stands for all of it
            lines.append(SqueueLine(*fields[: count - 1], Comment=fields[-1]))  # type: ignore[misc]
    return [line for line in lines if line.RestartCnt.isdecimal()]
