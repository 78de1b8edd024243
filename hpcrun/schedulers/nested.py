"""A job of one scheduler that runs inside a job of another."""

import math
from collections.abc import Iterable
from typing import TypeVar

from hpcrun.schedulers.base import Allocation, Job, JobNews, SchedulerError

Number = TypeVar("Number", int, float)


class NestedAllocation:
    """An `Allocation` with the inner job's id, the earlier end of the two, and the fewer CPUs."""

    def __init__(self, inner: Allocation, outer: Allocation) -> None:
        self._inner = inner
        self._outer = outer
        self.name = f"{inner.name} or {outer.name}"

    def this_job(self) -> Job | None:
        return self._inner.this_job()

    def planned_end(self) -> float | None:
        return _least([self._inner.planned_end(), self._outer.planned_end()])

    def cpus(self) -> int | None:
        return _least([self._inner.cpus(), self._outer.cpus()])

    def kill_wait_s(self) -> float | None:
        """Prefers the inner scheduler, which signals this process.

        The outer may be slow to answer.
        """
        return self._inner.kill_wait_s() or self._outer.kill_wait_s()

    def environment_for_new_job(self) -> dict[str, str]:
        return self._outer.environment_for_new_job()

    def news(self, job: Job) -> JobNews:
        """Asks both schedulers.

        If one does not answer, what the other says is better than nothing.
        """
        answers: list[JobNews] = []
        errors: list[SchedulerError] = []
        for allocation in (self._inner, self._outer):
            try:
                answers.append(allocation.news(allocation.this_job() or job))
            except SchedulerError as error:
                answers.append(JobNews(end=allocation.planned_end()))
                errors.append(error)
        inner, outer = answers
        end = _least([inner.end, outer.end])
        if errors and end in (None, math.inf) and not outer.stopping:
            raise errors[0]
        return outer._replace(end=end)


def _least(limits: Iterable[Number | None]) -> Number | None:
    return min((limit for limit in limits if limit is not None), default=None)
