"""`stop`: drain a live run, and mark it so that only a person resumes it."""

import time
from collections.abc import Callable

from hpcrun.operations import wording
from hpcrun.operations.status import standing
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory


def stop(directory: str, wait: bool, say: Callable[[str], None]) -> None:
    run = RunDirectory.at(directory)
    now = standing(run)
    if now.state == "complete":
        say(f"{run} is complete, so there is nothing to stop.")
        return
    files.replace(run.stop_marker, b"")  # a file, since the attempt may be on another host
    if now.state == "running":
        say(f"Asked {run} to drain." + " Waiting for it; Ctrl-C ends only the wait." * wait)
        if not wait:
            return
    pause_s = 0.1
    while (now := standing(run)).state == "running":
        time.sleep(pause_s := min(5.0, pause_s * 1.2))
    say(f"The run is {wording.headline(now.state, now.reason)}. {now.next_step}")
