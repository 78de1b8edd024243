"""`stop`: drain a live run, cancel a queued job, and mark it so that only a person resumes it."""

import time
from collections.abc import Callable

from hpcrun.model.endings import State
from hpcrun.requeue.jobs import Jobs
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory
from hpcrun.views import sentences
from hpcrun.views.status import InspectedRun, inspect_run


def stop(directory: str, wait: bool, say: Callable[[str], None]) -> None:
    run = RunDirectory.at(directory)
    now = inspect_run(run)
    if now.state == State.COMPLETE:
        say(f"{run} is complete, so there is nothing to stop.")
        return
    files.replace(run.stop_marker, b"")  # a file, since the attempt may be on another host
    _cancel_waiting_jobs(run, now, say)
    if now.state == State.RUNNING:
        if not wait:
            say(f"Asked {run} to drain.")
            return
        say(f"Asked {run} to drain. Waiting for it; Ctrl-C ends only the wait.")
    pause_s = 0.1
    while (now := inspect_run(run)).state == State.RUNNING:
        pause_s = min(5.0, pause_s * 1.2)
        time.sleep(pause_s)
    say(f"The run {sentences.verdict(now.state, now.reason)}. {now.next_step}")


def _cancel_waiting_jobs(run: RunDirectory, now: InspectedRun, say: Callable[[str], None]) -> None:
    jobs = Jobs(run)
    if jobs.has_job_to_ask_about(now.folded):
        jobs.cancel_waiting(now.folded, say)
    elif jobs.open_ticket and not jobs.open_ticket.refused:
        say("The job that --requeue-with has submitted will end as soon as it starts.")
