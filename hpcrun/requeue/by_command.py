"""`--requeue-with`: a job submits its successor by the user's own command, on any scheduler."""

import contextlib
import socket
import subprocess
import tempfile
from dataclasses import replace
from typing import NamedTuple

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.state import RunState
from hpcrun.model.text import Say
from hpcrun.requeue import location_notes, new_directory
from hpcrun.requeue.jobs import SUBMITTING_S, Jobs
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers import others
from hpcrun.schedulers.base import JOB_FOR_VARIABLE, JOB_TAG_VARIABLE, array_of
from hpcrun.store.layout import RunDirectory
from hpcrun.system import helpers, process_table

_KEPT_OUTPUT = 2000  # characters of what the command prints


class _Answer(NamedTuple):
    exit_code: int
    output: str


class _OtherRunsTicket(NamedTuple):
    run: RunDirectory
    ticket: Ticket


def awaited_ticket(jobs: Jobs, state: RunState) -> Ticket | None:
    """The latest ticket, if the command has submitted a job for it that has yet to come.

    Unlike `Jobs.open_ticket` it may be older than the last attempt, since a person may have resumed
    the run while the job waited.
    """
    if not jobs.tickets:
        return None
    latest = jobs.tickets[-1]
    is_used = any(attempt.ticket == latest.number for attempt in state.attempts)
    if latest.command and not latest.refused and not is_used:
        return latest
    return None


def is_overtaken(jobs: Jobs) -> bool:
    """Whether a job that a person submitted has taken this one's place, and has a successor."""
    submitted = [ticket.job for ticket in jobs.tickets if ticket.command and ticket.job]
    this_job = others.job_number()
    has_later_job = this_job in submitted and this_job != submitted[-1]
    return has_later_job and jobs.open_ticket is not None


def submit(jobs: Jobs, command: str, this_job: str | None, cwd: str, say: Say) -> None:
    """Run the command that submits the next job.

    It is never tried twice, since a command that failed or hung may have submitted its job.
    """
    ticket = jobs.issue_ticket(command=command, issued_by=this_job, issued_in_start=_this_start())
    if ticket is None:
        return
    if this_job and (shared := _find_shared_successor(jobs, ticket, cwd)):
        _record_job(jobs, ticket, command, shared.ticket.job)
        say(f"This job has been requeued already, for {shared.run}.")
        return
    jobs.write_location_note(ticket.tag)
    try:
        answer = _run_command(command, jobs.run, ticket, cwd)
    except subprocess.TimeoutExpired:
        say(
            f"Warning: `{command}` did not end. "
            "See whether its job exists before you submit another."
        )
        return
    if answer.exit_code:
        why = f"`{command}` exited with code {answer.exit_code}: {answer.output}".rstrip(": ")
        jobs.files.update_ticket(replace(ticket, refused=why))
        say(f"The job could not be requeued: {why}\nFix that, and submit it again.")
        return
    _record_job(jobs, ticket, command, others.number_in(answer.output))
    ending = f": {answer.output}" if answer.output else "."
    say(f"Requeued with `{command}`{ending}")


def _run_command(command: str, run: RunDirectory, ticket: Ticket, cwd: str) -> _Answer:
    ours = {JOB_FOR_VARIABLE: str(run.root), JOB_TAG_VARIABLE: ticket.tag}
    environment = schedulers.find_allocation().environment_for_new_job() | ours
    # Not a pipe: reading one to its end would wait for whatever the command leaves running.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        done = helpers.run(
            command,
            SUBMITTING_S,
            shell=True,
            cwd=cwd,
            env=environment,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        return _Answer(done.returncode, output.read(_KEPT_OUTPUT).strip())


def _record_job(jobs: Jobs, ticket: Ticket, command: str, number: str | None) -> None:
    jobs.files.update_ticket(replace(ticket, job=number))
    if number:
        # Many schedulers pass no variables on. The job then knows its number, but not its tag.
        jobs.write_location_note(location_notes.address_of_submitted(command, number))


def _this_start() -> str | None:
    """A text that tells this start of the job from its other starts.

    Slurm counts a job's restarts. The other schedulers give each start a new session.
    """
    job = schedulers.find_queue_manager().this_job()
    if job and not others.job_id():
        return f"restart {job.restarts}"
    session = process_table.session_identity()
    return session and f"session {session} on {socket.gethostname()}"


def _find_shared_successor(jobs: Jobs, ours: Ticket, cwd: str) -> _OtherRunsTicket | None:
    """A neighbouring run's ticket that has already asked for the job that `ours` would ask for.

    One job script may hold several runs, and only the first of them is to submit it again.
    """
    for other in new_directory.neighbours(jobs.run, cwd):
        with contextlib.suppress(HpcrunError, OSError):
            theirs = Jobs(other).open_ticket
            if theirs and _is_for_the_same_job(theirs, ours):
                return _OtherRunsTicket(other, theirs)
    return None


def _is_for_the_same_job(theirs: Ticket, ours: Ticket) -> bool:
    """Whether another run's ticket is for a job that is still to come, and that ours would ask for.

    A command may have this same job started again. The other run's ticket from an earlier start
    has then been honoured already, although it looks open until the script reaches that run.
    """
    if theirs.refused or theirs.command != ours.command or theirs.issued_by != ours.issued_by:
        return False
    is_for_a_new_job = theirs.job not in (None, array_of(ours.issued_by or ""))
    is_from_this_start = (
        ours.issued_in_start is not None and theirs.issued_in_start == ours.issued_in_start
    )
    return is_for_a_new_job or is_from_this_start
