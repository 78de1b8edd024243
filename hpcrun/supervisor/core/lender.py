"""What a job that lends its workers knows of its own end. Like `Attempt`, it does no I/O."""

import math
from signal import SIGALRM, Signals

from hpcrun.ipc.joining import JobOrder, JobReport, Leave
from hpcrun.model.endings import Reason
from hpcrun.model.settings import Options
from hpcrun.supervisor.core.stop_state import JobStatus, StopState
from hpcrun.system.signals import WARNINGS

# A job may learn of its preemption only when the grace time is over. It still stays this long, or
# the leader would not hear of it, and would wait for a job that is lost. Staying is safe until a
# signal comes, since SIGTERM comes before any kill.
TIME_TO_TELL_LEADER_S = 2.0


class Lender:
    """Keeps the job's deadline and signals for as long as it lends, to one leader or several."""

    def __init__(
        self,
        name: str,
        options: Options,
        job: JobStatus | None,
        explains_signals: bool,
        planned_limit: float | None,
    ) -> None:
        """`job` is None if there is no scheduler to ask."""
        self.name = name
        self.stop = StopState.under(options)
        self.job_status = job
        self._explains_signals = explains_signals
        self._has_workers = options.workers != 0
        self._signals: list[Signals] = []
        self._stop_found_at = -math.inf  # when the scheduler first said that it stops the job
        self.stop.take_limit(self.job_status, planned_limit)
        self.join("", 0.0)

    def join(self, key: str, now: float) -> None:
        """Begin to work for a leader."""
        self.key = key
        self.leave: Leave | None = None
        self.heard_at = self._joined_at = now
        # The leader numbers its questions whether this job is being stopped. These are the latest
        # that has come, and the latest that is answered.
        self._question = self._answered = 0
        self._question_at = math.inf  # when the latest question came, until it is answered

    @property
    def is_signalled(self) -> bool:
        return bool(self._signals)

    def is_ending(self, now: float) -> bool:
        was_dismissed = self.leave in (Leave.OUT_OF_TIME, Leave.UNFIT, Leave.IDLE)
        return self.is_signalled or was_dismissed or now >= self.stop.deadline.cut_at

    def is_overdue(self, now: float) -> bool:
        """Whether the job's end is too near to wait any longer for the leader's word."""
        if not self.is_signalled and now <= self._stop_found_at + TIME_TO_TELL_LEADER_S:
            return False
        deadline = self.stop.deadline
        return now > deadline.cut_at + deadline.margin_s / 2

    @property
    def reason(self) -> Reason:
        """Why the job is ending, once it is."""
        return self._schedulers_reason or self._signals_reason or Reason.WALLTIME

    @property
    def _signals_reason(self) -> Reason | None:
        """Why the job is ending, as its signals suggest. None if it has had none.

        It is decided anew each time, since a warning may come before the job's end is known.
        """
        if not self._signals:
            return None
        has_limit = self.job_status is not None and self.stop.deadline.limit < math.inf
        is_time_up = SIGALRM in self._signals or (self._signals[0] in WARNINGS and has_limit)
        return Reason.WALLTIME if is_time_up else Reason.SIGNAL

    @property
    def _schedulers_reason(self) -> Reason | None:
        return self.job_status.stop_reason if self.job_status else None

    def on_signal(self, number: Signals, arrived_at: float, now: float) -> None:
        """Bring the deadline forward for a stop signal, unless it is too early a warning."""
        job = self.job_status
        limit = self.stop.deadline.limit
        if job:
            job.ask_at = now
        if job and number in WARNINGS and job.is_early_warning(limit, now):
            job.warning_lead_s = None
            return
        self.stop.allow_for(number, arrived_at)
        self._signals.append(number)

    def on_order(self, order: JobOrder, now: float) -> None:
        """Take in the leader's order. A new question goes to the scheduler, if that can tell."""
        self.heard_at = now
        self.leave = self.leave or order.leave
        if order.question <= self._question:
            return
        self._question = order.question
        if self.job_status and self._explains_signals:
            self._question_at = self.job_status.ask_at = now
        else:
            self._answered = order.question

    def should_ask_scheduler(self, now: float) -> bool:
        """Whether to ask the scheduler now. If this says yes, the question counts as asked."""
        job = self.job_status
        if job is None or job.questions or now < job.ask_at:
            return False
        job.questions.append(now)
        job.ask_at = job.next_question_at(self.stop.deadline.limit, now)
        return True

    def on_job_answer(self, stop_reason: Reason | None, limit: float | None, now: float) -> None:
        assert self.job_status
        # The scheduler's answer serves the leader only if it was asked after the leader's question.
        if self.job_status.questions.pop(0) >= self._question_at:
            self._answered = self._question
            self._question_at = math.inf
        if stop_reason and not self.job_status.stop_reason:
            self._stop_found_at = now
        self.job_status.answered = True
        self.job_status.stop_reason = stop_reason or self.job_status.stop_reason
        self.stop.take_limit(self.job_status, limit)

    def report(self, now: float) -> JobReport:
        deadline = self.stop.deadline
        return JobReport(
            key=self.key,
            name=self.name,
            has_workers=self._has_workers,
            age_s=now - self._joined_at,
            cut_in_s=None if deadline.kill_at == math.inf else deadline.cut_at - now,
            margin_s=deadline.margin_s,
            signals=len(self._signals),
            stop_reason=self._schedulers_reason or self._signals_reason,
            answered=self._answered,
            is_stopped=self._schedulers_reason is not None,
        )
