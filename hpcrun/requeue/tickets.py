"""Each time that a job was asked for, and why none is any more. Stored as JSON, by field name."""

from dataclasses import dataclass

from hpcrun.schedulers.base import array_of


@dataclass(frozen=True)
class Ticket:
    """The right to ask for one job. Tickets are numbered and created once, so rivals cannot both submit.

    `job` is None until the scheduler has answered. If it never did, the job can be found by `tag`.
    """

    number: int
    tag: str
    epoch: float
    after_attempt: int
    by_person: bool = False
    resume: str | None = None  # overrides the job's own --resume, once
    job: str | None = None
    refused: str | None = None
    undelivered: bool = False  # the scheduler never got the request
    command: str | None = None  # of `--requeue-with`. Then no scheduler is asked about the job.
    issued_by: str | None = None  # the job that ran the command

    def covers(self, job: str) -> bool:
        return self.job in (job, array_of(job))


@dataclass(frozen=True)
class Verdict:
    """Why a run is left alone. A scheduler forgets a job in minutes, so this is kept until something new happens."""

    attempt: int
    ticket: int
    reason: str
    detail: str
