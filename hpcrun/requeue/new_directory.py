"""Noticing a job script that names another `--dir` on each start, and so would begin anew for ever."""

import contextlib
import glob
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import HpcrunError
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers import others
from hpcrun.schedulers.base import Job
from hpcrun.store import claim, summary
from hpcrun.store.layout import IDENTITY, RunDirectory

_VARYING_PARTS = 3  # from the end of the path


def refuse_if_meant_for_another(run: RunDirectory, job: Job | None, job_cwd: str | None, command: str | None) -> None:
    """For a run that is about to begin. A script with several runs comes back to an unfinished one first."""
    meant = RunDirectory.at(os.environ.get("HPCRUN_JOB_FOR", run.root))
    waiting = meant if meant != run and Jobs(meant).unused else None
    if not waiting and job and job.restarts:
        waiting = _find(run, job_cwd, lambda other: _was_left_by(other, job))
    if not waiting and command:
        waiting = _find(run, os.getcwd(), lambda other: _waits_for(other, command))
    if waiting:
        raise HpcrunError(
            f"This job was to go on with {waiting}, but its script begins {run}. "
            "Give the script a --dir that stays the same, and submit a job array with plain sbatch. "
            f"If that run is not to go on: hpcrun stop {waiting}"
        )


def _find(run: RunDirectory, top: str | None, is_waiting: Callable[[RunDirectory], bool]) -> RunDirectory | None:
    for other in neighbours(run, top):
        with contextlib.suppress(HpcrunError, OSError):
            if not other.stop_marker.exists() and is_waiting(other):
                return other
    return None


def neighbours(run: RunDirectory, top: str | None) -> Iterator[RunDirectory]:
    """The runs whose paths differ from its own in one part, other than the parts that lead to `top`."""
    path = run.root
    for part in [path, *path.parents][:_VARYING_PARTS]:
        if Path(top or "/").is_relative_to(part):
            return
        pattern = Path(glob.escape(str(part.parent)), "*", glob.escape(str(path.relative_to(part))))
        found = map(RunDirectory.at, glob.iglob(str(pattern)))
        yield from (other for other in found if other != run and os.path.exists(other.root / IDENTITY))


def _was_left_by(other: RunDirectory, job: Job) -> bool:
    if not (owner := claim.last_owner(other)) or owner.job != job.id or owner.restarts >= job.restarts:
        return False
    attempts = summary.load(other).state.attempts
    is_unfinished = bool(attempts) and attempts[-1].state in (None, State.SUSPENDED, State.CRASHED)
    return is_unfinished and attempts[-1].reason != Reason.SKIPPED and not Jobs(other).verdict


def _waits_for(other: RunDirectory, command: str) -> bool:
    if not (ticket := Jobs(other).unused) or ticket.command != command or ticket.refused:
        return False
    number = others.job_number()
    return number is None or (ticket.job in (number, None) and ticket.issued_by != number)
