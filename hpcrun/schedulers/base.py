"""What hpcrun needs of a batch scheduler, in terms that belong to none of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from signal import Signals
from typing import NamedTuple, Protocol

from hpcrun.model.endings import Reason
from hpcrun.model.resources import Grant

Environment = Mapping[str, str]


class SchedulerError(Exception):
    """A request failed, which says nothing about any job.

    Unless it is `certain`, the request may have taken effect. If `unreachable`, the scheduler never got it.
    """

    def __init__(self, text: str, certain: bool = True, unreachable: bool = False) -> None:
        super().__init__(text)
        self.certain = certain
        self.unreachable = unreachable


class RequeueForbidden(SchedulerError):
    """The job may not be requeued, so only a new one can follow it."""


class AsksForMore(SchedulerError):
    """A job asked for more than the one that it was to repeat, and has been cancelled."""


class Job(NamedTuple):
    """One start of a job. The id of a task in an array is `ARRAY_TASK`."""

    id: str
    restarts: int


def array_of(job_id: str) -> str:
    """The id that its submission got: its own, unless it is a task of an array."""
    return job_id.partition("_")[0]


def task_of(job_id: str) -> str | None:
    return job_id.partition("_")[2] or None


class JobState(Enum):
    WAITING = auto()
    RUNNING = auto()  # or in any other way not over
    CANCELLED = auto()
    ENDED = auto()  # for any other reason


class ListedJob(NamedTuple):
    """A job as the queue shows it."""

    id: str
    state: JobState
    restarts: int
    submitted: float
    cwd: str
    script: str
    tag: str

    @property
    def is_over(self) -> bool:
        return self.state in (JobState.CANCELLED, JobState.ENDED)


class JobNews(NamedTuple):
    """What the scheduler says of the job that we run in."""

    stopping: Reason | None = None
    end: float | None = None  # epoch seconds; infinity for no limit, and None if the answer does not tell
    was_requeued: bool = False  # whatever else is stopping it


class Origin(NamedTuple):
    """How the job that we run in came about."""

    tag: str | None = None  # as given to `submit`
    has_script: bool = False  # it is a batch job, not an interactive one
    submitted: int | None = None  # epoch seconds
    cwd: str | None = None
    details: Mapping[str, str] = {}  # the scheduler's own, for `recover_submission`


@dataclass(frozen=True)
class Submission:
    """How to submit a job. Stored as JSON, by field name.

    `script` is the path that the user gave; it is the run's copy that is submitted again.
    """

    script: str | None
    options: list[str]
    args: list[str]
    cwd: str
    array_task: str | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    run: str = ""  # where the run was, which is where the script will look for it
    submitted_in: str = ""  # where that is not `cwd`
    cluster: str = ""  # where the user has chosen one
    # Of a job that hpcrun did not submit:
    request: dict[str, str] = field(default_factory=dict)  # what it had, in the scheduler's words
    lost: str = ""  # why it cannot be submitted again
    doubts: list[str] = field(default_factory=list)  # why a new job may differ from it


class Receipt(NamedTuple):
    id: str
    cluster: str
    differences: list[str]  # from the submission's `request`


class Queue(Protocol):
    """All of this user's jobs, asked for at most once however many runs want to know."""

    error: SchedulerError | None  # of that one request

    def jobs(self) -> list[ListedJob]:
        """Raises `SchedulerError` if the scheduler cannot say."""

    def is_running(self, id: str, restarts: int) -> bool | None:
        """Whether that very start of a job still runs; None if the scheduler cannot say."""

    def is_suspended(self, id: str) -> bool:
        """Whether the job's processes are known to be frozen, and may wake."""

    def ending_of_forgotten(self, id: str) -> JobState | None:
        """How a job that is no longer listed ended, where the site keeps accounts. May raise `SchedulerError`."""

    def cancel(self, ids: Iterable[str]) -> None: ...


class Scheduler(Protocol):
    """A scheduler, as one environment reaches it. Whatever asks it may raise `SchedulerError`, and may be slow."""

    launcher: str | None  # the program that starts tasks, which live on when it is killed

    # The allocation that this process runs in. These ask nobody.

    def this_job(self) -> Job | None: ...

    def planned_end(self) -> float | None:
        """In epoch seconds, as it was when the job started."""

    def cpus(self) -> int | None:
        """Those of this node that are ours."""

    def nodes(self) -> int:
        """Those that this process can launch on."""

    def cpus_of_nodes(self) -> list[int] | None:
        """Of each that this process can launch on, its own first."""

    def launch_ranks(self, grant: Grant) -> tuple[list[str], dict[str, str]] | None:
        """What goes before an MPI program's command, and its environment. None outside a job."""

    def launch_failure(self, errors: bytes) -> str | None:
        """The line of a program's standard error, if any, in which the launcher says that it could not start a task."""

    def this_node(self) -> tuple[str | None, int]:
        """Its name, and its number among those of a launch."""

    def launch_on_each_node(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        """The command that does so, and its environment."""

    def signal_obstacles(self, script: bytes | None) -> Iterator[str]:
        """What can be seen, in this process or else in the job's `script`, to keep signals from reaching us."""

    def warning_lead_s(self, submission: Submission, script: bytes) -> float | None:
        """How long before its end the job has asked to be warned."""

    def environment_for_new_job(self) -> dict[str, str]: ...

    # The job that this process runs in.

    def news(self, job: Job) -> JobNews: ...

    def signal_tasks(self, launcher_pid: int, number: Signals) -> bool:
        """Those of one launch, on every node. False if it has none."""

    def kill_wait_s(self) -> float | None:
        """From its last signal to the kill."""

    def origin(self, job: Job) -> Origin: ...

    def recover_submission(self, job: Job, origin: Origin) -> tuple[Submission, bytes]:
        """How to submit it again, and its script."""

    def requeue(self, job: Job) -> None:
        """Never revives a job that was cancelled. May raise `RequeueForbidden`."""

    # Any job.

    def cluster(self) -> object:
        """Equal for environments that reach the same cluster."""

    def queue(self, cluster: str = "") -> Queue: ...

    def parse_submission(self, words: list[str]) -> tuple[Submission, bytes | None]:
        """From the arguments of its submit command; with the script, if there is one."""

    def submit(self, submission: Submission, script: Path, tag: str, is_first: bool) -> Receipt:
        """After an error that is not `certain`, the job can be looked for by its `tag`.

        Only the first job waits for what the user made it wait for. May raise `AsksForMore`.
        """
