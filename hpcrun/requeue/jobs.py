"""A run's batch jobs: what became of the latest, and asking for another."""

import functools
import os
import time
from collections.abc import Collection
from dataclasses import replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason, State
from hpcrun.model.state import RunState
from hpcrun.model.text import Say
from hpcrun.requeue import location_notes, policy
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.on_end import run_on_end
from hpcrun.requeue.policy import Fate
from hpcrun.requeue.tickets import LeftAlone, Ticket
from hpcrun.schedulers.base import (
    JOB_FOR_VARIABLE,
    AsksForMore,
    JobState,
    ListedJob,
    Queue,
    SchedulerError,
    Submission,
    array_of,
    task_of,
)
from hpcrun.store.layout import RunDirectory

# How long after its ticket a job may still appear. A request that timed out may be waiting at the
# scheduler's controller, and the process that took the ticket may still be at work.
SUBMITTING_S = 120.0


class Jobs:
    """What the run's directory says of its jobs, as it was when this object was made.

    Make it before the scheduler is asked for its queue. The other way round, a job that was
    submitted in between would have a ticket and not be listed, and so seem to have vanished.
    """

    def __init__(self, run: RunDirectory) -> None:
        self.run = run
        self.files = JobFiles(run)
        self.tickets = self.files.tickets()
        # The numbers of the latest attempt and ticket. Each is 0 if the run has had none.
        self.last_attempt = max(run.numbers("journal", ".log"), default=0)
        self.last_ticket = self.tickets[-1].number if self.tickets else 0
        self.left_alone = self.files.left_alone(self.last_attempt, self.last_ticket)
        self.cluster = self.files.cluster()
        self.joining = self.files.joining_jobs()  # the ids and tags of those with `--join`
        # Why the site's accounts could not be read, once `fate` has returned `Fate.UNACCOUNTED`.
        self.accounting_error: SchedulerError | None = None

    @property
    def open_ticket(self) -> Ticket | None:
        """The latest ticket that may have reached the scheduler, if no attempt has begun since."""
        for ticket in reversed(self.tickets):
            if ticket.after_attempt >= self.last_attempt and not ticket.undelivered:
                return ticket
        return None

    def has_job_to_ask_about(self, state: RunState) -> bool:
        """Whether the run has had a job that hpcrun can look up, which means one of Slurm's."""
        has_ticket = any(not ticket.command for ticket in self.tickets)
        return has_ticket or bool(last_job_of(state) or self.joining)

    def active(self, state: RunState, queue: Queue) -> list[ListedJob]:
        """The run's jobs that are waiting or running."""
        ids = {last_job_of(state), *(ticket.job for ticket in self.tickets)}
        tags = {ticket.tag for ticket in self.tickets}
        found = set(_find_in_queue(state, queue, ids, tags))
        return [
            job for job in queue.jobs() if not job.is_over and (job in found or self._joins(job))
        ]

    def _joins(self, job: ListedJob) -> bool:
        """Whether the job is noted as one of the run's jobs with `--join`."""
        return job.id in self.joining or job.tag in self.joining

    def recognise_waiting_copies(self, queue: Queue) -> None:
        """Note the jobs that a person has submitted for a run with `--join`, before they start."""
        submission = self.files.submission() if self.joining else None
        if not (submission and submission.script):
            return
        script = self.files.script_path(submission).read_bytes()
        arrays = {array_of(id) for id in self.joining if task_of(id)}
        scheduler = schedulers.find_queue_manager()

        @functools.cache
        def is_ours(array: str) -> bool:
            return scheduler.is_for_same_run(array, script, shares_array=array in arrays)

        for job in queue.jobs():
            is_alike = (job.cwd, job.script) == (submission.cwd, submission.script)
            is_new = job.state is JobState.WAITING and not self._joins(job)
            if is_alike and is_new and is_ours(array_of(job.id)):
                self.files.add_joining_job(job.id)
                self.joining.add(job.id)

    def waiting(self, state: RunState, queue: Queue) -> list[ListedJob]:
        """The run's jobs that have yet to start."""
        return [job for job in self.active(state, queue) if job.state is JobState.WAITING]

    def cancel_waiting(self, state: RunState, say: Say) -> None:
        queue = schedulers.find_queue_manager().queue(self.cluster)
        try:
            self.recognise_waiting_copies(queue)
            if ids := [job.id for job in self.waiting(state, queue)]:
                queue.cancel(ids)
                say(f"Cancelled job {', '.join(ids)}.")
        except SchedulerError as error:
            say(
                f"Warning: Slurm cannot be asked ({error}). If a job starts for {self.run}, it "
                "will end at once."
            )

    def fate(self, state: RunState, queue: Queue) -> Fate:
        """What became of the latest job: that of the open ticket, or else of the last attempt."""
        ticket = self.open_ticket
        if not self.has_job_to_ask_about(state):
            if ticket and not ticket.refused:
                return Fate.BY_COMMAND
            return Fate.ENDED if self.files.submission() else Fate.NONE

        job_id = ticket.job if ticket else last_job_of(state)
        tags = [ticket.tag] if ticket else []
        try:
            if self.active(state, queue):
                return Fate.ACTIVE
            listed = _find_in_queue(state, queue, [job_id], tags)
        except SchedulerError:
            return Fate.UNKNOWN
        # hpcrun itself refuses a job by cancelling it, which must not be taken for a person's wish.
        if ticket and ticket.refused:
            return Fate.ENDED

        ending = listed[0].state if listed else None
        if ending is None and job_id:
            try:
                ending = queue.ending_of_forgotten(job_id)
            except SchedulerError as error:
                self.accounting_error = error
                return Fate.UNACCOUNTED
        if ending is None:
            return _fate_without_a_trace(ticket)
        return Fate.CANCELLED if ending is JobState.CANCELLED else Fate.ENDED

    def issue_ticket(
        self,
        *,
        by_person: bool = False,
        resume: str | None = None,
        job: str | None = None,
        command: str | None = None,
        issued_by: str | None = None,
        issued_in_start: str | None = None,
    ) -> Ticket | None:
        """Take the next ticket, with these fields. Returns None if another process was first."""
        number = self.last_ticket + 1
        ticket = Ticket(
            number=number,
            tag=f"hpcrun:{self.run.identity()[:8]}:{number}:{os.urandom(4).hex()}",
            epoch=time.time(),
            after_attempt=self.last_attempt,
            by_person=by_person,
            resume=resume,
            job=job,
            command=command,
            issued_by=issued_by,
            issued_in_start=issued_in_start,
        )
        return ticket if self.files.create_ticket(ticket) else None

    def submit(
        self, ticket: Ticket, submission: Submission, warn: Say, is_first: bool = False
    ) -> str:
        """Submit the ticket's job, and record the scheduler's answer. Returns the job's id."""
        environment = submission.environment | {JOB_FOR_VARIABLE: str(self.run.root)}
        scheduler = schedulers.find_queue_manager(environment)
        if self.last_attempt and not ticket.by_person:
            self.write_location_note(ticket.tag)
        script = self.files.script_path(submission)
        try:
            receipt = scheduler.submit(submission, script, ticket.tag, is_first)
        except SchedulerError as error:
            self._record_failure(ticket, error)
            raise
        if receipt.cluster != submission.cluster:
            self.files.save_submission(replace(submission, cluster=receipt.cluster), None)
        self.files.update_ticket(replace(ticket, job=receipt.id))
        if receipt.differences:
            differences = "; ".join(receipt.differences)
            warn(f"Warning: job {receipt.id} for {self.run} is not like the first: {differences}.")
        return receipt.id

    def _record_failure(self, ticket: Ticket, error: SchedulerError) -> None:
        """Mark the ticket as refused, if it is certain that the submission gave no job.

        If the job asked for more than the one that it was to repeat, the run is left alone too.
        """
        if error.certain:
            refused = replace(
                ticket,
                refused=str(error),
                undelivered=error.unreachable,
                queue_was_full=error.queue_is_full,
                job=None,
            )
            self.files.update_ticket(refused)
        if isinstance(error, AsksForMore):
            # Another submission would ask for too much again. The files are read anew because this
            # object is older than the ticket, and the decision must name the latest one.
            detail = f"Its {error}. {advice_to_submit(self.run)}"
            Jobs(self.run).leave_alone(Reason.NOT_SUBMITTED, detail)

    def write_location_note(self, address: str) -> None:
        """Tell the job that is to go on with the run where the run lies."""
        location_notes.write(address, self.run, has_mirror=self.run.mirror_note.exists())

    def leave_alone(self, reason: str, detail: str) -> None:
        """Record that the run gets no more jobs until a person asks for one."""
        self.files.save_left_alone(LeftAlone(self.last_attempt, self.last_ticket, reason, detail))

    def reason_to_give_up(self, state: RunState) -> str | None:
        counts = policy.count_attempts(state.attempts, self.tickets)
        return policy.reason_to_give_up(counts, policy.Limits.of(state.settings))

    def give_up(self, why: str, on_end: str | None, say: Say, cwd: str | None = None) -> None:
        """Leave alone a run that has reached one of its limits, and tell the user.

        `on_end` runs in `cwd`, or else here.
        """
        submission = self.files.submission()
        reason = Reason.NO_PROGRESS
        ticket = self.open_ticket
        if ticket and ticket.refused:
            reason = Reason.NOT_SUBMITTED
            why = f"its job was refused ({ticket.refused})"
        detail = f"Given up: {why}."
        self.leave_alone(reason, detail)
        cure = f"hpcrun requeue {self.run} --force" if submission else "submit its job again"
        say(f"Giving up on {self.run}: {why}. After fixing the cause: {cure}")
        environment = submission.environment if submission else None
        run_on_end(on_end, self.run, State.SUSPENDED, reason, detail, say, environment, cwd)


def last_job_of(state: RunState) -> str | None:
    """The id of the Slurm job in which the run's latest attempt ran."""
    return state.attempts[-1].job if state.attempts else None


def advice_to_submit(run: RunDirectory) -> str:
    """The end of a message about a job that hpcrun cannot repeat by itself."""
    return f"Submit it once with: hpcrun submit {run} -- [SBATCH_OPTIONS] JOB_SCRIPT [ARGS]"


def _find_in_queue(
    state: RunState, queue: Queue, ids: Collection[str | None], tags: Collection[str]
) -> list[ListedJob]:
    """The listed jobs that have one of these ids or tags, or whose array has."""
    # Once an attempt has shown which task of an array is this run's, the others are other runs'.
    attempts_jobs = {attempt.job for attempt in state.attempts if attempt.job}
    shared_arrays = {array_of(id) for id in attempts_jobs if task_of(id)}
    found = []
    for job in queue.jobs():
        matches = job.id in ids or array_of(job.id) in ids or job.tag in tags
        is_another_runs = array_of(job.id) in shared_arrays and job.id not in attempts_jobs
        if matches and not is_another_runs:
            found.append(job)
    return found


def _fate_without_a_trace(open_ticket: Ticket | None) -> Fate:
    """The fate of a job of which neither the queue nor the site's accounts know."""
    if open_ticket is None:  # an attempt has run in it
        return Fate.ENDED
    if open_ticket.job:
        return Fate.VANISHED
    may_still_appear = time.time() - open_ticket.epoch < SUBMITTING_S
    return Fate.SUBMITTING if may_still_appear else Fate.ENDED
