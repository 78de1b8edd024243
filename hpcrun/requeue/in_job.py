"""What an attempt does about the batch job that it runs in: note how it was submitted, and requeue it."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hpcrun.model.errors import HpcrunError, StorageError
from hpcrun.model.state import RunState
from hpcrun.requeue import policy
from hpcrun.requeue.jobs import Jobs, limits
from hpcrun.requeue.tickets import Ticket
from hpcrun.schedulers.slurm import commands, sbatch
from hpcrun.store.layout import RunDirectory

Say = Callable[[str], None]


@dataclass
class Arrival:
    """How this attempt came about."""

    job: commands.Job | None
    ticket: Ticket | None = None  # that asked for this job, unless an earlier attempt has used it
    known: bool = False  # the job is the run's own, rather than one that a person has just made
    fields: dict[str, str] = field(default_factory=dict)

    @property
    def automatic(self) -> bool:
        return self.known and not (self.ticket and self.ticket.by_person)


def arrive(run: RunDirectory) -> Arrival:
    if (job := commands.current_job()) is None:
        return Arrival(None)
    jobs = Jobs(run)
    ticket, fields = jobs.unused, {}
    if not (ticket and ticket.covers(job.id)):
        with contextlib.suppress(commands.SlurmError):
            fields = sbatch.describe(job)
        if not (ticket and fields.get("Comment") == ticket.tag):  # sbatch may not have given us its id
            ticket = None
    ours = any(earlier.covers(job.id) or earlier.tag == fields.get("Comment") for earlier in jobs.tickets)
    return Arrival(job, ticket, ours or job.restarts > 0 or _is_anothers(jobs) or _predates_stop(run, fields), fields)


def _is_anothers(jobs: Jobs) -> bool:
    """Whether hpcrun submitted this job for another run, as when one script holds several."""
    meant = RunDirectory.at(os.environ.get("HPCRUN_JOB_FOR", jobs.run.root))
    if meant != jobs.run and not jobs.attempt and Jobs(meant).unused:  # each new job would begin yet another
        raise HpcrunError(
            f"This job was submitted for {meant}, but its script begins {jobs.run}. "
            "Give the script a --dir that stays the same, and submit a job array with plain sbatch."
        )
    return meant != jobs.run


def _predates_stop(run: RunDirectory, fields: dict[str, str]) -> bool:
    with contextlib.suppress(OSError, KeyError, ValueError):
        return fields["BatchFlag"] != "0" and int(fields["SubmitTime"]) < int(run.stop_marker.stat().st_mtime)
    return False


def settle_in(run: RunDirectory, arrival: Arrival, say: Say) -> None:
    """CallArguments while holding the run."""
    if (job := arrival.job) is None:
        return
    for obstacle in sbatch.signal_obstacles():
        say(f"Warning: {obstacle}")
    folder = Jobs(run).folder
    submission, task = folder.submission(), job.id.partition("_")[2] or None
    if arrival.fields.get("BatchFlag", "0") != "0" and not (arrival.known and submission):
        try:
            folder.save(submission := sbatch.from_description(arrival.fields, job), sbatch.batch_script(job))
        except (commands.SlurmError, StorageError) as error:  # such as a home that nodes cannot write
            say(f"Warning: the job script could not be recorded ({error}), so hpcrun requeue cannot submit it.")
            return
    elif not arrival.known or submission is None:
        return
    elif submission.array_task != task:
        folder.save(replace(submission, array_task=task), None)
    if submission.script and sbatch.misses_warning(folder.script(submission).read_bytes()):
        say("Warning: without B:, the job's --signal goes only to tasks of srun. Write --signal=B:USR1@300.")


def depart(run: RunDirectory, job: commands.Job, state: RunState, requeue_asked: bool, say: Say) -> None:
    """CallArguments last, with the run saved and released: a requeue brings SIGTERM within milliseconds."""
    jobs, last = Jobs(run), state.attempts[-1]
    assert last.state and state.settings
    if run.stop_marker.exists():
        return
    if last.reason == "requeued":
        jobs.issue(job=job.id)
    elif requeue_asked and policy.wants_own_requeue(last.state, last.reason):
        tries = policy.count_tries(state.attempts, jobs.tickets)
        if why := policy.reason_to_give_up(tries, limits(state.settings)):
            jobs.give_up(why, state.settings.on_end, say)
        elif ticket := jobs.issue(job=job.id):
            try:
                _requeue(jobs, ticket, job, say)
            except commands.SlurmError as error:
                say(f"The job could not be requeued: {error}. Try again with: hpcrun requeue {run}")


def _requeue(jobs: Jobs, ticket: Ticket, job: commands.Job, say: Say) -> None:
    say(f"Requeueing job {job.id}.")
    try:
        commands.requeue(job)
    except commands.SlurmError as error:
        submission = jobs.folder.submission()
        if "disabled" not in str(error) or submission is None:
            jobs.folder.amend(replace(ticket, undelivered=error.certain))
            raise
        info = commands.query([job.id]).get(job.id)
        if info is None or commands.why_signalled(job, info) != "cancelled":
            jobs.folder.amend(ticket := replace(ticket, job=None))
            say(f"This job may not be requeued, so job {jobs.submit(ticket, submission)} follows it.")
