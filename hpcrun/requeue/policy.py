"""Whether a run gets another job. These rules read no file, and ask no scheduler."""

from collections.abc import Sequence
from enum import Enum
from typing import Literal, NamedTuple

from hpcrun.model.endings import Reason, State
from hpcrun.model.settings import Settings
from hpcrun.model.state import AttemptSummary
from hpcrun.requeue.tickets import Ticket

# A run that is suspended for one of these reasons gets a job only when a person asks for it.
_NEEDS_A_PERSON = (
    Reason.USER,
    Reason.CANCELLED,
    Reason.SKIPPED,
    Reason.NO_PROGRESS,
    Reason.NOT_SUBMITTED,
)


class Fate(Enum):
    """What became of a run's latest job. The values are the words that users read."""

    NONE = "it has never had a job"
    ACTIVE = "its job is pending or running"
    SUBMITTING = "sbatch has not confirmed its job, which is looked for during two minutes"
    BY_COMMAND = "--requeue-with has submitted its next job"
    UNKNOWN = "Slurm cannot be reached"
    UNACCOUNTED = "its job has ended, and sacct fails to say how"
    ENDED = "its job has ended"
    CANCELLED = "its job was cancelled"
    VANISHED = "its job vanished before it started, and may have been cancelled"


class Limits(NamedTuple):
    """--max-stalls and --max-attempts."""

    stalls: int
    attempts: int

    @classmethod
    def of(
        cls, settings: Settings | None, stalls: int | None = None, attempts: int | None = None
    ) -> "Limits":
        """The run's own limits, unless `stalls` or `attempts` overrides them."""
        settings = settings or Settings()
        return cls(stalls or settings.max_stalls, attempts or settings.max_attempts)


class AttemptCounts(NamedTuple):
    """The attempts since a person last started the run."""

    total: int
    stalled: int  # how many of the latest, in a row, made no progress


class Decision(NamedTuple):
    """What `hpcrun requeue` does about one run. `--dry-run` prints both fields."""

    action: Literal["submit", "leave", "give up"]
    why: str


class _Start(NamedTuple):
    """An attempt, or a job that no attempt followed. The first two fields sort them by time."""

    attempt: int
    ticket: int
    by_person: bool
    progressed: bool


def count_attempts(attempts: Sequence[AttemptSummary], tickets: Sequence[Ticket]) -> AttemptCounts:
    """Count the run's attempts toward `--max-attempts` and `--max-stalls`.

    A ticket that no attempt followed stands for a job that failed before hpcrun started in it. It
    counts as an attempt with no progress, or a broken job script would be submitted for ever.
    """
    starts = [
        _Start(attempt.number, 0, by_person=not attempt.automatic, progressed=not attempt.stalled)
        for attempt in attempts
        # A leader that took over with little time says nothing of what a whole job can do.
        if not (attempt.is_late and attempt.stalled and attempt.state == State.SUSPENDED)
    ]
    used = {attempt.ticket for attempt in attempts}
    starts += [
        _Start(ticket.after_attempt, ticket.number, ticket.by_person, progressed=False)
        for ticket in tickets
        if not (ticket.undelivered or ticket.queue_was_full) and ticket.number not in used
    ]
    total = stalled = 0
    for start in sorted(starts):
        if start.by_person:
            total = stalled = 0
        total += 1
        stalled = 0 if start.progressed else stalled + 1
    return AttemptCounts(total, stalled)


def reason_to_give_up(counts: AttemptCounts, limits: Limits) -> str | None:
    if counts.stalled >= limits.stalls:
        return f"{counts.stalled} attempts in a row made no progress (--max-stalls {limits.stalls})"
    if counts.total >= limits.attempts:
        return f"it has had {counts.total} attempts (--max-attempts {limits.attempts})"
    return None


def decide(
    state: str,
    reason: str | None,
    fate: Fate,
    counts: AttemptCounts,
    limits: Limits,
    retry_errors: bool,
    force: bool,
) -> Decision:
    """What `hpcrun requeue` does about a run with this state and reason."""
    # Not even --force submits for a run that may have a job, or that has no job to repeat.
    if state == State.RUNNING:
        return Decision("leave", "it is running")
    if fate in (Fate.ACTIVE, Fate.SUBMITTING, Fate.BY_COMMAND, Fate.UNKNOWN, Fate.NONE):
        return Decision("leave", fate.value)

    described = f"it is {state} ({reason})" if reason else f"it is {state}"
    if force:
        return Decision("submit", f"{described}, and --force was given")
    was_interrupted = state in (State.SUSPENDED, State.CRASHED)
    has_errors_to_retry = retry_errors and state == State.ERRORED
    if not (was_interrupted or has_errors_to_retry):
        return Decision("leave", described)
    if fate is not Fate.ENDED:
        return Decision("leave", fate.value)
    if reason in _NEEDS_A_PERSON:
        return Decision("leave", described)
    if why := reason_to_give_up(counts, limits):
        return Decision("give up", why)
    return Decision("submit", described)


def ending_calls_for_requeue(state: str, reason: str | None) -> bool:
    """Whether an attempt that has ended like this asks for the next job itself.

    It does not after a signal that the scheduler did not send, which means that somebody wants it
    to stop. Nor does it when its job has been requeued already.
    """
    if state == State.SUSPENDED:
        return reason in (Reason.WALLTIME, Reason.PREEMPTED)
    return state == State.CRASHED
