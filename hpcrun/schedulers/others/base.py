"""What the schedulers other than Slurm have in common."""

import math
import os
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from hpcrun.schedulers.base import Environment, Job, JobNews, SchedulerError
from hpcrun.schedulers.commands import output_of

_TIMEOUT_S = 20.0
_CLOCK_TIME = re.compile(r"(?:\d{0,9}:){0,3}\d{0,12}(?:\.\d{1,9})?", re.ASCII)
_CLOCK_UNITS_S = (1, 60, 3600, 86400)


class OtherAllocation(ABC):
    """An `Allocation` whose scheduler tells when the job ends, but not why it sends a signal.

    Only `news` raises `SchedulerError`. The other methods give None for what they cannot find out.
    """

    name: str
    may_be_nested = False  # its jobs can run inside those of another scheduler

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    @abstractmethod
    def this_job(self) -> Job | None: ...

    @abstractmethod
    def is_on_this_node(self) -> bool:
        """Whether anything but its variables shows that the job runs here."""

    @abstractmethod
    def ask_for_end(self) -> float:
        """When the job ends, in epoch seconds, or infinity if it has no limit.

        Raises `SchedulerError` if that cannot be told.
        """

    def planned_end(self) -> float | None:
        return None

    def cpus(self) -> int | None:
        return None

    def kill_wait_s(self) -> float | None:
        return None

    def thread_variables(self) -> list[str]:
        """The variables for thread counts that still hold what the scheduler has put there."""
        return []

    def news(self, job: Job) -> JobNews:
        return JobNews(end=self.ask_for_end())

    def environment_for_new_job(self) -> dict[str, str]:
        return dict(self._environment)

    def _ask(self, *argv: str, folder: str | None = None, **variables: str) -> str:
        """Runs one of the scheduler's programs, and returns what it prints.

        The programs lie in `folder`, which a job's PATH often lacks.
        """
        path = [folder, self._environment.get("PATH", os.defpath)]
        variables["PATH"] = os.pathsep.join(filter(None, path))
        return output_of(argv, {**self._environment, **variables}, _TIMEOUT_S)

    def _file(self, variable: str) -> str:
        """The text of the file that a variable names. It is empty if there is no such file."""
        try:
            return Path(self._environment[variable]).read_text(errors="replace")
        except (KeyError, OSError):
            return ""


def count_in(text: str | None) -> int | None:
    """The whole number that `text` spells in plain digits, or None if it is anything else."""
    if text and text.isascii() and text.isdecimal() and len(text) < 20:
        return int(text)
    return None


def seconds_in(text: str) -> float:
    """Reads a time limit such as `600`, `4:00:00`, `1:00:00:00` with days, or `infinity`."""
    if text.lower() == "infinity":
        return math.inf
    if not text or not _CLOCK_TIME.fullmatch(text):
        raise not_understood("the time limit", text)
    parts = reversed(text.split(":"))
    return sum(
        float(part or 0) * unit_s for part, unit_s in zip(parts, _CLOCK_UNITS_S, strict=False)
    )


def not_understood(what: str, text: str) -> SchedulerError:
    return SchedulerError(f"{what} is not understood: {text.strip()[:80]!r}")


def is_this_host(name: str) -> bool:
    return name.partition(".")[0].lower() == socket.gethostname().partition(".")[0].lower()


def share_of_this_host(shares: Sequence[tuple[str, int]]) -> int | None:
    """The sum of this host's counts in `shares`, a job's hosts with counts such as their CPUs.

    The scheduler may know this host by another name. If no name matches, the first host is taken,
    since a job's script runs there.
    """
    ours = [count for host, count in shares if is_this_host(host)]
    if not ours:
        first_hosts = [host for host, _ in shares[:1]]
        ours = [count for host, count in shares if host in first_hosts]
    return sum(ours) or None
