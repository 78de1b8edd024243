"""Noticing a job script that names another `--dir` on each start, such as `runs/$(date +%s)`.

Each of its jobs would begin a new run, ask for a successor, and so go on for ever.
"""

import contextlib
import glob
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hpcrun.model.endings import Reason
from hpcrun.model.errors import HpcrunError
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers import others
from hpcrun.schedulers.base import JOB_FOR_VARIABLE, Job, array_of
from hpcrun.store import claim, summary
from hpcrun.store.layout import IDENTITY, RunDirectory

_VARYING_PARTS = 3  # the part of the path that changes is sought among this many last parts


def refuse_if_meant_for_another(
    run: RunDirectory, job: Job | None, job_cwd: str | None, requeue_with: str | None
) -> None:
    """Refuse to begin `run` if this job was to go on with another run, which still waits for it.

    A job script that holds several runs is not refused, since it comes to its unfinished run
    before it begins the next.
    """
    meant_for = RunDirectory.at(os.environ.get(JOB_FOR_VARIABLE, run.root))
    waiting = None
    if meant_for != run and Jobs(meant_for).open_ticket:
        waiting = meant_for
    if not waiting and job and job.restarts:
        waiting = _find_waiting(run, job_cwd, lambda other: _was_left_by(other, job))
    if not waiting and requeue_with:
        waiting = _find_waiting(
            run, os.getcwd(), lambda other: _asked_for(other, requeue_with, job)
        )
    if waiting:
        for_slurm = ", and submit a job array with plain sbatch" if job else ""
        raise HpcrunError(
            f"This job was to go on with {waiting}, but its script begins {run}. "
            f"Give the script a --dir that stays the same{for_slurm}. "
            f"If that run is not to go on: hpcrun stop {waiting}"
        )


def neighbours(run: RunDirectory, top: str | None) -> Iterator[RunDirectory]:
    """The runs whose paths differ from this run's in one part.

    The parts that lead to `top`, the job's working directory, are taken to stay the same.
    """
    path = run.root
    for varying in [path, *path.parents][:_VARYING_PARTS]:
        if Path(top or "/").is_relative_to(varying):
            return
        before = glob.escape(str(varying.parent))
        after = glob.escape(str(path.relative_to(varying)))
        for found in glob.iglob(str(Path(before, "*", after))):
            other = RunDirectory.at(found)
            if other != run and os.path.exists(other.root / IDENTITY):
                yield other


def _find_waiting(
    run: RunDirectory, top: str | None, is_waiting: Callable[[RunDirectory], bool]
) -> RunDirectory | None:
    """The first neighbour that `is_waiting`, leaving out those that are stopped or unreadable."""
    for other in neighbours(run, top):
        with contextlib.suppress(HpcrunError, OSError):
            if not other.stop_marker.exists() and is_waiting(other):
                return other
    return None


def _was_left_by(other: RunDirectory, job: Job) -> bool:
    """Whether an earlier start of this job left that run unfinished, to go on with it later."""
    owner = claim.last_owner(other)
    if not owner or owner.job != job.id or owner.restarts >= job.restarts:
        return False
    attempts = summary.load(other).state.attempts
    if not attempts:
        return False
    last = attempts[-1]
    was_interrupted = last.was_interrupted
    return was_interrupted and last.reason != Reason.SKIPPED and not Jobs(other).left_alone


def _asked_for(other: RunDirectory, command: str, job: Job | None) -> bool:
    """Whether that run has submitted this very job, by `--requeue-with COMMAND`.

    The same command does not show that, since unrelated jobs share one such as `touch "$AGAIN"`.
    """
    ticket = Jobs(other).open_ticket
    if not ticket or ticket.command != command or ticket.refused:
        return False
    number = others.job_number() or (job and array_of(job.id))
    if not number:
        # Under a scheduler that hpcrun does not know, neither this job nor its submitter has an id.
        return ticket.job is not None or ticket.issued_by is None
    # A ticket that this job has issued, or another task of its array, is for a later job.
    is_from_this_job = array_of(ticket.issued_by or "") == number
    return ticket.job == number and not is_from_this_job
