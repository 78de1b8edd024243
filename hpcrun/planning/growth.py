"""How many more jobs a run should have. This asks no scheduler."""

from typing import NamedTuple

MOST_QUEUED = 2  # how many of a run's jobs may be waiting to join at one time
_BUSY_S = 30.0  # a job is worth its start only if the work would last this long with it


class Demand(NamedTuple):
    """The work that waits, and the jobs that there are."""

    waiting: int  # the cores that the waiting evaluations ask for
    work_s: float  # the core-seconds that they are expected to take
    capacity: int  # the cores of the present jobs
    job_size: int  # the cores that a new job is expected to bring
    present: frozenset[str]  # the names of the jobs that work for the attempt now
    have_joined: frozenset[str]  # and those that have at any time

    def keeps_busy(self, new_jobs: int) -> bool:
        """Whether each of so many new jobs would find work for half of its cores, and for long."""
        if new_jobs == 1 and not self.capacity:
            return self.waiting > 0
        added = new_jobs * self.job_size
        has_enough = self.waiting >= added - self.job_size / 2
        return has_enough and self.work_s >= _BUSY_S * (self.capacity + added)


def wants_another_job(demand: Demand, active: int, coming: int, most: int) -> bool:
    """Whether to submit one more job for a run that may have `most` of them.

    `active` counts the run's jobs that run or wait, and `coming` those that have yet to join.
    """
    return active < most and coming < MOST_QUEUED and demand.keeps_busy(coming + 1)
