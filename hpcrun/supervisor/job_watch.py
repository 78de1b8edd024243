"""Follows this attempt's Slurm job from other threads, so a slow controller never holds up the loop."""

import math
import time

from hpcrun.ipc.loop import Loop
from hpcrun.planning.deadline import Deadline
from hpcrun.schedulers.slurm import commands

_FIRST_ANSWER_S = 3.0


class JobWatch:
    def __init__(self, loop: Loop, job: commands.Job, deadline: Deadline, sets_limit: bool) -> None:
        self.job = job
        self.reason: str | None = None
        self.asking = 0
        self._loop = loop
        self._deadline = deadline
        self._sets_limit = sets_limit
        self._answered = False
        self._due = 0.0
        self._set_limit(commands.end_from_environment())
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

    def _query(self) -> commands.JobInfo | None:
        try:
            return commands.query([self.job.id]).get(self.job.id)
        except commands.SlurmError:
            return None

    def _hear(self, info: commands.JobInfo | None) -> None:
        self.asking -= 1
        self._answered = True
        if info:
            self.reason = commands.why_signalled(self.job, info) or self.reason
            if info.state == "RUNNING" and info.restarts == self.job.restarts:  # else it is another run's end
                self._set_limit(info.end or math.inf)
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
        return commands.kill_wait_s()
    except commands.SlurmError:
        return None
