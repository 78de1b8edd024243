"""Did a stop signal cause this outcome? Every such question is decided here, by `RULES`.

A scheduler that stops a job signals its processes one by one, and may reach a program, a worker
or the script before it reaches the supervisor. A program that is signalled may exit with any code,
and the function above it may turn that into an error or a penalty. Recording that as the
evaluation's outcome would be wrong for ever.

So a worker sends its `Evidence` with each outcome, and an outcome that a signal could explain is
held until it is known whether one came. In a Slurm job that takes the scheduler's word too: a
preemption signals the job's steps a whole grace time before it signals the supervisor.
"""

import math
from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from hpcrun.ipc.messages import Paused, Raised, Returned
from hpcrun.supervisor.core.phases import InFlight

# The signals of one stop are taken to arrive within this time of each other.
HOLD_S = 0.5
# However many outcomes wait for the scheduler's word, it is asked no more often than this.
_LEAST_BETWEEN_QUESTIONS_S = 2.0


class Suspect(Enum):
    """A kind of end that a stop signal could explain."""

    # A try returned after it had run child processes.
    RESULT = auto()
    # A try raised an error that a signal can bring about, or its worker died.
    ERROR = auto()
    # A signal is known to have reached a try's worker, although nobody had asked the try to stop.
    SIGNALLED_TRY = auto()
    # The script crashed, or left through its own signal handler while nothing was stopping.
    SUDDEN_SCRIPT_EXIT = auto()
    # The script failed, or left through its own signal handler during a stop. Neither is worth a
    # wait: a true failure will come again, and the stop has a reason already.
    ORDINARY_SCRIPT_EXIT = auto()


class Finding(Enum):
    """Something that the supervisor can know of the signals around an end."""

    # The supervisor has had a stop signal, at any time.
    SIGNALLED = auto()
    # The supervisor has had a stop signal, and heard of the end before it or shortly after it.
    SIGNALLED_NEAR_END = auto()
    # The scheduler has said that it is stopping the job, and the try began before its signal.
    JOB_SIGNALLED = auto()
    # `HOLD_S` has passed since the end.
    HOLD_OVER = auto()
    # `HOLD_S` has passed, and the scheduler, if any, has been asked since the end.
    CLEARED = auto()
    ALWAYS = auto()


class Cause(Enum):
    OWN = auto()  # no signal is behind the outcome, so it stands
    STOP_SIGNAL = auto()  # the attempt is being stopped, so the outcome counts for nothing
    STRAY_SIGNAL = auto()  # a signal reached this worker alone, so the try is made again


# For each suspect, the first finding that holds gives the cause. While none holds, it is unknown.
RULES: dict[Suspect, dict[Finding, Cause]] = {
    # A program that returns long after the signal was not reached by it.
    Suspect.RESULT: {
        Finding.JOB_SIGNALLED: Cause.STOP_SIGNAL,
        Finding.SIGNALLED_NEAR_END: Cause.STOP_SIGNAL,
        Finding.CLEARED: Cause.OWN,
    },
    # An error that a signal has caused may take any time to show.
    Suspect.ERROR: {
        Finding.JOB_SIGNALLED: Cause.STOP_SIGNAL,
        Finding.SIGNALLED: Cause.STOP_SIGNAL,
        Finding.CLEARED: Cause.OWN,
    },
    # The try is made again in any case. It is held because, if the job is being stopped, a try
    # that began now would only be cut.
    Suspect.SIGNALLED_TRY: {
        Finding.SIGNALLED: Cause.STOP_SIGNAL,
        Finding.HOLD_OVER: Cause.STRAY_SIGNAL,
    },
    Suspect.SUDDEN_SCRIPT_EXIT: {
        Finding.SIGNALLED: Cause.STOP_SIGNAL,
        Finding.HOLD_OVER: Cause.OWN,
    },
    Suspect.ORDINARY_SCRIPT_EXIT: {
        Finding.SIGNALLED: Cause.STOP_SIGNAL,
        Finding.ALWAYS: Cause.OWN,
    },
}


class Case(NamedTuple):
    """One end whose cause is in question."""

    suspect: Suspect
    started_at: float
    ended_at: float


def suspect_in(outcome: Returned | Raised | Paused) -> Suspect | None:
    """How a signal could explain a try's outcome. None means that it stands as it is."""
    if outcome.evidence is None:
        return None
    if isinstance(outcome, Paused):
        return Suspect.SIGNALLED_TRY
    if isinstance(outcome, Raised):
        return Suspect.ERROR
    if outcome.stopped:  # a stop rule has ended the try, whatever became of its children
        return None
    return Suspect.RESULT


class SignalAttribution:
    """Holds the outcomes that a stop signal could explain, and finds the cause of each.

    held: the evaluations whose outcomes wait, in the order that their tries ended.
    signal_reaches_until: a try whose end is heard of by then may have been ended by the latest
        signal to the supervisor.
    no_job_signal_before: the scheduler has said that it had signalled nothing by then. It is
        infinite where there is no scheduler that would say so.
    job_signalled_by: the scheduler has said that it had signalled the job's programs by then.
    """

    def __init__(self, scheduler_explains_signals: bool) -> None:
        self.held: deque[InFlight] = deque()
        self.signal_reaches_until = -math.inf
        self.no_job_signal_before = -math.inf if scheduler_explains_signals else math.inf
        self.job_signalled_by = -math.inf
        self._cases: dict[int, Case] = {}  # the case of each held evaluation, by id
        self._signalled_at: float | None = None  # when the supervisor had its latest signal
        self._job_is_stopping = False

    def on_signal(self, now: float) -> None:
        """The supervisor has had a stop signal."""
        self._signalled_at = now
        self.signal_reaches_until = now + HOLD_S

    def on_stall(self, since: float, now: float) -> None:
        """The supervisor could not run for a while, so it hears late of what ended meanwhile."""
        if since < self.signal_reaches_until:
            self.signal_reaches_until += now - since

    def on_job_answer(self, asked_at: float, job_is_stopping: bool, now: float) -> None:
        """Take in the scheduler's answer to whether it is stopping the job.

        A scheduler that could not be reached counts as saying no, since outcomes cannot wait for
        ever.
        """
        if self.no_job_signal_before < math.inf:
            self.no_job_signal_before = asked_at
        if not job_is_stopping:
            return
        # The first such answer tells of a signal to the job's programs. A later one tells of
        # another only if the supervisor has had one too.
        if not self._job_is_stopping:
            self.job_signalled_by = max(self.job_signalled_by, now)
        elif self._signalled_at is not None:
            self.job_signalled_by = max(self.job_signalled_by, self._signalled_at)
        self._job_is_stopping = True

    def on_job_gone(self) -> None:
        """A job that had joined will say no more, so a signal may be behind whatever ends there."""
        self._signalled_at = self.signal_reaches_until = self.job_signalled_by = math.inf

    def wants_job_answer(self, now: float) -> bool:
        """Whether the scheduler should be asked now, for the sake of a held outcome."""
        if not self.held or self.held[-1].ended_at <= self.no_job_signal_before:
            return False
        return now >= self.no_job_signal_before + _LEAST_BETWEEN_QUESTIONS_S

    def hold(self, evaluation: InFlight, case: Case) -> None:
        self.held.append(evaluation)
        self._cases[evaluation.id] = case

    def release(self, evaluation: InFlight) -> None:
        self.held.remove(evaluation)
        del self._cases[evaluation.id]

    def first_decided(self, now: float) -> tuple[InFlight, Cause] | None:
        """The evaluation that has been held longest, if the cause of its outcome is known."""
        if not self.held:
            return None
        evaluation = self.held[0]
        cause = self.cause(self._cases[evaluation.id], now)
        if cause is None:
            return None
        return evaluation, cause

    def cause(self, case: Case, now: float) -> Cause | None:
        """The cause of one end, by `RULES`. None means that it is too early to tell."""
        for finding, cause in RULES[case.suspect].items():
            if self._holds(finding, case, now):
                return cause
        return None

    def _holds(self, finding: Finding, case: Case, now: float) -> bool:
        match finding:
            case Finding.SIGNALLED:
                return self._signalled_at is not None
            case Finding.SIGNALLED_NEAR_END:
                return case.ended_at < self.signal_reaches_until
            case Finding.JOB_SIGNALLED:
                return case.started_at <= self.job_signalled_by
            case Finding.HOLD_OVER:
                return now > case.ended_at + HOLD_S
            case Finding.CLEARED:
                return now > case.ended_at + HOLD_S and case.ended_at <= self.no_job_signal_before
            case Finding.ALWAYS:
                return True
