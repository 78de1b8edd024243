"""`submit` and `requeue`: giving runs a batch job, from outside one."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import HpcrunError, RunHeld
from hpcrun.planning import resume
from hpcrun.requeue import policy
from hpcrun.requeue.condition import Condition, condition
from hpcrun.requeue.jobs import Jobs, limits
from hpcrun.requeue.policy import Decision, Fate
from hpcrun.schedulers.base import (
    JobState,
    Queue,
    SchedulerError,
    Submission,
    task_of,
)
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory, find_runs

Say = Callable[[str], None]


def submit(directory: str, words: list[str]) -> str:
    """Returns the job's id."""
    run, (submission, script) = RunDirectory.at(directory), schedulers.find().parse_submission(words)
    run.create()
    jobs, queue = Jobs(run), schedulers.find().queue()
    now = condition(jobs, queue)
    fate = jobs.fate(now.folded, queue)
    if fate is Fate.UNKNOWN:
        raise HpcrunError(f"Slurm cannot say whether {run} has a job ({queue.error}). Try again later.")
    if (
        now.state == State.RUNNING
        or fate in (Fate.ACTIVE, Fate.SUBMITTING)
        or not (ticket := jobs.issue(by_person=True))
    ):
        raise RunHeld(f"{run} is running, or has a job already. See `hpcrun status {run}`, or `hpcrun stop {run}`.")
    earlier, was_stopped = jobs.folder.submission(), run.stop_marker.exists()
    earlier_script = jobs.folder.script(earlier).read_bytes() if earlier and earlier.script else None
    jobs.folder.save(submission, script)  # first, since the job may start at once
    run.stop_marker.unlink(missing_ok=True)
    try:
        return jobs.submit(ticket, submission)
    except SchedulerError as error:
        if error.certain:  # then all is as it was
            jobs.folder.amend(replace(ticket, undelivered=True))
            if earlier:
                jobs.folder.save(earlier, earlier_script)
            if was_stopped or not earlier:
                files.replace(run.stop_marker, b"")
        then = "Mend that, and submit again" if error.certain else f"The job may exist: see `hpcrun status {run}`"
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
        for jobs in found:
            with self._one_of_many():
                self._consider(jobs, retry_errors)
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

    def _consider(self, jobs: Jobs, retry_errors: bool) -> None:
        run, submission = jobs.run, jobs.folder.submission()
        if submission is None or submission.run != str(run.root) or not run.is_ours():
            if self.dry_run:
                self.say(f"{run}: leave, because no job script of yours is recorded for that path")
            return
        scheduler = schedulers.find(submission.environment)
        queue = self._queues.setdefault(scheduler.cluster(), scheduler.queue())
        run.identity()
        now = condition(jobs, queue)
        if now.state == State.COMPLETE and not (self.force or self.dry_run):
            return  # without troubling the scheduler
        fate = jobs.fate(now.folded, queue)
        if Jobs(run).attempt != jobs.attempt or (fate is Fate.ENDED and _resubmitted_by_hand(now, submission, queue)):
            fate = Fate.ACTIVE
        settings = now.folded.settings
        tries = policy.count_tries(now.folded.attempts, jobs.tickets)
        allowed = limits(settings, self.max_stalls, self.max_attempts)
        by_hand = now.reason == Reason.SIGNAL and not now.folded.attempts[-1].job  # Ctrl-C, outside any job
        decision = policy.decide(
            now.state, Reason.USER if by_hand else now.reason, fate, tries, allowed, retry_errors, self.force
        )
        if self.dry_run:
            self.say(f"{run}: {decision.action}, because {decision.why}")
        elif decision.action == "submit":
            self._submit(jobs, now, submission, decision)
        elif decision.action == "give up":
            jobs.give_up(decision.why, self.on_end or (settings.on_end if settings else None), self.say)
        elif fate in (Fate.CANCELLED, Fate.VANISHED) and not jobs.verdict and now.state != State.COMPLETE:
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
            job = jobs.submit(ticket, submission)
        except SchedulerError as error:
            then = "" if error.certain else " The job may exist all the same; the next call will look."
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
