"""A machine with no scheduler: there is no job, and every question about one goes unanswered."""

import os
from collections.abc import Iterable, Iterator
from typing import NoReturn

from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import SchedulerError

_ABSENT = "sbatch and squeue are not on the PATH"


class NoQueue:
    """A run may have had jobs elsewhere, so this must not say that there are none."""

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


class NoScheduler:
    """A `Scheduler` for a workstation, or for a cluster whose scheduler hpcrun does not know."""

    def _nothing(self) -> None:
        return None

    def _refuse(self, *request: object, **named: object) -> NoReturn:
        raise SchedulerError(_ABSENT)

    launcher: str | None = None
    this_job = planned_end = cpus = cpus_of_nodes = kill_wait_s = cluster = _nothing
    news = signal_tasks = origin = recover_submission = requeue = submit = warning_lead_s = _refuse

    def launch_ranks(self, grant: object) -> None:
        return None

    def launch_failure(self, errors: bytes) -> None:
        return None

    def environment_for_new_job(self) -> dict[str, str]:
        return dict(os.environ)

    def nodes(self) -> int:
        return 1

    def this_node(self) -> tuple[None, int]:
        return None, 0

    def launch_on_each_node(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        return command, dict(os.environ)

    def signal_obstacles(self, script: bytes | None) -> Iterator[str]:
        return iter(())

    def queue(self, cluster: str = "") -> NoQueue:
        return NoQueue()

    def parse_submission(self, words: list[str]) -> NoReturn:
        raise HpcrunError(f"{_ABSENT}. Submit from a machine that has them.")
