"""The run's records of the jobs that were asked for. They are stored as JSON, by field name."""

from dataclasses import dataclass

from hpcrun.schedulers.base import array_of


@dataclass(frozen=True)
class Ticket:
    """The right to ask the scheduler for one job, and what came of asking.

    Tickets are numbered, and each number can be created once. So two processes that both find the
    run without a job cannot both submit one.
    """

    number: int
    # Unique, and passed to the scheduler. It finds the job if the scheduler's answer was lost.
    tag: str
    # When the ticket was issued, and the number of the run's latest attempt at that time.
    epoch: float
    after_attempt: int
    # A person asked for the job, so the counts toward --max-stalls and --max-attempts start again.
    by_person: bool = False
    # Overrides the job's own --resume, once.
    resume: str | None = None
    # The job's id. It is None until the scheduler has answered.
    job: str | None = None
    # Why the job was refused.
    refused: str | None = None
    # The scheduler never got the request, so the ticket counts for nothing.
    undelivered: bool = False
    # The job was refused because too many were queued. That is temporary, so it does not count
    # toward giving up.
    queue_was_full: bool = False

    # The last three are set only by --requeue-with. No scheduler is asked about such a job.
    command: str | None = None
    # The job that ran the command, and which start of it: a job that starts again keeps its id.
    issued_by: str | None = None
    issued_in_start: str | None = None

    def is_for(self, job_id: str) -> bool:
        """Whether the ticket got this job, or the array of which this job is a task."""
        return self.job in (job_id, array_of(job_id))


@dataclass(frozen=True)
class LeftAlone:
    """The decision to ask for no more jobs for a run, and why.

    It is stored because a scheduler forgets within minutes how a job ended. It holds until the run
    has a later attempt or ticket than those that it names.
    """

    attempt: int
    ticket: int
    reason: str
    detail: str
