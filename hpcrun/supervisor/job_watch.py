"""Follows this attempt's Slurm job from other threads, so a slow controller never holds up the loop."""

import time

from hpcrun import schedulers
from hpcrun.ipc.loop import Loop
from hpcrun.planning.deadline import Deadline
from hpcrun.schedulers.base import Job, JobNews, SchedulerError

_FIRST_ANSWER_S = 3.0


class JobWatch:
    def __init__(self, loop: Loop, job: Job, deadline: Deadline, sets_limit: bool) -> None:
        self.job = job
        self.reason: str | None = None
        self.asking = 0
        self._loop = loop
        self._deadline = deadline
        self._sets_limit = sets_limit
        self._answered = False
        self._due = 0.0
        self._set_limit(schedulers.find().planned_end())
        loop.in_background(_kill_wait_s, self._hear_kill_wait)
        self.ask()

    @property
    def ready(self) -> bool:
        """Whether work may start: the end is worth a short wait, not a long one."""
        return self._answered or not self._sets_limit or self._loop.now() > _FIRST_ANSWER_S

    def tick(self) -> None:
        if not self.asking and self._loop.now() > self._due:
            self.ask()

    def ask(self) -> None:
        self.asking += 1
        self._loop.in_background(self._query, self._hear)

    def _query(self) -> JobNews:
        try:
            return schedulers.find().news(self.job)
        except SchedulerError:
            return JobNews()

    def _hear(self, news: JobNews) -> None:
        self.asking -= 1
        self._answered = True
        self.reason = news.stopping or self.reason
        self._set_limit(news.end)
        now = self._loop.now()
        # Soon at first and near the end, and every five minutes in between.
        self._due = now + min(300.0, max(10.0, min(now, self._deadline.limit - now) / 2))

    def _hear_kill_wait(self, seconds: float | None) -> None:
        if seconds is not None:
            self._deadline.kill_wait_s = seconds

    def _set_limit(self, epoch: float | None) -> None:
        if self._sets_limit and epoch is not None:
            self._deadline.limit = self._loop.now() + epoch - time.time()


def _kill_wait_s() -> float | None:
    try:
        return schedulers.find().kill_wait_s()
    except SchedulerError:
        return None
