"""The driver of a job that lends its workers. The leader decides what they do."""

import os
from collections.abc import Callable
from dataclasses import replace

from hpcrun import schedulers
from hpcrun.backends.base import EngineRequest
from hpcrun.backends.engine import BridgeProcess
from hpcrun.ipc.joining import REPORT_S, JobOrder
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.wire import Item
from hpcrun.model.settings import Options
from hpcrun.schedulers.base import Job, JobNews
from hpcrun.store import claim
from hpcrun.store.joining import JoiningFiles
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.core.lender import Lender
from hpcrun.supervisor.core.stop_state import JobStatus

_TURN_S = 0.25  # the longest wait in one turn of the lender's loop


class LendingDriver:
    """Follows the job's signals and scheduler, and lends its workers to one leader at a time."""

    def __init__(
        self, loop: Loop, run: RunDirectory, options: Options, slurm_job: Job | None
    ) -> None:
        self._loop = loop
        self._run = run
        self._slurm_job = slurm_job
        self._allocation = schedulers.find_allocation()
        self._job = self._allocation.this_job()
        sets_limit = options.walltime_s is None
        asks_scheduler = slurm_job or (self._job and sets_limit)
        self.lender = Lender(
            schedulers.name_of_this_job(),
            options,
            JobStatus(sets_limit) if asks_scheduler else None,
            explains_signals=slurm_job is not None,
            planned_limit=loop.from_epoch(self._allocation.planned_end()),
        )
        self.has_heard_leader = False
        if self._job:
            loop.in_background(self._allocation.kill_wait_s, self._on_kill_wait, lambda _: None)

    @property
    def left_s(self) -> float:
        return self.lender.stop.deadline.cut_at - self._loop.now()

    def wait(self, seconds: float = _TURN_S) -> None:
        """Wait for up to that long, and take in what has come."""
        loop = self._loop
        job = self._job
        if job and self.lender.should_ask_scheduler(loop.now()):
            loop.in_background(
                lambda: self._allocation.news(job),
                self._on_news,
                lambda _: self._on_news(JobNews()),
            )
        loop.wait(seconds)
        while loop.signals:
            self.lender.on_signal(*loop.signals.popleft(), loop.now())

    def lend(
        self,
        attempt: int,
        request: EngineRequest,
        patience_s: float,
        still_leads: Callable[[], bool],
    ) -> None:
        """Work for that attempt, until it or this job ends, or it is silent for `patience_s`."""
        lender = self.lender
        loop = self._loop
        key = os.urandom(8).hex()
        files = JoiningFiles(self._run, attempt)
        request = replace(request, credentials=str(files.credentials), job_key=key)
        lender.join(key, loop.now())
        self.has_heard_leader = False
        files.mark_lender(key, claim.this_process(attempt, self._slurm_job))
        bridge = BridgeProcess("lending", request, self._run.log(attempt, f"dask-{key}"))
        loop.watch(bridge.channel, self._on_orders, lambda: None)
        try:
            look_at = reported_at = 0.0
            reported = None
            while not (lender.leave or bridge.channel.ended or self._must_leave()):
                now = loop.now()
                if now > lender.heard_at + patience_s:
                    return
                if now >= look_at:
                    look_at = now + 2 * _TURN_S
                    if not still_leads():
                        return
                # A report as of a fixed time changes only with news, which is sent at once.
                news = lender.report(0.0)
                if news != reported or now >= reported_at + REPORT_S:
                    reported, reported_at = news, now
                    loop.send(bridge.channel, lender.report(now))
                    loop.flush()
                self.wait()
        finally:
            loop.drop(bridge.channel)
            bridge.close()
            if bridge.wait(lender.stop.deadline.leave_at - loop.now()):
                files.unmark_lender(key)

    def _must_leave(self) -> bool:
        """Whether the job can wait no longer for the leader's word."""
        if self.lender.is_signalled and not self.has_heard_leader:
            return True
        return self.lender.is_overdue(self._loop.now())

    def _on_orders(self, orders: list[Item]) -> None:
        for order in orders:
            assert isinstance(order, JobOrder)
            self.has_heard_leader = True
            self.lender.on_order(order, self._loop.now())

    def _on_news(self, news: JobNews) -> None:
        loop = self._loop
        self.lender.on_job_answer(news.stopping, loop.from_epoch(news.end), loop.now())

    def _on_kill_wait(self, seconds: float | None) -> None:
        if seconds is not None:
            self.lender.stop.deadline.kill_wait_s = seconds
