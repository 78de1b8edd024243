"""What an attempt does about the batch job that it runs in. It calls these, in this order:

1. `identify_job`, before it touches the run;
2. `refuse_if_run_is_gone`, once a mirror has been fetched;
3. `record_submission`, while it holds the run;
4. `requeue_if_needed`, when the run is saved and released. With `--join`, `many_jobs` does that.
"""

import contextlib
import os
from dataclasses import dataclass, field, replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import HpcrunError, RunHeld, StorageError
from hpcrun.model.settings import Settings
from hpcrun.model.state import RunState
from hpcrun.model.text import Say
from hpcrun.requeue import by_command, location_notes, new_directory, policy
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.jobs import Jobs, advice_to_submit
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers import others
from hpcrun.schedulers.base import (
    JOB_FOR_VARIABLE,
    JOB_TAG_VARIABLE,
    Job,
    Origin,
    RequeueForbidden,
    SchedulerError,
    Submission,
    task_of,
)
from hpcrun.store import summary
from hpcrun.store.layout import RunDirectory

_CANNOT_REPEAT = "hpcrun requeue will not be able to submit this job again, because {}."


@dataclass
class JobContext:
    """The job that an attempt runs in, and who asked for that job."""

    # None outside a job, and in a job of a queue that hpcrun does not manage.
    job: Job | None
    # The ticket that asked for this job, unless an earlier attempt has used it.
    ticket: Ticket | None = None
    # True if hpcrun submitted the job, the scheduler restarted it, or it was submitted before
    # `hpcrun stop`. Such a job is no new request by a person, so it resumes the run without
    # --resume, and does not undo `hpcrun stop`.
    is_expected: bool = False
    # What the scheduler says of the job. It is not asked if the open ticket names the job.
    origin: Origin = field(default_factory=Origin)
    # Why the scheduler could not be asked for the `origin`.
    origin_error: str = ""
    # With `--join`, the job has worked for an earlier leader.
    takes_over: bool = False
    # The job takes over as the leader with less than half of its time left.
    is_late: bool = False

    @property
    def automatic(self) -> bool:
        """Whether the attempt began with no person asking for it."""
        asked_by_person = self.ticket is not None and self.ticket.by_person
        return self.takes_over or (self.is_expected and not asked_by_person)


def identify_job(run: RunDirectory, requeue_with: str | None) -> JobContext:
    """Find out which job this is, and refuse one that must not go on with the run.

    `requeue_with` comes from this command line, not from the run's settings: a person who resumes
    by hand leaves it out, and is then not taken for the job that it submitted.
    """
    scheduler = schedulers.find_queue_manager()
    job = scheduler.this_job()
    named_path = os.environ.get(JOB_FOR_VARIABLE)
    meant_for = RunDirectory.at(named_path) if named_path else None
    if not (job or requeue_with or meant_for or others.job_number()):
        return JobContext(None)

    jobs = Jobs(run)
    ticket = jobs.open_ticket
    origin = Origin()
    origin_error = ""
    if job and not (ticket and ticket.is_for(job.id)):
        try:
            origin = scheduler.origin(job)
        except SchedulerError as error:
            origin_error = str(error)
    if not jobs.last_attempt:
        new_directory.refuse_if_meant_for_another(run, job, origin.cwd, requeue_with)

    last_submitted_by_command = jobs.tickets and jobs.tickets[-1].command
    if last_submitted_by_command and (not job or requeue_with or meant_for == run):
        if by_command.is_overtaken(jobs):
            raise RunHeld(f"{run} has a later job than this one, so this one ends.")
        if awaited := by_command.awaited_ticket(jobs, summary.load(run).state):
            return JobContext(job, awaited, is_expected=True, origin=origin)
    if not job:
        return JobContext(None)

    if ticket and not _asked_for(ticket, job, origin):
        ticket = None
    is_expected = (
        any(_asked_for(earlier, job, origin) for earlier in jobs.tickets)
        or job.restarts > 0
        or meant_for not in (None, run)  # submitted for another run of the same job script
        or _was_submitted_before_stop(run, origin)
    )
    return JobContext(job, ticket, is_expected, origin, origin_error)


def _asked_for(ticket: Ticket, job: Job, origin: Origin) -> bool:
    """Whether this is the job that the ticket asked for.

    The tag is compared too, since the submission may have failed to give the job's id.
    """
    return ticket.is_for(job.id) or ticket.tag == origin.tag


def _was_submitted_before_stop(run: RunDirectory, origin: Origin) -> bool:
    """Whether the job's script was submitted before `hpcrun stop` marked the run as stopped."""
    if not (origin.has_script and origin.submitted):
        return False
    try:
        stopped_at = int(run.stop_marker.stat().st_mtime)
    except OSError:
        return False
    return origin.submitted < stopped_at


def refuse_if_run_is_gone(
    run: RunDirectory, context: JobContext, requeue_with: str | None, say: Say
) -> None:
    """Refuse to begin a run anew in a job that was to go on with it. See `location_notes`."""
    if _has_journal(run):
        return
    job = context.job
    restarts = job.restarts if job else 0
    addresses = _addresses_as_successor(context, requeue_with)
    if job and restarts:
        addresses.append(location_notes.address_of_restart(job.id))
    notes = location_notes.find(addresses)
    for note in notes:
        # The job script may hold several runs, and fetch the note's run from its mirror later.
        may_be_fetched_later = note.has_mirror and note.run != run
        is_from_an_earlier_start = note.restarts < restarts
        if is_from_an_earlier_start and not may_be_fetched_later and not _has_journal(note.run):
            raise HpcrunError(
                f"This job was to go on with the run that was left in {note.run} on {note.host}, "
                "and it is not there. Each job would begin it anew, so this one ends. "
                "Put --dir where it outlasts the job and every node sees it, "
                "or add --remote with such a place. Then submit the job again."
            )
    is_meant_for_it = os.environ.get(JOB_FOR_VARIABLE) == str(run.root)
    was_submitted_by_command = is_meant_for_it and JOB_TAG_VARIABLE in os.environ
    if not notes and (restarts or was_submitted_by_command):
        say(
            f"Warning: this job has been requeued, and {run} holds no run, so a new one begins. "
            "If one had begun there, put --dir where it outlasts the job, or add --remote."
        )


def _has_journal(run: RunDirectory) -> bool:
    return bool(run.numbers("journal", ".log"))


def _addresses_as_successor(context: JobContext, requeue_with: str | None) -> list[str]:
    """Where an earlier job, or `hpcrun requeue`, may have left this job a location note."""
    tags = [os.environ.get(JOB_TAG_VARIABLE), context.origin.tag]
    if context.ticket:
        tags.append(context.ticket.tag)
    addresses = [tag for tag in tags if tag]
    number = others.job_number() or (context.job and context.job.id)
    if requeue_with and number:
        addresses.append(location_notes.address_of_submitted(requeue_with, number))
    return addresses


def record_submission(
    run: RunDirectory, context: JobContext, settings: Settings, say: Say, may_save: bool = True
) -> float | None:
    """Record how the job was submitted, so that it can be repeated, and warn of faults in it.

    Returns how long before its end the job gets a warning signal, if that is known. Without
    `may_save` the submission is only checked, since a run keeps one even if it has many jobs.
    """
    location_notes.delete(_addresses_as_successor(context, settings.requeue_with), run)
    job = context.job
    if job is None:
        return None
    # The note for a restart is written at the start, since the scheduler may requeue the job at
    # any time without warning.
    address = location_notes.address_of_restart(job.id)
    location_notes.write(address, run, bool(settings.remote), job.restarts)

    def warn(text: str) -> None:
        say(f"Warning: {text} {advice_to_submit(run)}")

    scheduler = schedulers.find_queue_manager()
    job_files = JobFiles(run)
    obstacles = list(scheduler.signal_obstacles(None))
    lead_s = None
    if may_save and not job_files.is_replaced(job.id):
        submission = _find_or_recover_submission(job_files, job, context, warn)
        script = b""
        if submission and submission.script:
            script = job_files.script_path(submission).read_bytes()
    else:
        submission, script = _recover_submission(job, context)
    if submission:
        obstacles += scheduler.signal_obstacles(script)
        lead_s = scheduler.warning_lead_s(submission, script)
    for obstacle in obstacles:
        say(f"Warning: {obstacle}")
    return lead_s


def _recover_submission(job: Job, context: JobContext) -> tuple[Submission | None, bytes]:
    """The job's submission and script as the scheduler tells them, if it can. Nothing is saved."""
    if context.origin.has_script:
        with contextlib.suppress(SchedulerError):
            return schedulers.find_queue_manager().recover_submission(job, context.origin)
    return None, b""


def _find_or_recover_submission(
    job_files: JobFiles, job: Job, context: JobContext, warn: Say
) -> Submission | None:
    """How this job was submitted, or None if that cannot be found out.

    An expected job has the saved submission. If a person submitted the job anew, the scheduler is
    asked, and its answer is saved.
    """
    saved = job_files.submission() if context.is_expected else None
    if saved:
        if saved.array_task != task_of(job.id):
            job_files.save_submission(replace(saved, array_task=task_of(job.id)), None)
        return saved
    if context.origin_error:
        why = f"Slurm cannot be asked from inside it ({context.origin_error})"
        warn(_CANNOT_REPEAT.format(why))
        return None
    if not context.origin.has_script:
        return None
    try:
        submission, script = schedulers.find_queue_manager().recover_submission(job, context.origin)
        job_files.save_submission(submission, script)
    except (SchedulerError, StorageError) as error:  # such as a home that nodes cannot write
        warn(_CANNOT_REPEAT.format(f"it could not be recorded ({error})"))
        return None
    if submission.lost:
        warn(_CANNOT_REPEAT.format(submission.lost))
    for doubt in submission.doubts:
        warn(f"a job that hpcrun requeue submits may differ from this one: {doubt}.")
    return submission


def requeue_if_needed(
    run: RunDirectory, job: Job | None, state: RunState, requeue_asked: bool, cwd: str, say: Say
) -> None:
    """Ask for the run's next job, if the user wants that and the attempt's ending calls for it.

    Call it last, with the run saved and released: a requeue brings SIGTERM within milliseconds.
    """
    last = state.attempts[-1]
    settings = state.settings
    assert last.state and settings
    if last.state not in (State.SUSPENDED, State.CRASHED):
        forget_restart(run, job)
    command = settings.requeue_with
    if not (job or command) or run.stop_marker.exists():
        return

    jobs = Jobs(run)
    is_asked = requeue_asked or bool(command)
    wants_requeue = is_asked and policy.ending_calls_for_requeue(last.state, last.reason)
    if job and (last.reason == Reason.REQUEUED or (wants_requeue and _was_requeued(job))):
        jobs.issue_ticket(job=job.id)  # only records that the job will start again
        return
    if not wants_requeue:
        return
    if why := jobs.reason_to_give_up(state):
        jobs.give_up(why, settings.on_end, say)
    elif command:
        _requeue_by_command(jobs, state, command, cwd, say)
    elif job and (ticket := jobs.issue_ticket(job=job.id)):
        try:
            _requeue_job(jobs, ticket, job, say)
        except SchedulerError as error:
            say(f"The job could not be requeued: {error}. Try again with: hpcrun requeue {run}")


def forget_restart(run: RunDirectory, job: Job | None) -> None:
    """Delete the note of where the run lies, for a job that will not come back to the run."""
    if job:
        location_notes.delete([location_notes.address_of_restart(job.id)], run)


def _was_requeued(job: Job) -> bool:
    """Whether something else has requeued the job, such as a library of the script."""
    with contextlib.suppress(SchedulerError):
        return schedulers.find_queue_manager().news(job).was_requeued
    return False


def _requeue_by_command(jobs: Jobs, state: RunState, command: str, cwd: str, say: Say) -> None:
    if by_command.awaited_ticket(jobs, state):
        say(
            "The job that --requeue-with submitted earlier has yet to start, "
            "so no other is submitted."
        )
        return
    innermost_job = schedulers.find_allocation().this_job()
    job_id = innermost_job.id if innermost_job else None
    by_command.submit(jobs, command, job_id, cwd, say)


def _requeue_job(jobs: Jobs, ticket: Ticket, job: Job, say: Say) -> None:
    """Have the scheduler start this job again. If that is forbidden, submit one like it."""
    try:
        requeue_unless_replaced(jobs.files, job, say)
    except SchedulerError as error:
        submission = jobs.files.submission()
        if not isinstance(error, RequeueForbidden) or submission is None or submission.lost:
            jobs.files.update_ticket(replace(ticket, undelivered=error.certain))
            raise
        if schedulers.find_queue_manager().news(job).stopping is Reason.CANCELLED:
            return
        ticket = replace(ticket, job=None)
        jobs.files.update_ticket(ticket)
        say(announce_successor(jobs.files, job, jobs.submit(ticket, submission, say)))


def requeue_unless_replaced(job_files: JobFiles, job: Job, say: Say) -> None:
    """Have the scheduler start this job again.

    Raises `RequeueForbidden` if only a new job can follow this one, as after `--sbatch` has
    replaced its script.
    """
    if job_files.is_replaced(job.id):
        raise RequeueForbidden("--sbatch has replaced its script")
    say(f"Requeueing job {job.id}.")
    schedulers.find_queue_manager().requeue(job)


def announce_successor(job_files: JobFiles, job: Job, successor: str) -> str:
    """The sentence that tells the user why a new job follows this one."""
    if job_files.is_replaced(job.id):
        return f"Job {successor} follows this one, with the latest options of --sbatch."
    return f"This job may not be requeued, so job {successor} follows it."
