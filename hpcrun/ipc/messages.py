"""What the processes of one attempt tell each other. Records travel the same way; none of this is stored."""

from typing import Any, NamedTuple

from hpcrun.model.records import Stored

# Supervisor to script. An error comes as its `Errored` record.


class Briefing(NamedTuple):
    root: str
    attempt: int
    script: str
    settings: dict[str, Any]
    nonce: str
    workers: int
    recompute: bool
    from_top: bool
    rehearsal: Any  # the fields of a `Rehearsal`, or None
    run_began: float = 0.0  # in epoch seconds
    nodes: Any = None  # the fields of each `Node`; None on an engine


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


class Stop(NamedTuple):
    """To the script: no more outcomes will come. To a worker: its program is to save and exit."""


class Answer(NamedTuple):
    """The reply to a question from the script or from a worker."""

    value: Any


# Script to supervisor.


class OpenPool(NamedTuple):
    """On this machine's backends it comes with a socket to the pool's nursery, and on an engine with a `shipment`."""

    pool: int
    limit: int | None
    shipment: Any
    tries_per_worker: int | None = None


class ClosePool(NamedTuple):
    pool: int


class Submit(NamedTuple):
    """`submitted` holds the fields of a `Submitted`, which is journaled if it is `new`."""

    pool: int
    new: bool
    function: Stored | None
    spread: str
    holds_copy: bool  # of a random generator that an earlier candidate held in the same state
    submitted: Any
    need: Any = None  # the fields of a `Need`, if it has one of its own


class Waiting(NamedTuple):
    """The script can do nothing until it has more than the outcomes it `received`."""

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
    """To the `Asked` of that `number`."""

    number: int
    answer: Stored


class HasCallbacks(NamedTuple):
    """Whether any future of the script has a callback that has yet to run."""

    any: bool


class Replaying(NamedTuple):
    done: int
    total: int


class SavesIn(NamedTuple):
    """What a checkpoint of the search takes. One more is due at a stop, so the margin must hold it."""

    seconds: float


class Exiting(NamedTuple):
    """How the script sees its own end."""

    state: str
    reason: str | None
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


# Keeper to supervisor. It also says `Exited`.


class Forked(NamedTuple):
    script_pid: int


# To an importer, and from it to a loader.


class OpenNursery(NamedTuple):
    """Comes with the socket that the nursery is to use."""

    shipment: Any
    environment: dict[str, str]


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


class Holds(NamedTuple):
    """A sample of a worker's memory."""

    slot: int
    size: int


# Supervisor to worker, and back.


class Evaluate(NamedTuple):
    """`function` is None for the pool's own. `saves` holds [stage, number, state], oldest first."""

    id: int
    function: Stored | None
    spread: str
    holds_copy: bool
    candidate: Stored
    tries: int
    folder: str
    saves: list[Any]
    metrics: dict[str, float] | None
    signals_itself: bool  # a signal has cost it a try although nothing was stopping, so it may be its own doing
    grant: Any = None  # the fields of a `Grant`, where sizes are mixed


class Batch(NamedTuple):
    """The fields of several `Evaluate`s. `batches` describes the protocol."""

    orders: list[Any]
    until: float  # on the monotonic clock


class Declined(NamedTuple):
    """The rest of a batch will not start. This comes just before an outcome, or if `late` just after it."""

    late: bool


class Overdue(NamedTuple):
    """From an agent, in a worker's name: its batch's time has passed, and all that it had sent by then came before."""


class Report(NamedTuple):
    """This try's `number`th. If it `waits`, it is answered with a reason to stop, or None.

    `restored` counts the reports that a restored checkpoint came after.
    """

    number: int
    steps: int  # made since the last one that was sent
    metrics: dict[str, float]
    restored: int | None
    has_saved: bool
    waits: bool


class Loaded(NamedTuple):
    """A new worker has its function, and a time-out counts from now."""


class RunsProgram(NamedTuple):
    has_folder: bool


class Used(NamedTuple):
    cpu_s: float
    peak_bytes: int


class Save(NamedTuple):
    """A checkpoint is on disk. Answered with whether to pause."""

    stage: int
    number: int
    state: Stored
    took_s: float


class ShouldStop(NamedTuple):
    """Answered with whether to save by the evaluation's own means and return."""


class Ask(NamedTuple):
    """Answered with what the script replies."""

    question: Stored
    is_recorded: bool


class Printed(NamedTuple):
    log_size: int


class Returned(NamedTuple):
    """`may_be_signal`: it ran children, and one that is signalled may exit early, with any code."""

    result: Stored
    preview: Any
    text: str | None
    may_be_signal: bool = False
    stopped: str | None = None
    left_processes: bool = False


class Raised(NamedTuple):
    """`may_be_signal`: a signal aimed at the whole job could be the true cause."""

    message: str
    traceback: str
    exception: Stored | None
    may_be_signal: bool


class Paused(NamedTuple):
    folder_changed: bool
    saving_s: float | None  # what a program took from its stop signal to its exit
    may_be_signal: bool = False  # nobody asked it to: a stop signal reached its worker while it had children
    unsaved_s: float = 0.0  # since it last saved in its folder

    @property
    def left_processes(self) -> bool:
        """A child that lasts may have been ended by the signal, and the next evaluation would find it so."""
        return self.may_be_signal


# Between the supervisor and an engine's bridge.


class Seats(NamedTuple):
    """The slots that there are now. The script hears this too."""

    slots: list[int]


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
    Briefing
    | Result
    | Asked
    | Stop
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
    | Forked
    | OpenNursery
    | Spawn
    | Kill
    | Exited
    | Holds
    | Evaluate
    | Batch
    | Declined
    | Overdue
    | Report
    | Loaded
    | RunsProgram
    | Used
    | Save
    | ShouldStop
    | Ask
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
