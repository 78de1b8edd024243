"""The jobs of a run with `--join`: knowing them, requeueing one, adding more, and ending them all.

Those that are requeued or added here take no tickets, since a ticket stands for an attempt.
"""

import math
import os
import threading
import time
from pathlib import Path

from hpcrun import schedulers
from hpcrun.ipc.messages import Notice, Warn
from hpcrun.model.endings import Reason
from hpcrun.model.settings import Settings
from hpcrun.model.state import RunState
from hpcrun.model.text import Say
from hpcrun.planning.growth import MOST_QUEUED, Demand, wants_another_job
from hpcrun.requeue import in_job
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers.base import (
    JOB_FOR_VARIABLE,
    AsksForMore,
    Job,
    JobState,
    ListedJob,
    RequeueForbidden,
    SchedulerError,
    Submission,
    array_of,
    job_name,
)
from hpcrun.store.layout import RunDirectory

# The shortest and the longest pause between two looks at the queue.
_SOONEST_S = 3.0
_LATEST_S = 120.0


def active(run: RunDirectory) -> list[ListedJob]:
    """The run's jobs that run or wait. May raise `SchedulerError`."""
    jobs = Jobs(run)
    queue = schedulers.find_queue_manager().queue(jobs.cluster)
    jobs.recognise_waiting_copies(queue)
    return jobs.active(RunState(), queue)


def cancel_waiting(run: RunDirectory, say: Say) -> None:
    jobs = Jobs(run)
    if jobs.joining:
        jobs.cancel_waiting(RunState(), say)


def requeue(run: RunDirectory, job: Job, settings: Settings, say: Say) -> None:
    """Have this job start again. Call it last: a requeue brings SIGTERM within milliseconds."""
    scheduler = schedulers.find_queue_manager()
    try:
        if scheduler.news(job).was_requeued:
            return
        if settings.max_jobs:
            waiting = sum(listed.state is JobState.WAITING for listed in active(run))
            if waiting >= MOST_QUEUED:
                return
        try:
            in_job.requeue_unless_replaced(JobFiles(run), job, say)
        except RequeueForbidden:
            if scheduler.news(job).stopping is Reason.CANCELLED:
                return
            if not (successor := _submit(run)):
                raise
            say(in_job.announce_successor(JobFiles(run), job, successor))
    except SchedulerError as error:
        say(f"The job could not be requeued: {error}. Submit it again.")


def _submit(run: RunDirectory) -> str | None:
    """Submit the run's recorded job. Returns its id, or None if there is none to submit."""
    job_files = JobFiles(run)
    submission = job_files.submission()
    if submission is None or submission.lost:
        return None
    path = job_files.script_path(submission)
    script = path.read_bytes() if submission.script else b""
    single_job = schedulers.find_queue_manager().as_one_job(submission, script)
    return add_job(run, single_job, path)


def add_job(
    run: RunDirectory,
    submission: Submission,
    script: Path,
    is_first: bool = False,
    has_workers: bool = True,
) -> str:
    """Submit one more job for the run, and return its id.

    Only a job that `is_first` keeps the user's options on what to wait for.
    """
    job_files = JobFiles(run)
    tag = f"hpcrun:{run.identity()[:8]}:more:{os.urandom(4).hex()}"
    # The tag is noted before the job is submitted, since the scheduler's answer may be lost.
    job_files.add_joining_job(tag, has_workers)
    environment = submission.environment | {JOB_FOR_VARIABLE: str(run.root)}
    receipt = schedulers.find_queue_manager(environment).submit(submission, script, tag, is_first)
    job_files.add_joining_job(receipt.id, has_workers)
    return receipt.id


class JobSubmitter:
    """Submits more jobs for a leader with `--max-jobs`. `top_up` runs in another thread."""

    def __init__(self, run: RunDirectory, settings: Settings) -> None:
        self._run = run
        self._most = settings.max_jobs
        self._most_failures = settings.max_stalls
        self._submitted: list[str] = []  # the ids of jobs that have neither joined nor failed yet
        self._failures = 0  # in a row
        self._pause_s = _SOONEST_S
        self._due_at = 0.0
        self._is_closed = False
        self._submitting = threading.Lock()

    def take_turn(self) -> bool:
        """Whether to call `top_up` now. After a yes, no turn is due until `top_up` sets one."""
        if self._is_closed or time.monotonic() < self._due_at:
            return False
        self._due_at = math.inf
        return True

    def close(self, timeout_s: float) -> None:
        """Submit no more jobs, and wait for one under way, so that it can be cancelled."""
        self._is_closed = True
        self._submitting.acquire(timeout=max(0.0, timeout_s))

    def top_up(self, demand: Demand) -> Notice | Warn | None:
        """Submit one job, if that is called for. Returns what to tell the user."""
        with self._submitting:
            self._due_at = time.monotonic() + _SOONEST_S
            is_full = len(demand.present) >= self._most
            if self._is_closed or is_full or not demand.keeps_busy(1):
                return None
            self._pause_s = min(_LATEST_S, 1.5 * self._pause_s)
            try:
                return self._top_up(demand)
            except SchedulerError as error:
                if error.queue_is_full or error.unreachable:
                    return None
                self._failures += self._most_failures if isinstance(error, AsksForMore) else 1
                return self._give_up_if_failing(f"sbatch has failed ({error})")
            finally:
                self._due_at = time.monotonic() + self._pause_s

    def _top_up(self, demand: Demand) -> Notice | Warn | None:
        jobs = active(self._run)
        failed = self._count_failures(demand, {array_of(job.id) for job in jobs})
        why = (
            f"{self._failures} in a row have ended without joining. See the output of job {failed}"
        )
        if warning := self._give_up_if_failing(why):
            return warning
        without_workers = JobFiles(self._run).jobs_without_workers()
        coming = sum(
            job.state is JobState.WAITING or job_name(job.id) not in demand.have_joined
            for job in jobs
            if job.id not in without_workers
        )
        if not wants_another_job(demand, len(jobs), coming, self._most):
            return None
        if not (id := _submit(self._run)):
            return None
        self._submitted.append(id)
        self._pause_s = _SOONEST_S
        return Notice(f"Submitted job {id}, since there is work for it.")

    def _count_failures(self, demand: Demand, active_ids: set[str]) -> str | None:
        """Count the submitted jobs that have ended without joining, and return the last one's id.

        A job that has joined sets the count back to 0.
        """
        failed = None
        have_joined = set(map(array_of, demand.have_joined))  # "job 12_3" becomes "job 12"
        for id in list(self._submitted):
            if job_name(id) in have_joined:
                self._failures = 0
            elif id in active_ids:
                continue
            else:
                self._failures += 1
                failed = id
            self._submitted.remove(id)
        return failed

    def _give_up_if_failing(self, why: str) -> Warn | None:
        if self._failures < self._most_failures:
            return None
        self._is_closed = True
        return Warn(f"This leader submits no more jobs: {why}.")
