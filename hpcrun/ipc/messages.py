"""What the processes of one attempt tell each other. Records travel too; messages aren't stored."""

from enum import Enum
from typing import Any, NamedTuple

from hpcrun.ipc.joining import NodeSlots
from hpcrun.model.endings import Reason, State
from hpcrun.model.records import Stored, Submitted
from hpcrun.model.resources import Grant, Need, Node
from hpcrun.model.settings import Rehearsal, Settings

# The script runs its recorded calls itself. For those calls it counts as a pool and as a worker in
# a slot, with these numbers.
SCRIPT_POOL = 0
SCRIPT_SLOT = -1

# Supervisor to script. An error comes as its `Errored` record.


class AttemptConfig(NamedTuple):
    root: str
    attempt: int
    script: str
    settings: Settings
    nonce: str  # the run's random id
    workers: int
    recompute: bool
    from_top: bool
    rehearsal: Rehearsal | None
    run_began: float = 0.0  # in epoch seconds
    nodes: list[Node] | None = None  # None with Dask or Ray, which are called engines
    attach_address: str = ""  # an `attaching.Address`, unless the supervisor could open no port
    cwd: str = ""  # where the script starts: the settings' folder, unless that is gone
    takes_jobs: bool = False  # the attempt has `--join`


class Result(NamedTuple):
    """All that the script needs of a `Finished`."""

    id: int
    result: Stored


class Asked(NamedTuple):
    """An evaluation's `Ask`, passed on."""

    id: int
    number: int
    question: Stored
    is_recorded: bool


class NoMoreOutcomes(NamedTuple):
    """The attempt is stopping, and the script has been sent every outcome that it will get."""


class Answer(NamedTuple):
    """The reply to a question from the script or from a worker."""

    value: list[int] | dict[str, float] | bool | str | None


# Script to supervisor.


class Shipment(NamedTuple):
    """Where to find a pool's function, and the script's surroundings."""

    config: AttemptConfig
    function: Stored
    cwd: str
    path: list[str]
    argv: list[str]
    options: dict[str, Any]  # the libraries' options
    modules: list[str]  # these are imported before any worker is forked
    preloads: bool  # whether the function may be loaded before that too
    reloads: int  # how often the script has reloaded modules of its own
    # What the script has set in its environment; None for what it has removed.
    variables: dict[str, str | None]


class OpenPool(NamedTuple):
    """Opens a pool. It comes with a socket to its nursery, or on an engine with a `shipment`."""

    pool: int
    limit: int | None
    shipment: Shipment | None
    tries_per_worker: int | None = None


class ClosePool(NamedTuple):
    pool: int


class Submit(NamedTuple):
    """Asks for an evaluation in `pool`. The record `submitted` is journaled if it is `new`."""

    pool: int
    new: bool
    function: Stored | None
    spread: str  # "*" if the candidate is a tuple of arguments, "**" if it has keywords too
    # The candidate holds a random generator that an earlier candidate held in the same state.
    repeats_generator: bool
    submitted: Submitted
    need: Need | None = None  # None unless it has a need of its own
    starts_without_order: bool = False  # it is a brief recorded call, which is running already


class Waiting(NamedTuple):
    """The script has `received` so many outcomes, and can do nothing until it gets another."""

    received: int


class Cancel(NamedTuple):
    """Answered with the ids that were cancelled."""

    ids: list[int]
    running: bool


class IsRunning(NamedTuple):
    id: int


class AwaitJournal(NamedTuple):
    """Answered once all that came before it is written."""


class Reply(NamedTuple):
    """The script's reply to the `Asked` of that `number`."""

    number: int
    answer: Stored


class HasCallbacks(NamedTuple):
    """Whether any future of the script has a callback that has yet to run."""

    any: bool


class Replaying(NamedTuple):
    done: int
    total: int


class SavesIn(NamedTuple):
    """How long a checkpoint of the search takes.

    One is due at a stop, so the margin before the deadline must leave time for it.
    """

    seconds: float


class Exiting(NamedTuple):
    """How the script sees its own end."""

    state: State
    reason: Reason | None
    detail: str


class Handling(NamedTuple):
    """The script's own handler of this signal is about to run."""

    signal: str


class SavesTo(NamedTuple):
    """Folders in which the script may be saving by its own means."""

    folders: list[str]


class MayPause(NamedTuple):
    """The script has checkpointed work of its own. Answered with whether to suspend here."""

    interval_s: float
    save_s: float


class Advice(NamedTuple):
    """What would record the work of a script that has recorded nothing so far."""

    text: str
    is_certain: bool  # else the script may yet come to work that is recorded


# Keeper to supervisor. It also says `Exited`.


class Forked(NamedTuple):
    script_pid: int


# To an importer, and from it to a loader.


class OpenNursery(NamedTuple):
    """Comes with the socket that the nursery is to use."""

    shipment: Shipment
    environment: dict[str, str]
    slots: int = 1  # how many workers it may have


# Supervisor to nursery, and back.


class Spawn(NamedTuple):
    """Comes with the socket that the new worker is to use."""

    slot: int
    environment: dict[str, str]
    memory_limit: int | None


class Kill(NamedTuple):
    slot: int


class Exited(NamedTuple):
    """A process is gone. A negative `code` is the signal that killed it.

    A worker that was `lost` went for reasons that need not be its evaluation's.
    """

    slot: int
    code: int
    lost: bool = False


class MemorySample(NamedTuple):
    """A sample of a worker's memory."""

    slot: int
    size: int


# Supervisor to worker, and back.


class EarlierSave(NamedTuple):
    """A checkpoint from an earlier try of an evaluation."""

    stage: int
    number: int
    state: Stored


class Evaluate(NamedTuple):
    """The order to run one try of an evaluation.

    `function` is None for the pool's own. `saves` has the oldest first.
    """

    id: int
    function: Stored | None
    spread: str
    repeats_generator: bool
    candidate: Stored
    tries: int
    folder: str
    saves: list[EarlierSave]
    metrics: dict[str, float] | None
    # A signal has cost the evaluation a try although nothing was stopping, so the evaluation may
    # have sent that signal itself.
    signals_itself: bool
    grant: Grant | None = None  # None unless sizes are mixed
    has_run_before: bool = False  # in the folder that it has now
    stop_in_s: float | None = None  # until a program would be told to stop, if there is a limit

    @classmethod
    def first_try(cls, id: int, folder: str) -> "Evaluate":
        """An order that a process makes for itself, when it has its function and candidate."""
        return cls(
            id,
            function=None,
            spread="",
            repeats_generator=False,
            candidate="",
            tries=1,
            folder=folder,
            saves=[],
            metrics=None,
            signals_itself=False,
        )


class Batch(NamedTuple):
    """Several brief evaluations. `batches` describes the protocol."""

    orders: list[Evaluate]
    until: float  # the latest time to start one of them, on the monotonic clock


class StopProgram(NamedTuple):
    """The worker's program is to save and exit."""

    cut_in_s: float | None = None  # how long the program has for that, if it is known


class Declined(NamedTuple):
    """The rest of a batch will not start. This comes just before an outcome, or `late` after it."""

    late: bool


class Overdue(NamedTuple):
    """From an agent, in a worker's name: its batch's time has passed.

    All that the worker had sent by then has come before this.
    """


class Report(NamedTuple):
    """Metrics that an evaluation reports. It is this try's `number`th report.

    If it `waits`, it is answered with a reason to stop, or None. `restored` is the number of
    reports that had been made when the restored checkpoint was saved.
    """

    number: int
    steps: int  # made since the last one that was sent
    metrics: dict[str, float]
    restored: int | None
    has_saved: bool  # the try goes on from files in its folder, or an attached process's checkpoint
    waits: bool
    is_printed: bool = False  # the metrics were read from a program's output


class AskMetrics(NamedTuple):
    """Answered with what the processes that have attached to the evaluation have reported."""


class FunctionLoaded(NamedTuple):
    """A new worker has its function, and a time-out counts from now."""

    host: str | None = None  # on an engine


class RunsProgram(NamedTuple):
    """The try starts a program, which may have a folder to save in."""

    has_folder: bool


class Used(NamedTuple):
    """The CPU time and the peak memory that a try has used."""

    cpu_s: float
    peak_bytes: int


class Save(NamedTuple):
    """A checkpoint is on disk. Answered with whether to pause."""

    stage: int
    number: int
    state: Stored
    took_s: float


class ShouldStop(NamedTuple):
    """Answered with whether the evaluation should save by its own means and return."""


class Ask(NamedTuple):
    """An evaluation's question to the script. Answered with what the script replies."""

    question: Stored
    is_recorded: bool


class Echo(NamedTuple):
    """Sent back as it is, so that a worker can discard stale answers by reading up to it.

    No answer to an earlier question follows it.
    """

    token: str


class Printed(NamedTuple):
    """The slot's log has grown to this size. The next try's output begins there."""

    log_size: int


class Evidence(str, Enum):
    """What was seen of a try that bears on whether a stop signal caused its outcome.

    `supervisor.core.attribution` decides what follows from it.
    """

    # It ran child processes. One that is signalled may exit early, with any code.
    HAD_CHILDREN = "had children"
    # Its error is one that a signal brings about: an exit, a lost connection, a failed program.
    ABRUPT_ERROR = "abrupt error"
    # A stop signal reached its worker, and so its children or a library's handler.
    SIGNALLED = "signalled"
    WORKER_DIED = "worker died"


class Returned(NamedTuple):
    result: Stored
    preview: Any
    text: str | None
    evidence: Evidence | None = None
    stopped: str | None = None
    left_processes: bool = False
    left_files: bool = False  # the evaluation has left files in its folder
    outputs: dict[str, list[int]] | None = None  # as in `Finished`
    draws: Stored | None = None  # likewise


class Raised(NamedTuple):
    message: str
    traceback: str
    exception: Stored | None
    evidence: Evidence | None = None
    draws: Stored | None = None  # as in `Finished`
    lacked_memory: bool = False


class Paused(NamedTuple):
    folder_changed: bool
    saving_s: float | None  # the time from a program's stop signal to its exit
    evidence: Evidence | None = None  # None if it was asked to pause
    unsaved_s: float = 0.0  # the time since it last saved in its folder
    is_unfinished: bool = False  # its program has ended by itself, and is to run again

    @property
    def left_processes(self) -> bool:
        """Whether to replace the worker, as after a `Returned` that has left processes.

        The signal may have ended a lasting child, which the next evaluation would miss.
        """
        return self.evidence is not None


# Between the supervisor and an engine's bridge.


class Seats(NamedTuple):
    """The slots that there are now. The script hears this too."""

    slots: list[int]
    by_node: list[NodeSlots] | None = None  # from the bridge of an attempt with `--join`


class Relayed(NamedTuple):
    """An encoded message to or from the worker of `pool` in `slot`."""

    slot: int
    pool: int
    line: str


# From the script or a worker.


class Notice(NamedTuple):
    text: str


class Warn(NamedTuple):
    """Shown unless the run has had it before, and kept for `status`."""

    text: str


class StorageFailed(NamedTuple):
    text: str


class LimitReached(NamedTuple):
    """The machine has no room for another worker or program. A nursery says this too."""

    text: str


Message = (
    AttemptConfig
    | Result
    | Asked
    | NoMoreOutcomes
    | StopProgram
    | Answer
    | OpenPool
    | ClosePool
    | Submit
    | Waiting
    | Cancel
    | IsRunning
    | AwaitJournal
    | Reply
    | HasCallbacks
    | Replaying
    | SavesIn
    | Exiting
    | Handling
    | SavesTo
    | MayPause
    | Advice
    | Forked
    | OpenNursery
    | Spawn
    | Kill
    | Exited
    | MemorySample
    | Evaluate
    | Batch
    | Declined
    | Overdue
    | Report
    | AskMetrics
    | FunctionLoaded
    | RunsProgram
    | Used
    | Save
    | ShouldStop
    | Ask
    | Echo
    | Printed
    | Returned
    | Raised
    | Paused
    | Seats
    | Relayed
    | Notice
    | Warn
    | StorageFailed
    | LimitReached
)
