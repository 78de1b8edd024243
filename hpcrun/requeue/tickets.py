"""A run's batch job: how to submit it again, and each time that was done. Stored as JSON, by field name."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Submission:
    """`script` is the path that the user gave; it is the run's copy that is submitted again."""

    script: str | None
    options: list[str]
    args: list[str]
    cwd: str
    array_task: str | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    run: str = ""  # where the run was, which is where the script will look for it


@dataclass(frozen=True)
class Ticket:
    """The right to ask for one job. Tickets are numbered and created once, so rivals cannot both submit.

    `job` is None until Slurm has answered. If it never did, the job can be found by `tag`, its comment.
    """

    number: int
    tag: str
    epoch: float
    after_attempt: int
    by_person: bool = False
    resume: str | None = None  # overrides the job's own --resume, once
    job: str | None = None
    refused: str | None = None
    undelivered: bool = False  # Slurm never got the request

    def covers(self, job: str) -> bool:
        return self.job in (job, job.partition("_")[0])


@dataclass(frozen=True)
class Verdict:
    """Why a run is left alone. Slurm forgets a job in minutes, so this is kept until something new happens."""

    attempt: int
    ticket: int
    reason: str
    detail: str
