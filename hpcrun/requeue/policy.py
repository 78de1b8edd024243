"""Whether a run gets another job: never two at once, never for ever, never after a person said no."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from hpcrun.model.endings import Reason, State
from hpcrun.model.state import AttemptSummary
from hpcrun.requeue.tickets import Ticket

_NEEDS_A_PERSON = (Reason.USER, Reason.CANCELLED, Reason.SKIPPED, Reason.NO_PROGRESS, Reason.NOT_SUBMITTED)


class Fate(Enum):
    """What became of a run's latest job."""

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
    stalls: int
    attempts: int


class Tries(NamedTuple):
    """Since a person last started the run: all of them, and the latest in a row that made no progress."""

    total: int
    stalled: int


class Decision(NamedTuple):
    action: str  # submit, leave or give up
    why: str


def count_tries(attempts: Sequence[AttemptSummary], tickets: Sequence[Ticket]) -> Tries:
    """A ticket that no attempt followed is a job that failed before hpcrun started."""
    tickets = [ticket for ticket in tickets if not ticket.undelivered]
    used = {attempt.ticket for attempt in attempts}
    events = [((a.number, 0), not a.automatic, a.progressed) for a in attempts]
    events += [((t.after_attempt, t.number), t.by_person, False) for t in tickets if t.number not in used]
    total = stalled = 0
    for _, by_person, progressed in sorted(events):
        total, stalled = (0, 0) if by_person else (total, stalled)
        total, stalled = total + 1, 0 if progressed else stalled + 1
    return Tries(total, stalled)


def reason_to_give_up(tries: Tries, limits: Limits) -> str | None:
    if tries.stalled >= limits.stalls:
        return f"{tries.stalled} attempts in a row made no progress (--max-stalls {limits.stalls})"
    if tries.total >= limits.attempts:
        return f"it has had {tries.total} attempts (--max-attempts {limits.attempts})"
    return None


def decide(
    state: str, reason: str | None, fate: Fate, tries: Tries, limits: Limits, retry_errors: bool, force: bool
) -> Decision:
    if state == State.RUNNING:
        return Decision("leave", "it is running")
    if fate in (Fate.ACTIVE, Fate.SUBMITTING, Fate.BY_COMMAND, Fate.UNKNOWN, Fate.NONE):
        return Decision("leave", fate.value)
    standing = f"it is {state}" + (f" ({reason})" if reason else "")
    if force:
        return Decision("submit", f"{standing}, and --force was given")
    if not (state in (State.SUSPENDED, State.CRASHED) or (retry_errors and state == State.ERRORED)):
        return Decision("leave", standing)
    if reason in _NEEDS_A_PERSON or fate is not Fate.ENDED:
        return Decision("leave", standing if fate is Fate.ENDED else fate.value)
    if why := reason_to_give_up(tries, limits):
        return Decision("give up", why)
    return Decision("submit", standing)


def wants_own_requeue(state: str, reason: str | None) -> bool:
    """A bare signal is somebody's wish, and a job that was requeued needs nothing more."""
    return state == State.CRASHED or (state == State.SUSPENDED and reason in (Reason.WALLTIME, Reason.PREEMPTED))
