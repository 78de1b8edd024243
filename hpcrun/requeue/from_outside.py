"""`submit` and `requeue`: giving runs a batch job, from outside one."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import HpcrunError, RunHeld
from hpcrun.model.text import Say
from hpcrun.planning import resume
from hpcrun.requeue import policy
from hpcrun.requeue.condition import Condition, condition
from hpcrun.requeue.jobs import Jobs, limits, submit_anew
from hpcrun.requeue.policy import Decision, Fate
from hpcrun.schedulers.base import (
    AsksForMore,
    JobState,
    Queue,
    SchedulerError,
    Submission,
    task_of,
)
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory, find_runs


def submit(directory: str, words: list[str], warn: Say) -> str:
    """Returns the job's id."""
    run, (submission, script) = RunDirectory.at(directory), schedulers.find().parse_submission(words)
    run.create()
    queue = schedulers.find().queue((jobs := Jobs(run)).cluster)
    now = condition(jobs, queue)
    fate = jobs.fate(now.folded, queue)
    if fate is Fate.UNKNOWN:
        raise HpcrunError(f"Slurm cannot say whether {run} has a job ({queue.error}). Try again later.")
    if fate is Fate.SUBMITTING and now.state != State.RUNNING:
        raise RunHeld(
            f"{run} may get a job yet: {fate.value}. If `hpcrun status {run}` shows none by then, submit again."
        )
    if now.state == State.RUNNING or fate is Fate.ACTIVE or not (ticket := jobs.issue(by_person=True)):
        raise RunHeld(f"{run} is running, or has a job already. See `hpcrun status {run}`, or `hpcrun stop {run}`.")
    earlier, was_stopped = jobs.folder.submission(), run.stop_marker.exists()
    earlier_script = jobs.folder.script(earlier).read_bytes() if earlier and earlier.script else None
    jobs.folder.save(submission, script)  # first, since the job may start at once
    run.stop_marker.unlink(missing_ok=True)
    try:
        return jobs.submit(ticket, submission, warn, is_first=True)
    except SchedulerError as error:
        if error.certain:  # then all is as it was
            jobs.folder.amend(replace(ticket, undelivered=True))
            if earlier:
                jobs.folder.save(earlier, earlier_script)
            if was_stopped or not earlier:
                files.replace(run.stop_marker, b"")
        then = "Fix that, and submit again" if error.certain else f"The job may exist: see `hpcrun status {run}`"
        raise HpcrunError(f"{error}. {then}.") from None


@dataclass
class Requeuer:
    """One call of `hpcrun requeue`. `say` is for what was done, `warn` for what went wrong."""

    say: Say
    warn: Say
    dry_run: bool = False
    force: bool = False
    spec: str | None = None
    max_stalls: int | None = None
    max_attempts: int | None = None
    on_end: str | None = None
    _queues: dict[object, Queue] = field(default_factory=dict)
    _successors: dict[str, str] = field(default_factory=dict)
    _failed: bool = False

    def run(self, paths: list[str]) -> int:
        retry_errors = resume.parse(self.spec).errored != "skip"
        found = []
        for run in find_runs(paths):
            with self._one_of_many():
                found.append(Jobs(run))
        named = {RunDirectory.at(path).root for path in paths}
        for jobs in found:
            with self._one_of_many():
                self._consider(jobs, retry_errors, is_named=jobs.run.root in named)
        for queue in self._queues.values():
            if queue.error:
                self._failed = True
                self.warn(f"Slurm cannot be reached, so nothing was submitted: {queue.error}")
        return int(self._failed)

    @contextlib.contextmanager
    def _one_of_many(self) -> Iterator[None]:
        try:
            yield
        except (HpcrunError, OSError) as error:
            self._failed = True
            self.warn(str(error))

    def _consider(self, jobs: Jobs, retry_errors: bool, is_named: bool) -> None:
        run, submission = jobs.run, jobs.folder.submission()
        if not run.is_ours() or (submission and submission.run != str(run.root)):
            if self.dry_run:
                self.say(f"{run}: leave, because no job script of yours is recorded for that path")
            return
        scheduler = schedulers.find(submission.environment if submission else os.environ)
        queue = self._queues.setdefault((scheduler.cluster(), jobs.cluster), scheduler.queue(jobs.cluster))
        lost = submission.lost if submission else "no job script is recorded for it"
        run.identity()
        now = condition(jobs, queue)
        if now.state == State.COMPLETE and not (self.force or self.dry_run):
            return  # without troubling the scheduler
        fate = jobs.fate(now.folded, queue)
        is_by_hand = submission and fate is Fate.ENDED and _resubmitted_by_hand(now, submission, queue)
        if Jobs(run).attempt != jobs.attempt or is_by_hand:
            fate = Fate.ACTIVE
        settings = now.folded.settings
        tries = policy.count_tries(now.folded.attempts, jobs.tickets)
        allowed = limits(settings, self.max_stalls, self.max_attempts)
        reason = now.reason
        if reason == Reason.SIGNAL and not now.folded.attempts[-1].job:  # Ctrl-C, outside any job
            reason = Reason.USER
        elif reason == Reason.NOT_SUBMITTED and (not jobs.verdict or (is_named and lost)):
            reason = None  # a refusal may pass, as with a limit on the number of jobs
        decision = policy.decide(now.state, reason, fate, tries, allowed, retry_errors, self.force)
        if self.dry_run:
            why = f"leave, because {lost}" if lost else f"{decision.action}, because {decision.why}"
            self.say(f"{run}: {why}")
        elif decision.action == "submit" and submission and not lost:
            self._submit(jobs, now, submission, decision)
        elif decision.action == "submit":
            jobs.leave_alone(
                Reason.NOT_SUBMITTED, detail := f"It cannot be submitted again: {lost}. {submit_anew(run)}"
            )
            raise HpcrunError(f"{run}: {detail}")
        elif decision.action == "give up":
            jobs.give_up(decision.why, self.on_end or (settings.on_end if settings else None), self.say)
        else:
            self._leave(jobs, now, fate)

    def _leave(self, jobs: Jobs, now: Condition, fate: Fate) -> None:
        """Says why, and notes it, where the scheduler will not remember."""
        run = jobs.run
        if fate is Fate.UNACCOUNTED and now.state in (State.SUSPENDED, State.CRASHED) and not jobs.verdict:
            raise HpcrunError(
                f"{run} is left alone for now: {fate.value} ({jobs.accounting_error}). "
                f"Unless it was cancelled: hpcrun requeue {run} --force"
            )
        if fate in (Fate.CANCELLED, Fate.VANISHED) and not jobs.verdict and now.state != State.COMPLETE:
            jobs.leave_alone(Reason.CANCELLED, f"It is left alone: {fate.value}.")
            if fate is Fate.VANISHED and now.reason != Reason.USER:
                self.say(f"Leaving {run} alone: {fate.value}. To go on: hpcrun requeue {run} --force")

    def _submit(self, jobs: Jobs, now: Condition, submission: Submission, decision: Decision) -> None:
        if (ticket := jobs.issue(by_person=self.force, resume=self.spec)) is None:
            return
        if self.force:
            jobs.run.stop_marker.unlink(missing_ok=True)
        earlier = now.folded.attempts[-1].job if now.folded.attempts else None
        if job := self._successors.get(earlier or ""):  # one job script that holds several runs
            jobs.folder.amend(replace(ticket, job=job))
            return
        try:
            job = jobs.submit(ticket, submission, self.warn)
        except SchedulerError as error:
            then = "" if error.certain else " The job may exist all the same; the next call will look."
            then += f" {submit_anew(jobs.run)}" * isinstance(error, AsksForMore)
            raise HpcrunError(f"{jobs.run} could not be submitted: {error}.{then}") from None
        if earlier:
            self._successors[earlier] = job
        self.say(f"Submitted job {job} for {jobs.run}, because {decision.why}.")


def _resubmitted_by_hand(now: Condition, submission: Submission, queue: Queue) -> bool:
    """A plain submission of the same script tells the run nothing until its job starts."""
    return bool(now.folded.attempts) and any(
        (job.state, job.restarts, job.cwd, job.script) == (JobState.WAITING, 0, submission.cwd, submission.script)
        and not job.tag.startswith("hpcrun:")
        and task_of(job.id) == submission.array_task
        and job.submitted >= int(now.folded.attempts[-1].epoch)
        for job in queue.jobs()
    )
