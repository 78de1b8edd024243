"""What `--sbatch` does about the jobs that a run has already.

The `words` are the arguments for sbatch, and each function returns what it has done as a sentence.
"""

import time
from pathlib import Path

from hpcrun import schedulers
from hpcrun.model.endings import State
from hpcrun.model.errors import RunHeld
from hpcrun.model.text import Say
from hpcrun.requeue import from_outside, many_jobs
from hpcrun.requeue.condition import Condition, read_condition
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers.base import JobState, ListedJob, Submission
from hpcrun.store.layout import RunDirectory

_ENDING_S = 20.0  # a job may be listed for this long after its attempt has ended
_LOOK_S = 1.0  # the pause between two looks at the queue


def submit_or_replace(run: RunDirectory, words: list[str], resume: str | None, warn: Say) -> str:
    """Give the run this job: now, in place of those that wait, or after those that run."""
    scheduler = schedulers.find_queue_manager()
    submission, script = scheduler.parse_submission(words)
    condition, listed = _once_jobs_have_ended(run)
    job_files = JobFiles(run)
    active = _with_workers(run, listed)
    ids = [job.id for job in active]
    named = ", ".join(ids)

    if listed and not active and not resume:  # a leader waits for jobs that have workers
        job_files.save_submission(submission, script)
        id = many_jobs.add_job(run, submission, job_files.script_path(submission), is_first=True)
        return f"Submitted batch job {id}."

    is_same = _is_recorded(job_files, submission, script)
    if _has_begun(active) or (active and is_same):
        is_at_work = condition.state in (State.RUNNING, State.QUEUED)
        if resume or run.stop_marker.exists() or not is_at_work:
            raise RunHeld(
                f"{run} still has job {named}. Give the command again once that has ended."
            )
        job_files.save_submission(submission, script)
        if is_same:
            return f"{run} has job {named} already, with these options."
        job_files.mark_replaced(ids)
        return f"What runs goes on as it is (job {named}). Any next job gets these options."

    if active and not from_outside.needs_no_job(run, condition):  # else `submit` refuses
        scheduler.queue(job_files.cluster()).cancel(ids)
        warn(f"Cancelled job {named}, which had not started.")
    return f"Submitted batch job {from_outside.submit(str(run.root), words, warn, resume)}."


def submit_leader(run: RunDirectory, words: list[str]) -> str:
    """Submit a job that only leads, for `--workers 0`, unless the run has one already.

    That job comes beside the run's others, and no leader submits it again.
    """
    submission, _ = schedulers.find_queue_manager().parse_submission(words)
    without_workers = JobFiles(run).jobs_without_workers()
    for job in many_jobs.active(run):
        if job.id in without_workers:
            return f"{run} has job {job.id} to lead it already."
    id = many_jobs.add_job(run, submission, Path(words[-1]), is_first=True, has_workers=False)
    return f"Submitted batch job {id}."


def _once_jobs_have_ended(run: RunDirectory) -> tuple[Condition, list[ListedJob]]:
    """The run and its jobs, after a short wait for any job whose attempt has just ended."""
    give_up_at = time.monotonic() + _ENDING_S
    while True:
        jobs = Jobs(run)
        queue = schedulers.find_queue_manager().queue(jobs.cluster)
        condition = read_condition(jobs, queue)
        listed = jobs.active(condition.folded, queue)
        is_ending = condition.state not in (State.RUNNING, State.QUEUED) and _has_begun(listed)
        if not is_ending or time.monotonic() > give_up_at:
            return condition, listed
        time.sleep(_LOOK_S)


def _with_workers(run: RunDirectory, jobs: list[ListedJob]) -> list[ListedJob]:
    without_workers = JobFiles(run).jobs_without_workers()
    return [job for job in jobs if job.id not in without_workers]


def _has_begun(jobs: list[ListedJob]) -> bool:
    return any(job.state is JobState.RUNNING for job in jobs)


def _is_recorded(job_files: JobFiles, submission: Submission, script: bytes | None) -> bool:
    """Whether the run's saved submission has these same options and this same script."""
    earlier = job_files.submission()
    if not (earlier and earlier.script and earlier.options == submission.options):
        return False
    return job_files.script_path(earlier).read_bytes() == script
