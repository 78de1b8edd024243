"""A machine with no scheduler: there is no job, and every question about one goes unanswered."""

import os
from collections.abc import Iterable, Iterator
from typing import NoReturn

from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import SchedulerError

_ABSENT = "sbatch and squeue are not on the PATH"


class NoQueue:
    """A `Queue` that cannot list jobs.

    It raises instead, since an empty list would say that a run has no jobs on other machines.
    """

    error: SchedulerError | None = None

    def jobs(self) -> NoReturn:
        self.error = SchedulerError(_ABSENT)
        raise self.error

    def is_running(self, id: str, restarts: int) -> None:
        return None

    def is_suspended(self, id: str) -> bool:
        return False

    def ending_of_forgotten(self, id: str) -> None:
        return None

    def cancel(self, ids: Iterable[str]) -> NoReturn:
        raise SchedulerError(_ABSENT)


def _nothing(self: object) -> None:
    return None


def _refuse(self: object, *request: object, **named: object) -> NoReturn:
    raise SchedulerError(_ABSENT)


class NoAllocation:
    """An `Allocation` for a process that is in no job."""

    name = "no scheduler"
    this_job = planned_end = cpus = kill_wait_s = _nothing
    news = _refuse

    def environment_for_new_job(self) -> dict[str, str]:
        return dict(os.environ)


class NoLauncher:
    """A `Launcher` that knows this machine alone."""

    program: str | None = None
    rank_variables: tuple[str, str] | None = None
    cpus_of_nodes = _nothing
    signal_tasks = address_of_node = name_of_node = _refuse

    def memory_of_node(self, cpus: int) -> None:
        return None

    def says_out_of_memory(self, errors: bytes) -> bool:
        return False

    def is_in_job(self) -> bool:
        return False

    def nodes(self) -> int:
        return 1

    def this_node(self) -> tuple[None, int]:
        return None, 0

    def launch_ranks(self, grant: object) -> None:
        return None

    def launch_on_each_node(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        return command, dict(os.environ)

    def launch_failure(self, errors: bytes) -> None:
        return None


class NoQueueManager:
    """A `QueueManager` for a workstation, or for a cluster whose queue hpcrun does not manage."""

    this_job = cluster = _nothing
    news = origin = recover_submission = requeue = submit = warning_lead_s = _refuse
    is_for_same_run = as_one_job = check_submission = _refuse

    def signal_obstacles(self, script: bytes | None) -> Iterator[str]:
        return iter(())

    def queue(self, cluster: str = "") -> NoQueue:
        return NoQueue()

    def parse_submission(self, *request: object) -> NoReturn:
        raise HpcrunError(f"{_ABSENT}. Submit from a machine that has them.")

    write_job_script = parse_submission
