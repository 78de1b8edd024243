"""A run's state and reason, from its claim, its journal and its jobs. Takes no lock."""

from typing import NamedTuple

from hpcrun.model.endings import Reason, State
from hpcrun.model.records import stamp
from hpcrun.model.state import AttemptSummary, RunState
from hpcrun.requeue.jobs import Jobs
from hpcrun.requeue.policy import Fate
from hpcrun.schedulers.base import JobState, Queue
from hpcrun.store import claim, summary
from hpcrun.store.journal import JournalReader


class Condition(NamedTuple):
    folded: RunState
    journal: JournalReader
    state: str
    reason: str | None = None
    detail: str = ""


def condition(jobs: Jobs, queue: Queue) -> Condition:
    run = jobs.run
    # In this order: an owner that ends between the two must not look like one that crashed.
    owner = claim.owner(run)
    alive = owner is not None and claim.looks_alive(run, owner, queue.is_running)
    folded, journal = summary.load(run)
    last = folded.attempts[-1] if folded.attempts else AttemptSummary()
    alive = alive or (last.state is None and claim.owner(run) not in (None, owner))
    if not alive:
        folded.abandon()
    for attempt in folded.attempts:
        if attempt.state is None:  # long evaluations may have run for hours after its last record
            attempt.seconds = max(attempt.seconds, stamp(claim.last_beat(run, attempt.number) - attempt.epoch))
    if alive:
        return Condition(folded, journal, State.RUNNING)
    return Condition(folded, journal, *_at_rest(folded, last, jobs, queue))


def _at_rest(folded: RunState, last: AttemptSummary, jobs: Jobs, queue: Queue) -> tuple[str, str | None, str]:
    run = jobs.run
    resumable = last.state in (None, State.SUSPENDED, State.CRASHED)
    if run.stop_marker.exists() and resumable:
        return State.SUSPENDED, Reason.USER, ""
    if jobs.verdict and (resumable or jobs.verdict.reason == Reason.NO_PROGRESS):
        return State.SUSPENDED, jobs.verdict.reason, jobs.verdict.detail
    if jobs.unused and jobs.unused.refused and resumable:
        return State.SUSPENDED, Reason.NOT_SUBMITTED, f"Its job was refused: {jobs.unused.refused}"
    if jobs.unused or (resumable and last.job):
        fate = jobs.fate(folded, queue)
        # A job that is still ending, after its attempt has, is not waiting for the run.
        waiting = fate is Fate.ACTIVE and (
            jobs.unused or any(j.state is JobState.WAITING for j in jobs.active(folded, queue))
        )
        if waiting or (jobs.unused and fate in (Fate.SUBMITTING, Fate.BY_COMMAND, Fate.UNKNOWN)):
            return State.QUEUED, None, "" if waiting else f"As far as is known: {fate.value}."
        if resumable and fate in (Fate.CANCELLED, Fate.VANISHED):
            return State.SUSPENDED, Reason.CANCELLED, f"It is left alone: {fate.value}."
        if resumable and jobs.unused:
            return State.CRASHED, None, "Its job ended before hpcrun began. See the job's output."
    if claim.storage_failed(run):
        return State.FAILED, Reason.STORAGE, ""
    if last.state is None:
        return State.CRASHED, None, "The last attempt was killed." if folded.attempts else ""
    return last.state, last.reason, last.detail
