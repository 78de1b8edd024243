"""A run's state and reason at this moment, from its claim, its journal and its jobs.

`status` shows them, and `requeue` decides by them. Finding them out takes no lock.
"""

from typing import NamedTuple

from hpcrun.model.endings import Reason, State
from hpcrun.model.records import stamp
from hpcrun.model.state import AttemptSummary, RunState
from hpcrun.requeue.jobs import Jobs
from hpcrun.requeue.policy import Fate
from hpcrun.schedulers.base import Queue
from hpcrun.store import claim, summary
from hpcrun.store.journal import JournalReader


class Condition(NamedTuple):
    """A run's journal, and how the run stands now, which the journal alone cannot tell."""

    folded: RunState
    journal: JournalReader
    state: str
    reason: str | None = None
    detail: str = ""


class _Explanation(NamedTuple):
    state: str
    reason: str | None = None
    detail: str = ""


def read_condition(jobs: Jobs, queue: Queue) -> Condition:
    run = jobs.run
    # The claim is read before the journal. The other way round, an attempt that ended between the
    # two would have no end on record and no owner, and so seem to have crashed.
    owner = claim.owner(run)
    alive = owner is not None and claim.looks_alive(run, owner, queue.is_running)
    folded, journal = summary.load(run)
    last = folded.attempts[-1] if folded.attempts else AttemptSummary()
    if not alive and last.state is None:
        # The attempt that has no end on record may have begun after the claim was read.
        alive = claim.owner(run) not in (None, owner)
    if not alive:
        folded.abandon()
    for attempt in folded.attempts:
        # An attempt with no end on record counts until its last heartbeat, since long evaluations
        # may have run for hours after its last record.
        if attempt.state is None:
            until_last_beat_s = stamp(claim.last_beat(run, attempt.number) - attempt.epoch)
            attempt.seconds = max(attempt.seconds, until_last_beat_s)
    if alive:
        return Condition(folded, journal, State.RUNNING)
    return Condition(folded, journal, *_explain_not_running(folded, last, jobs, queue))


def _explain_not_running(
    folded: RunState, last: AttemptSummary, jobs: Jobs, queue: Queue
) -> _Explanation:
    """How a run with no live attempt stands. What happened after its last attempt comes first."""
    run = jobs.run
    was_interrupted = last.was_interrupted
    if run.stop_marker.exists() and was_interrupted:
        return _Explanation(State.SUSPENDED, Reason.USER)
    left_alone = jobs.left_alone
    if left_alone and (was_interrupted or left_alone.reason == Reason.NO_PROGRESS):
        return _Explanation(State.SUSPENDED, left_alone.reason, left_alone.detail)
    ticket = jobs.open_ticket
    if ticket and ticket.refused and was_interrupted:
        detail = f"Its job was refused: {ticket.refused}"
        return _Explanation(State.SUSPENDED, Reason.NOT_SUBMITTED, detail)
    if ticket or (was_interrupted and last.job):
        explanation = _explain_by_job(folded, jobs, queue, was_interrupted)
        if explanation:
            return explanation
    if claim.storage_failed(run):
        return _Explanation(State.FAILED, Reason.STORAGE)
    if last.state is None:
        detail = "The last attempt was killed." if folded.attempts else ""
        return _Explanation(State.CRASHED, detail=detail)
    return _Explanation(last.state, last.reason, last.detail)


def _explain_by_job(
    folded: RunState, jobs: Jobs, queue: Queue, was_interrupted: bool
) -> _Explanation | None:
    """What the fate of the run's latest job adds to its journal, if anything."""
    ticket = jobs.open_ticket
    fate = jobs.fate(folded, queue)
    # An active job may also be the last attempt's, which is still ending and will not run it again.
    if fate is Fate.ACTIVE and (ticket or jobs.waiting(folded, queue)):
        return _Explanation(State.QUEUED)
    if ticket and fate in (Fate.SUBMITTING, Fate.BY_COMMAND, Fate.UNKNOWN):
        return _Explanation(State.QUEUED, detail=f"As far as is known: {fate.value}.")
    if was_interrupted and fate in (Fate.CANCELLED, Fate.VANISHED):
        return _Explanation(State.SUSPENDED, Reason.CANCELLED, f"It is left alone: {fate.value}.")
    if was_interrupted and ticket:
        detail = "Its job ended before hpcrun began. See the job's output."
        return _Explanation(State.CRASHED, detail=detail)
    return None
