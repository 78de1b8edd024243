"""What hpcrun needs of a batch scheduler, in terms that belong to none of them.

A scheduler has three roles: `Allocation`, `Launcher` and `QueueManager`. Each is made from one
environment. Whatever asks the scheduler may raise `SchedulerError`, and may be slow.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from signal import Signals
from typing import NamedTuple, Protocol

from hpcrun.model.endings import Reason
from hpcrun.model.resources import Grant

Environment = Mapping[str, str]

# hpcrun gives these to the jobs that it submits: the directory of the run that the job is to go on
# with, and for a job of `--requeue-with` the tag of its ticket. A tag is a text by which the job
# can be found without its id.
JOB_FOR_VARIABLE = "HPCRUN_JOB_FOR"
JOB_TAG_VARIABLE = "HPCRUN_JOB_TAG"


class SchedulerError(Exception):
    """A request to the scheduler failed, which says nothing about any job.

    Unless the failure is `certain`, the request may have taken effect all the same. `unreachable`
    means that the scheduler never got it, and `queue_is_full` that the user has too many jobs.
    """

    def __init__(
        self,
        text: str,
        certain: bool = True,
        unreachable: bool = False,
        queue_is_full: bool = False,
    ) -> None:
        super().__init__(text)
        self.certain = certain
        self.unreachable = unreachable
        self.queue_is_full = queue_is_full


class RequeueForbidden(SchedulerError):
    """The job may not be requeued, so only a new one can follow it."""


class AsksForMore(SchedulerError):
    """A job asked for more than the one that it was to repeat, and has been cancelled."""


class Job(NamedTuple):
    """One start of a job. The id of task 3 in array 12 is `12_3`."""

    id: str
    restarts: int


def array_of(job_id: str) -> str:
    """The id that the job's submission got.

    That is the job's own, unless it is a task of an array.
    """
    return job_id.partition("_")[0]


def job_name(job_id: str) -> str:
    return f"job {job_id}"


def task_of(job_id: str) -> str | None:
    """The job's number within its array, or None if it is in no array."""
    return job_id.partition("_")[2] or None


class JobState(Enum):
    WAITING = auto()
    RUNNING = auto()  # also any other state that is neither waiting nor over
    CANCELLED = auto()
    ENDED = auto()  # over for any other reason than a cancel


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

    stopping: Reason | None = None  # why the scheduler is ending the job, if it is
    # When the job ends, in epoch seconds. Infinity means no limit, and None that it is unknown.
    end: float | None = None
    was_requeued: bool = False  # this can be true whatever the value of `stopping`


class Origin(NamedTuple):
    """How the job that we run in came about."""

    tag: str | None = None  # the tag that `submit` was given
    has_script: bool = False  # true of a batch job, and not of an interactive one
    submitted: int | None = None  # epoch seconds
    cwd: str | None = None
    details: Mapping[str, str] = {}  # in the scheduler's words, for `recover_submission`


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
    submitted_in: str = ""  # the folder to submit from, if it is not `cwd`
    cluster: str = ""  # empty unless the user has chosen a cluster
    # The remaining fields describe a job that hpcrun did not submit.
    request: dict[str, str] = field(default_factory=dict)  # what it had, in the scheduler's words
    lost: str = ""  # why it cannot be submitted again
    doubts: list[str] = field(default_factory=list)  # why a new job may differ from it


class JobScript(NamedTuple):
    """What `--sbatch` submits."""

    text: bytes
    options: list[str]  # for the submit command


class Receipt(NamedTuple):
    """A job that has just been submitted."""

    id: str
    cluster: str
    differences: list[str]  # how the job differs from the submission's `request`


class Queue(Protocol):
    """All of this user's jobs, asked for at most once however many runs want to know."""

    error: SchedulerError | None  # why that one request failed

    def jobs(self) -> list[ListedJob]:
        """The jobs that the scheduler lists. Raises `SchedulerError` if it cannot say."""

    def is_running(self, id: str, restarts: int) -> bool | None:
        """Whether that very start of a job still runs; None if the scheduler cannot say."""

    def is_suspended(self, id: str) -> bool:
        """Whether the job's processes are known to be frozen, and may wake."""

    def ending_of_forgotten(self, id: str) -> JobState | None:
        """How a job that is no longer listed ended, if the site keeps accounts.

        May raise `SchedulerError`.
        """

    def cancel(self, ids: Iterable[str]) -> None: ...


class Allocation(Protocol):
    """The job that this process runs in: its id, its end and its CPUs."""

    name: str  # the scheduler's name, for messages

    def this_job(self) -> Job | None: ...

    def planned_end(self) -> float | None:
        """The end that was set for the job when it started, in epoch seconds."""

    def cpus(self) -> int | None:
        """How many of this node's CPUs belong to the job."""

    def news(self, job: Job) -> JobNews: ...

    def kill_wait_s(self) -> float | None:
        """The time from the scheduler's last signal to its kill."""

    def environment_for_new_job(self) -> dict[str, str]:
        """The environment in which to submit another job from this one."""


class Task(NamedTuple):
    """One of the processes that a `Launcher` has started together."""

    launch: str  # the id that those processes share
    number: int
    size: int  # how many there are


class Launcher(Protocol):
    """Starts tasks on the nodes of the job that this process runs in, and signals them."""

    program: str | None  # the launcher's name; the tasks that it starts live on when it is killed
    # The variables in which it gives each task its number, among all and among those of its node.
    rank_variables: tuple[str, str] | None

    def is_in_job(self) -> bool: ...

    def nodes(self) -> int:
        """How many nodes this process can launch on."""

    def cpus_of_nodes(self) -> list[int] | None:
        """The CPUs of each node that this process can launch on, its own node first."""

    def name_of_node(self, number: int) -> str:
        """The name of that node in `cpus_of_nodes`. Call only if that is not None."""

    def memory_of_node(self, cpus: int) -> int | None:
        """The job's memory limit, in bytes, on a node where it has `cpus`. None if it has none."""

    def this_node(self) -> tuple[str | None, int]:
        """This node's name, and its number among the nodes of a launch."""

    def address_of_node(self, number: int) -> str:
        """Where the job's other nodes reach that one."""

    def launch_ranks(self, grant: Grant) -> tuple[list[str], dict[str, str]] | None:
        """What goes before an MPI program's command, and its environment. None outside a job."""

    def launch_on_each_node(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        """A command that runs `command` once on each node, and its environment."""

    def launch_failure(self, errors: bytes) -> str | None:
        """The line of a program's standard error that says that a task could not be started."""

    def says_out_of_memory(self, errors: bytes) -> bool:
        """Whether a program's standard error says that a task was killed for its memory."""

    def signal_tasks(self, launcher_pid: int, number: Signals) -> bool:
        """Signals the tasks of one launch, on every node. Returns False if there are none."""


class QueueManager(Protocol):
    """Submits, lists and requeues jobs, and finds out how one was submitted."""

    def this_job(self) -> Job | None:
        """The job that this process runs in, if it is one of this queue's."""

    def news(self, job: Job) -> JobNews: ...

    def origin(self, job: Job) -> Origin: ...

    def recover_submission(self, job: Job, origin: Origin) -> tuple[Submission, bytes]:
        """How to submit the job again, and the job's script."""

    def is_for_same_run(self, id: str, script: bytes, shares_array: bool) -> bool:
        """Whether a waiting job is sure to work on the same run as one that has this `script`.

        Both jobs were submitted in one folder. `shares_array` says that they are tasks of one
        array.
        """

    def as_one_job(self, submission: Submission, script: bytes) -> Submission:
        """The same submission, for one task if it is for an array."""

    def signal_obstacles(self, script: bytes | None) -> Iterator[str]:
        """Sentences on what keeps the scheduler's signals from reaching hpcrun.

        Looks at the job's `script` if one is given, and else at this process.
        """

    def warning_lead_s(self, submission: Submission, script: bytes) -> float | None:
        """How long before its end the job has asked to be warned."""

    def requeue(self, job: Job) -> None:
        """Requeue the job, unless it was cancelled. May raise `RequeueForbidden`."""

    def cluster(self) -> object:
        """A value that is equal for environments that reach the same cluster."""

    def queue(self, cluster: str = "") -> Queue: ...

    def write_job_script(
        self, options: str, command: list[str], name: str, has_many_jobs: bool
    ) -> JobScript:
        """A script that runs `command` here, with the user's `options` and what a drain needs."""

    def check_submission(self, words: list[str]) -> None:
        """Raises `SchedulerError` if the job would be refused."""

    def parse_submission(self, words: list[str]) -> tuple[Submission, bytes | None]:
        """Reads the arguments of the submit command.

        Also returns the job's script, if there is one.
        """

    def submit(self, submission: Submission, script: Path, tag: str, is_first: bool) -> Receipt:
        """Submits a job. After an error that is not `certain`, it can be looked for by its `tag`.

        Only the first job waits for what the user made it wait for. May raise `AsksForMore`.
        """
