"""What an attempt does about the batch job that it runs in: note how it was submitted, and requeue it."""

import contextlib
import math
import os
from dataclasses import dataclass, field, replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason
from hpcrun.model.errors import RunHeld, StorageError
from hpcrun.model.state import RunState
from hpcrun.model.text import Say
from hpcrun.requeue import by_command, new_directory, policy
from hpcrun.requeue.folder import BatchFolder
from hpcrun.requeue.jobs import Jobs, limits, submit_anew
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers import others
from hpcrun.schedulers.base import (
    Job,
    Origin,
    RequeueForbidden,
    SchedulerError,
    Submission,
    task_of,
)
from hpcrun.store import summary
from hpcrun.store.layout import RunDirectory

_UNRECORDED = "hpcrun requeue will not be able to submit this job again, because {}."


@dataclass
class Arrival:
    """How this attempt came about."""

    job: Job | None
    ticket: Ticket | None = None  # that asked for this job, unless an earlier attempt has used it
    known: bool = False  # the job is the run's own, rather than one that a person has just made
    origin: Origin = field(default_factory=Origin)  # unless the job's id was enough to know it by
    unreachable: str = ""  # why the scheduler could not tell its origin

    @property
    def automatic(self) -> bool:
        return self.known and not (self.ticket and self.ticket.by_person)


def arrive(run: RunDirectory, requeue_with: str | None) -> Arrival:
    """`requeue_with` is as this very command line has it. A person who resumes by hand leaves it out."""
    scheduler = schedulers.find()
    job = scheduler.this_job()
    meant_for = RunDirectory.at(path) if (path := os.environ.get("HPCRUN_JOB_FOR")) else None
    if not (job or requeue_with or meant_for or others.job_number()):
        return Arrival(None)
    jobs = Jobs(run)
    ticket, origin, unreachable = jobs.unused, Origin(), ""
    if job and not (ticket and ticket.covers(job.id)):
        try:
            origin = scheduler.origin(job)
        except SchedulerError as error:
            unreachable = str(error)
    if not jobs.attempt:
        new_directory.refuse_if_meant_for_another(run, job, origin.cwd, requeue_with)
    if jobs.tickets and jobs.tickets[-1].command and (not job or requeue_with or meant_for == run):
        if by_command.is_overtaken(jobs):
            raise RunHeld(f"{run} has a later job than this one, so this one ends.")
        if awaited := by_command.awaited(jobs, summary.load(run).state):
            return Arrival(job, awaited, True, origin)
    if not job:
        return Arrival(None)
    # The submission may not have given us its id.
    if ticket and not (ticket.covers(job.id) or origin.tag == ticket.tag):
        ticket = None
    ours = any(earlier.covers(job.id) or earlier.tag == origin.tag for earlier in jobs.tickets)
    is_anothers = meant_for not in (None, run)  # as when one script holds several runs
    known = ours or job.restarts > 0 or is_anothers or _predates_stop(run, origin)
    return Arrival(job, ticket, known, origin, unreachable)


def _predates_stop(run: RunDirectory, origin: Origin) -> bool:
    with contextlib.suppress(OSError):
        return origin.has_script and (origin.submitted or math.inf) < int(run.stop_marker.stat().st_mtime)
    return False


def settle_in(run: RunDirectory, arrival: Arrival, say: Say) -> float | None:
    """Call while holding the run. Returns how long before its end the job is warned, if that is known."""
    if (job := arrival.job) is None:
        return None
    scheduler, folder = schedulers.find(), Jobs(run).folder
    obstacles, lead_s = list(scheduler.signal_obstacles(None)), None
    submission = _record(folder, job, arrival, lambda text: say(f"Warning: {text} {submit_anew(run)}"))
    if submission:
        script = folder.script(submission).read_bytes() if submission.script else b""
        obstacles += scheduler.signal_obstacles(script)
        lead_s = scheduler.warning_lead_s(submission, script)
    for obstacle in obstacles:
        say(f"Warning: {obstacle}")
    return lead_s


def _record(folder: BatchFolder, job: Job, arrival: Arrival, warn: Say) -> Submission | None:
    """Returns how this job was submitted."""
    submission = folder.submission() if arrival.known else None
    if submission and submission.array_task != task_of(job.id):
        folder.save(replace(submission, array_task=task_of(job.id)), None)
    elif not submission and arrival.unreachable:
        warn(_UNRECORDED.format(f"Slurm cannot be asked from inside it ({arrival.unreachable})"))
    elif not submission and arrival.origin.has_script:
        try:
            submission, script = schedulers.find().recover_submission(job, arrival.origin)
            folder.save(submission, script)
        except (SchedulerError, StorageError) as error:  # such as a home that nodes cannot write
            warn(_UNRECORDED.format(f"it could not be recorded ({error})"))
            return None
        if submission.lost:
            warn(_UNRECORDED.format(submission.lost))
        for doubt in submission.doubts:
            warn(f"a job that hpcrun requeue submits may differ from this one: {doubt}.")
    return submission


def depart(run: RunDirectory, job: Job | None, state: RunState, requeue_asked: bool, cwd: str, say: Say) -> None:
    """Call last, with the run saved and released: a requeue brings SIGTERM within milliseconds."""
    last, settings = state.attempts[-1], state.settings
    assert last.state and settings
    if not (job or settings.requeue_with) or run.stop_marker.exists():
        return
    jobs = Jobs(run)
    wants_requeue = (requeue_asked or settings.requeue_with) and policy.wants_own_requeue(last.state, last.reason)
    if job and (last.reason == Reason.REQUEUED or (wants_requeue and _was_requeued(job))):
        jobs.issue(job=job.id)
    elif not wants_requeue:
        return
    elif why := policy.reason_to_give_up(policy.count_tries(state.attempts, jobs.tickets), limits(settings)):
        jobs.give_up(why, settings.on_end, say)
    elif settings.requeue_with and by_command.awaited(jobs, state):
        say("The job that --requeue-with submitted earlier has yet to start, so no other is submitted.")
    elif settings.requeue_with:
        by_command.submit(jobs, settings.requeue_with, job.id if job else others.job_number(), cwd, say)
    elif job and (ticket := jobs.issue(job=job.id)):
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
        if not isinstance(error, RequeueForbidden) or submission is None or submission.lost:
            jobs.folder.amend(replace(ticket, undelivered=error.certain))
            raise
        if scheduler.news(job).stopping is not Reason.CANCELLED:
            jobs.folder.amend(ticket := replace(ticket, job=None))
            say(f"This job may not be requeued, so job {jobs.submit(ticket, submission, say)} follows it.")
