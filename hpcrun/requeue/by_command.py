"""`--requeue-with`: a job that submits its successor by the user's own command, on any scheduler."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.state import RunState
from hpcrun.requeue import new_directory
from hpcrun.requeue.jobs import SUBMITTING_S, Jobs
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers import others
from hpcrun.store.layout import RunDirectory


def awaited(jobs: Jobs, state: RunState) -> Ticket | None:
    """The latest ticket, if its job has yet to come. A person may have resumed the run in the meantime."""
    last = jobs.tickets[-1] if jobs.tickets else None
    used = {attempt.ticket for attempt in state.attempts}
    return last if last and last.command and not last.refused and last.number not in used else None


def is_overtaken(jobs: Jobs) -> bool:
    """Whether a job that a person submitted has taken this one's place, and has a successor of its own."""
    ids = [ticket.job for ticket in jobs.tickets if ticket.command and ticket.job]
    return others.job_number() in ids[:-1] and others.job_number() != ids[-1] and jobs.unused is not None


def submit(jobs: Jobs, command: str, this_job: str | None, cwd: str, say: Callable[[str], None]) -> None:
    """Never twice, since a command that has failed or hung may have submitted its job all the same."""
    if not (ticket := jobs.issue(command=command, issued_by=this_job)):
        return
    if this_job and (found := _requeued_for_another(jobs, command, this_job, cwd)):
        other, its = found
        jobs.folder.amend(replace(ticket, job=its.job))
        say(f"This job has been requeued already, for {other}.")
        return
    environment = schedulers.find().environment_for_new_job() | {"HPCRUN_JOB_FOR": str(jobs.run.root)}
    with tempfile.TemporaryFile("w+", errors="replace") as output:  # a pipe would wait for all that it leaves running
        try:
            code = subprocess.run(
                command,
                shell=True,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=SUBMITTING_S,
                start_new_session=True,
            ).returncode
        except subprocess.TimeoutExpired:
            say(f"Warning: `{command}` did not end. See whether its job exists before you submit another.")
            return
        output.seek(0)
        said = output.read(2000).strip()
    if code:
        jobs.folder.amend(replace(ticket, refused=(why := f"`{command}` exited with code {code}: {said}".rstrip(": "))))
        say(f"The job could not be requeued: {why}\nFix that, and submit it again.")
    else:
        jobs.folder.amend(replace(ticket, job=others.number_in(said)))
        say(f"Requeued with `{command}`{f': {said}' if said else '.'}")


def _requeued_for_another(jobs: Jobs, command: str, this_job: str, cwd: str) -> tuple[RunDirectory, Ticket] | None:
    """One job script may hold several runs."""
    for other in new_directory.neighbours(jobs.run, cwd):
        with contextlib.suppress(HpcrunError, OSError):
            if (its := Jobs(other).unused) and (its.command, its.issued_by) == (command, this_job) and not its.refused:
                return other, its
    return None
