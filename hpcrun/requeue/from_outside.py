"""`hpcrun submit` and `hpcrun requeue`: giving runs a batch job, from outside one."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import HpcrunError, RunHeld
from hpcrun.model.state import RunState
from hpcrun.model.text import Say
from hpcrun.planning import resume
from hpcrun.requeue import policy
from hpcrun.requeue.condition import Condition, read_condition
from hpcrun.requeue.jobs import Jobs, advice_to_submit, last_job_of
from hpcrun.requeue.policy import Decision, Fate
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers.base import (
    AsksForMore,
    JobState,
    Queue,
    SchedulerError,
    Submission,
    task_of,
)
from hpcrun.store import claim, files
from hpcrun.store.layout import RunDirectory, find_runs


def submit(directory: str, words: list[str], warn: Say, resume: str | None = None) -> str:
    """`hpcrun submit`. `words` are the arguments for sbatch. Returns the job's id."""
    run = RunDirectory.at(directory)
    submission, script = schedulers.find_queue_manager().parse_submission(words)
    run.create()
    jobs = Jobs(run)
    ticket = _take_ticket_for_person(jobs, resume)

    earlier = jobs.files.submission()
    was_stopped = run.stop_marker.exists()
    earlier_script = None
    if earlier and earlier.script:
        earlier_script = jobs.files.script_path(earlier).read_bytes()
    # The run is made ready first, since the job may start at once.
    jobs.files.save_submission(submission, script)
    run.stop_marker.unlink(missing_ok=True)
    try:
        return jobs.submit(ticket, submission, warn, is_first=True)
    except SchedulerError as error:
        if not error.certain:
            raise HpcrunError(f"{error}. The job may exist: see `hpcrun status {run}`.") from None
        # There is no job, so all is put back. A run that has never had a job is marked as stopped,
        # or `hpcrun requeue` would go on submitting the script that was refused.
        jobs.files.update_ticket(replace(ticket, undelivered=True))
        if earlier:
            jobs.files.save_submission(earlier, earlier_script)
        if not earlier and claim.owner(run):  # a stop marker would stop the run's live leader
            jobs.files.forget_submission()
        elif was_stopped or not earlier:
            files.replace(run.stop_marker, b"")
        raise HpcrunError(f"{error}. Fix that, and submit again.") from None


def needs_no_job(run: RunDirectory, condition: Condition) -> bool:
    """Whether the run is running, unless under a leader in a shell, which waits for jobs."""
    owner = claim.owner(run)
    is_led_from_a_shell = owner is not None and owner.leads_jobs and not owner.job
    return condition.state == State.RUNNING and not is_led_from_a_shell


def _take_ticket_for_person(jobs: Jobs, resume: str | None) -> Ticket:
    """Take a ticket for a job that a person asks for.

    This refuses if the run is running, has a job, or may have one.
    """
    run = jobs.run
    queue = schedulers.find_queue_manager().queue(jobs.cluster)
    condition = read_condition(jobs, queue)
    fate = jobs.fate(condition.folded, queue)
    is_running = needs_no_job(run, condition)
    if fate is Fate.UNKNOWN:
        raise HpcrunError(
            f"Slurm cannot say whether {run} has a job ({queue.error}). Try again later."
        )
    if fate is Fate.SUBMITTING and not is_running:
        raise RunHeld(
            f"{run} may get a job yet: {fate.value}. "
            f"If `hpcrun status {run}` shows none by then, submit again."
        )
    is_free = not is_running and fate is not Fate.ACTIVE
    ticket = jobs.issue_ticket(by_person=True, resume=resume) if is_free else None
    if ticket is None:
        raise RunHeld(
            f"{run} is running, or has a job already. "
            f"See `hpcrun status {run}`, or `hpcrun stop {run}`."
        )
    return ticket


@dataclass
class Requeuer:
    """One call of `hpcrun requeue`, which looks at many runs and submits those that need a job."""

    say: Say  # tells what was done
    warn: Say  # tells what went wrong
    # The command's options.
    dry_run: bool = False
    force: bool = False
    resume_spec: str | None = None
    max_stalls: int | None = None
    max_attempts: int | None = None
    on_end: str | None = None

    # The runs of one cluster share a queue, so that the scheduler is asked once for all of them.
    _queues: dict[object, Queue] = field(default_factory=dict)
    # The ids of the jobs that this call has submitted, by the id of the job that each one follows.
    _successors: dict[str, str] = field(default_factory=dict)
    _failed: bool = False

    def run(self, paths: list[str]) -> int:
        """Consider every run at or below these paths. Returns the exit code."""
        retry_errors = resume.parse(self.resume_spec).errored != "skip"
        named = {RunDirectory.at(path).root for path in paths}
        jobs_of_runs = []  # all are read before any queue is asked, as `Jobs` requires
        for run in find_runs(paths):
            # What is left of a purged run is reported only if it is named. Otherwise cron would
            # send the same complaint at every call.
            if run.exists() or run.root in named:
                with self._going_on_after_errors():
                    jobs_of_runs.append(Jobs(run))
        for jobs in jobs_of_runs:
            with self._going_on_after_errors():
                self._consider(jobs, retry_errors, is_named=jobs.run.root in named)
        for queue in self._queues.values():
            if queue.error:
                self._failed = True
                self.warn(f"Slurm cannot be reached, so nothing was submitted: {queue.error}")
        return 1 if self._failed else 0

    @contextlib.contextmanager
    def _going_on_after_errors(self) -> Iterator[None]:
        """One run's fault must not keep the others from getting their jobs."""
        try:
            yield
        except (HpcrunError, OSError) as error:
            self._failed = True
            self.warn(str(error))

    def _consider(self, jobs: Jobs, retry_errors: bool, is_named: bool) -> None:
        """Decide about one run, and act. `is_named` means that the user gave its very path."""
        run = jobs.run
        submission = jobs.files.submission()
        # The job script of a run that was copied or moved would go on with the original.
        has_moved = submission is not None and submission.run != str(run.root)
        if not run.is_ours() or has_moved:
            if self.dry_run:
                self.say(f"{run}: leave, because no job script of yours is recorded for that path")
            return
        queue = self._queue_for(jobs, submission)
        obstacle = submission.lost if submission else "no job script is recorded for it"
        run.identity()  # refuses a directory that this release cannot read
        condition = read_condition(jobs, queue)
        if condition.state == State.COMPLETE and not (self.force or self.dry_run):
            return  # without troubling the scheduler

        folded = condition.folded
        fate = _current_fate(jobs, folded, submission, queue)
        decision = policy.decide(
            condition.state,
            _reason_to_decide_by(jobs, condition, repeats_complaint=is_named and bool(obstacle)),
            fate,
            policy.count_attempts(folded.attempts, jobs.tickets),
            policy.Limits.of(folded.settings, self.max_stalls, self.max_attempts),
            retry_errors,
            self.force,
        )
        if self.dry_run:
            shown = Decision("leave", obstacle) if obstacle else decision
            self.say(f"{run}: {shown.action}, because {shown.why}")
        elif decision.action == "submit" and submission and not obstacle:
            self._submit(jobs, folded, submission, decision.why)
        elif decision.action == "submit":
            detail = f"It cannot be submitted again: {obstacle}. {advice_to_submit(run)}"
            jobs.leave_alone(Reason.NOT_SUBMITTED, detail)
            raise HpcrunError(f"{run}: {detail}")
        elif decision.action == "give up" and not jobs.left_alone:  # the user is told only once
            self._give_up(jobs, folded, decision.why)
        else:
            self._leave(jobs, condition, fate)

    def _give_up(self, jobs: Jobs, folded: RunState, why: str) -> None:
        settings = folded.settings
        if self.on_end or settings is None:
            jobs.give_up(why, self.on_end, self.say)
        else:
            # The run's own command may name its files from where the run works, as `./notify` does.
            cwd = settings.cwd if os.path.isdir(settings.cwd) else None
            jobs.give_up(why, settings.on_end, self.say, cwd)

    def _queue_for(self, jobs: Jobs, submission: Submission | None) -> Queue:
        """The queue of the run's cluster, which all runs on that cluster share.

        Cron sets few variables, so the scheduler is found through those of the submission.
        """
        environment = submission.environment if submission else os.environ
        scheduler = schedulers.find_queue_manager(environment)
        key = (scheduler.cluster(), jobs.cluster)
        return self._queues.setdefault(key, scheduler.queue(jobs.cluster))

    def _leave(self, jobs: Jobs, condition: Condition, fate: Fate) -> None:
        """Submit nothing. A cancellation is recorded, since the scheduler will soon forget it."""
        run = jobs.run
        if jobs.left_alone:
            return
        if fate is Fate.UNACCOUNTED and condition.state in (State.SUSPENDED, State.CRASHED):
            raise HpcrunError(
                f"{run} is left alone for now: {fate.value} ({jobs.accounting_error}). "
                f"Unless it was cancelled: hpcrun requeue {run} --force"
            )
        if fate in (Fate.CANCELLED, Fate.VANISHED) and condition.state != State.COMPLETE:
            jobs.leave_alone(Reason.CANCELLED, f"It is left alone: {fate.value}.")
            if fate is Fate.VANISHED and condition.reason != Reason.USER:
                self.say(
                    f"Leaving {run} alone: {fate.value}. To go on: hpcrun requeue {run} --force"
                )

    def _submit(self, jobs: Jobs, folded: RunState, submission: Submission, why: str) -> None:
        run = jobs.run
        ticket = jobs.issue_ticket(by_person=self.force, resume=self.resume_spec)
        if ticket is None:
            return
        if self.force:
            run.stop_marker.unlink(missing_ok=True)
        earlier_job = last_job_of(folded)
        if earlier_job in self._successors:
            # One job script holds several runs, and has just been submitted for another of them.
            jobs.files.update_ticket(replace(ticket, job=self._successors[earlier_job]))
            return
        try:
            job = jobs.submit(ticket, submission, self.warn)
        except SchedulerError as error:
            message = f"{run} could not be submitted: {error}."
            if not error.certain:
                message += " The job may exist all the same; the next call will look."
            if isinstance(error, AsksForMore):
                message += f" {advice_to_submit(run)}"
            raise HpcrunError(message) from None
        if earlier_job:
            self._successors[earlier_job] = job
        self.say(f"Submitted job {job} for {run}, because {why}.")


def _current_fate(
    jobs: Jobs, folded: RunState, submission: Submission | None, queue: Queue
) -> Fate:
    """As `Jobs.fate`, but allowing for jobs and attempts that the run's tickets do not show."""
    fate = jobs.fate(folded, queue)
    if submission and fate is Fate.ENDED and _was_resubmitted_by_hand(folded, submission, queue):
        fate = Fate.ACTIVE
    has_begun_meanwhile = Jobs(jobs.run).last_attempt != jobs.last_attempt
    return Fate.ACTIVE if has_begun_meanwhile else fate


def _was_resubmitted_by_hand(folded: RunState, submission: Submission, queue: Queue) -> bool:
    """Whether a plain sbatch of the same script waits. The run learns of it only when it starts."""
    if not folded.attempts:
        return False
    last_began = int(folded.attempts[-1].epoch)
    for job in queue.jobs():
        has_never_started = job.state is JobState.WAITING and job.restarts == 0
        is_the_same = (
            job.cwd == submission.cwd
            and job.script == submission.script
            and task_of(job.id) == submission.array_task
        )
        is_by_hand = not job.tag.startswith("hpcrun:")
        if has_never_started and is_the_same and is_by_hand and job.submitted >= last_began:
            return True
    return False


def _reason_to_decide_by(jobs: Jobs, condition: Condition, repeats_complaint: bool) -> str | None:
    """The run's reason, corrected where the policy would draw the wrong conclusion from it.

    With `repeats_complaint`, a run that was left alone because it cannot be submitted is considered
    again, so that the user who names it is told why.
    """
    reason = condition.reason
    if reason == Reason.SIGNAL and not last_job_of(condition.folded):
        return Reason.USER  # a signal outside any job is a person's Ctrl-C
    if reason == Reason.NOT_SUBMITTED and (not jobs.left_alone or repeats_complaint):
        return None  # a refusal may be temporary, as with a limit on the number of jobs
    return reason
