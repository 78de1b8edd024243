"""`stop`: drain a live run, cancel a queued job, and mark it so that only a person resumes it."""

import time
from collections.abc import Callable

from hpcrun import schedulers
from hpcrun.model.endings import State
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers.base import (
    JobState,
    SchedulerError,
)
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory
from hpcrun.views import sentences
from hpcrun.views.status import Standing, standing


def stop(directory: str, wait: bool, say: Callable[[str], None]) -> None:
    run = RunDirectory.at(directory)
    now = standing(run)
    if now.state == State.COMPLETE:
        say(f"{run} is complete, so there is nothing to stop.")
        return
    files.replace(run.stop_marker, b"")  # a file, since the attempt may be on another host
    _cancel_waiting_jobs(run, now, say)
    if now.state == State.RUNNING:
        say(f"Asked {run} to drain." + " Waiting for it; Ctrl-C ends only the wait." * wait)
        if not wait:
            return
    pause_s = 0.1
    while (now := standing(run)).state == State.RUNNING:
        time.sleep(pause_s := min(5.0, pause_s * 1.2))
    say(f"The run {sentences.verdict(now.state, now.reason)}. {now.next_step}")


def _cancel_waiting_jobs(run: RunDirectory, now: Standing, say: Callable[[str], None]) -> None:
    queue = schedulers.find().queue((jobs := Jobs(run)).cluster)
    if not jobs.has_had_job(now.folded):
        if jobs.unused and not jobs.unused.refused:
            say("The job that --requeue-with has submitted will end as soon as it starts.")
        return
    try:
        if waiting := [job.id for job in jobs.active(now.folded, queue) if job.state is JobState.WAITING]:
            queue.cancel(waiting)
            say(f"Cancelled job {', '.join(waiting)}.")
    except SchedulerError as error:
        say(f"Warning: Slurm cannot be asked ({error}). If a job starts for {run}, it will end at once.")
