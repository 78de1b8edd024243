"""What an attempt does about the batch job that it runs in: note how it was submitted, and requeue it."""

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason
from hpcrun.model.errors import HpcrunError, StorageError
from hpcrun.model.state import RunState
from hpcrun.requeue import policy
from hpcrun.requeue.jobs import Jobs, limits
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers.base import (
    Job,
    Origin,
    RequeueForbidden,
    SchedulerError,
    task_of,
)
from hpcrun.store.layout import RunDirectory

Say = Callable[[str], None]


@dataclass
class Arrival:
    """How this attempt came about."""

    job: Job | None
    ticket: Ticket | None = None  # that asked for this job, unless an earlier attempt has used it
    known: bool = False  # the job is the run's own, rather than one that a person has just made
    origin: Origin = field(default_factory=Origin)  # unless the job's id was enough to know it by

    @property
    def automatic(self) -> bool:
        return self.known and not (self.ticket and self.ticket.by_person)


def arrive(run: RunDirectory) -> Arrival:
    scheduler = schedulers.find()
    if (job := scheduler.this_job()) is None:
        return Arrival(None)
    jobs = Jobs(run)
    ticket, origin = jobs.unused, Origin()
    if not (ticket and ticket.covers(job.id)):
        with contextlib.suppress(SchedulerError):
            origin = scheduler.origin(job)
        if not (ticket and origin.tag == ticket.tag):  # the submission may not have given us its id
            ticket = None
    ours = any(earlier.covers(job.id) or earlier.tag == origin.tag for earlier in jobs.tickets)
    return Arrival(job, ticket, ours or job.restarts > 0 or _is_anothers(jobs) or _predates_stop(run, origin), origin)


def _is_anothers(jobs: Jobs) -> bool:
    """Whether hpcrun submitted this job for another run, as when one script holds several."""
    meant = RunDirectory.at(os.environ.get("HPCRUN_JOB_FOR", jobs.run.root))
    if meant != jobs.run and not jobs.attempt and Jobs(meant).unused:  # each new job would begin yet another
        raise HpcrunError(
            f"This job was submitted for {meant}, but its script begins {jobs.run}. "
            "Give the script a --dir that stays the same, and submit a job array with plain sbatch."
        )
    return meant != jobs.run


def _predates_stop(run: RunDirectory, origin: Origin) -> bool:
    with contextlib.suppress(OSError):
        return origin.has_script and (origin.submitted or math.inf) < int(run.stop_marker.stat().st_mtime)
    return False


def settle_in(run: RunDirectory, arrival: Arrival, say: Say) -> None:
    """Call while holding the run."""
    if (job := arrival.job) is None:
        return
    scheduler = schedulers.find()
    for obstacle in scheduler.signal_obstacles(None):
        say(f"Warning: {obstacle}")
    folder = Jobs(run).folder
    submission, task = folder.submission(), task_of(job.id)
    if arrival.origin.has_script and not (arrival.known and submission):
        try:
            submission, script = scheduler.recover_submission(job, arrival.origin)
            folder.save(submission, script)
        except (SchedulerError, StorageError) as error:  # such as a home that nodes cannot write
            say(f"Warning: the job script could not be recorded ({error}), so hpcrun requeue cannot submit it.")
            return
    elif not arrival.known or submission is None:
        return
    elif submission.array_task != task:
        folder.save(replace(submission, array_task=task), None)
    for obstacle in scheduler.signal_obstacles(folder.script(submission).read_bytes()) if submission.script else ():
        say(f"Warning: {obstacle}")


def depart(run: RunDirectory, job: Job, state: RunState, requeue_asked: bool, say: Say) -> None:
    """Call last, with the run saved and released: a requeue brings SIGTERM within milliseconds."""
    jobs, last = Jobs(run), state.attempts[-1]
    assert last.state and state.settings
    if run.stop_marker.exists():
        return
    wants_requeue = requeue_asked and policy.wants_own_requeue(last.state, last.reason)
    if last.reason == Reason.REQUEUED or (wants_requeue and _was_requeued(job)):
        jobs.issue(job=job.id)
    elif wants_requeue:
        tries = policy.count_tries(state.attempts, jobs.tickets)
        if why := policy.reason_to_give_up(tries, limits(state.settings)):
            jobs.give_up(why, state.settings.on_end, say)
        elif ticket := jobs.issue(job=job.id):
            try:
                _requeue(jobs, ticket, job, say)
            except SchedulerError as error:
                say(f"The job could not be requeued: {error}. Try again with: hpcrun requeue {run}")


def _was_requeued(job: Job) -> bool:
    """As by a library of the script, just before it exited."""
    with contextlib.suppress(SchedulerError):
        return schedulers.find().news(job).was_requeued
    return False


def _requeue(jobs: Jobs, ticket: Ticket, job: Job, say: Say) -> None:
    say(f"Requeueing job {job.id}.")
    scheduler = schedulers.find()
    try:
        scheduler.requeue(job)
    except SchedulerError as error:
        submission = jobs.folder.submission()
        if not isinstance(error, RequeueForbidden) or submission is None:
            jobs.folder.amend(replace(ticket, undelivered=error.certain))
            raise
        if scheduler.news(job).stopping is not Reason.CANCELLED:
            jobs.folder.amend(ticket := replace(ticket, job=None))
            say(f"This job may not be requeued, so job {jobs.submit(ticket, submission)} follows it.")
