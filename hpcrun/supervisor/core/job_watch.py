"""When an attempt asks its scheduler, and what the answers make of the job's signals."""

import math
from signal import SIGALRM, Signals

from hpcrun.model.endings import Reason
from hpcrun.model.units import format_duration
from hpcrun.supervisor.core.attribution import SignalAttribution
from hpcrun.supervisor.core.events import JobAnswered
from hpcrun.supervisor.core.instructions import AskScheduler, Instruct, Say
from hpcrun.supervisor.core.stop_state import JobStatus, StopState
from hpcrun.supervisor.core.terms import AttemptTerms
from hpcrun.system.signals import WARNINGS

# Work waits at most this long for the scheduler to say when the job ends.
_FIRST_ANSWER_S = 3.0


class JobWatch:
    """Keeps the attempt's deadline in step with its batch job. Outside a job it asks nothing."""

    def __init__(
        self,
        terms: AttemptTerms,
        stop: StopState,
        attribution: SignalAttribution,
        instruct: Instruct,
    ) -> None:
        self._terms = terms
        self._stop = stop
        self._attribution = attribution
        self._instruct = instruct
        self.job: JobStatus | None = None
        if terms.in_job:
            sets_limit = terms.options.walltime_s is None
            self.job = JobStatus(sets_limit, warning_lead_s=terms.warning_lead_s)
        stop.take_limit(self.job, terms.planned_limit)

    def knows_limit(self, now: float) -> bool:
        """Whether work may start: the job's end is known, is not needed, or is too slow to come."""
        job = self.job
        return not job or job.answered or not job.sets_limit or now > _FIRST_ANSWER_S

    def ask_if_due(self, now: float) -> None:
        job = self.job
        if job is None or job.questions:
            return
        if now >= job.ask_at or self._attribution.wants_job_answer(now):
            self._ask(job, now)

    def ask_about_signal(self, now: float) -> None:
        if self.job and self._terms.signals_are_explained:
            self._ask(self.job, now)

    def on_answer(self, answer: JobAnswered, now: float) -> None:
        job = self.job
        if job is None:
            return
        # Answers can overtake each other, and each is at least as new as the oldest question.
        self._attribution.on_job_answer(job.questions.pop(0), answer.stop_reason is not None, now)
        job.answered = True
        job.stop_reason = answer.stop_reason or job.stop_reason
        limit_was_unknown = self._stop.deadline.limit == math.inf
        self._stop.take_limit(job, answer.limit)
        if limit_was_unknown:
            self._reconsider_last_signal()
        job.ask_at = job.next_question_at(self._stop.deadline.limit, now)

    def pass_over_early_warning(self, number: Signals, now: float) -> bool:
        """Ignore a warning signal that has come far too early to drain for. True if it did."""
        job = self.job
        limit = self._stop.deadline.limit
        if not (job and number in WARNINGS and job.is_early_warning(limit, now)):
            return False
        job.warning_lead_s = None
        self._ask(job, now)  # a site may send the same signal at a preemption
        text = f"{number.name} came with {format_duration(limit - now)} left"
        self._instruct(Say(f"{text}, which is most of the job's time, so work goes on."))
        return True

    def says_time_is_up(self, number: Signals) -> bool:
        """Whether this signal means that the job is at its time limit."""
        if number == SIGALRM:  # it is caught only where the scheduler sends it at the limit
            return True
        if number not in WARNINGS:
            return False
        if self.job and self._stop.deadline.limit < math.inf:
            return True
        # A user who gives --requeue-with has a job with a limit, even if its scheduler shows none.
        return bool(self._terms.settings.requeue_with) and not self._terms.signals_are_explained

    def _reconsider_last_signal(self) -> None:
        """Put the stop down to the time limit, if a warning came before that limit was known."""
        stop = self._stop
        if stop.reason is Reason.SIGNAL and stop.signal and self.says_time_is_up(stop.signal):
            stop.reason = Reason.WALLTIME

    def _ask(self, job: JobStatus, now: float) -> None:
        job.questions.append(now)
        self._instruct(AskScheduler())
