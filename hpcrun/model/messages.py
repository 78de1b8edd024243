"""What the processes of one attempt tell each other. Records travel the same way; none of this is stored."""

from typing import Any, NamedTuple

from hpcrun.model.records import Stored

# Supervisor to script. Outcomes follow as `Finished` and `Errored` records.


class Briefing(NamedTuple):
    root: str
    attempt: int
    script: str
    args: list[str]
    seed: int
    nonce: str
    workers: int
    recompute: bool
    from_top: bool


class Stop(NamedTuple):
    """No more outcomes will come."""


class Answer(NamedTuple):
    """The reply to a question from the script or from a worker."""

    value: Any


# Script to supervisor.


class OpenPool(NamedTuple):
    """Comes with a socket to the pool's nursery."""

    pool: int
    limit: int


class ClosePool(NamedTuple):
    pool: int


class Submit(NamedTuple):
    """`submitted` holds the fields of a `Submitted`, which is journaled if it is `new`."""

    pool: int
    new: bool
    function: Stored | None
    spread: str
    submitted: Any


class Waiting(NamedTuple):
    """The script can do nothing until it has more than the outcomes it `received`."""

    received: int


class Cancel(NamedTuple):
    """Answered with the ids that were cancelled."""

    ids: list[int]
    running: bool


class IsRunning(NamedTuple):
    id: int


class Replaying(NamedTuple):
    done: int
    total: int


class Exiting(NamedTuple):
    state: str
    reason: str | None
    detail: str


# Supervisor to nursery, and back.


class Spawn(NamedTuple):
    """Comes with the socket that the new worker is to use."""

    slot: int


class Kill(NamedTuple):
    slot: int


class Exited(NamedTuple):
    """A process is gone. A negative `code` is the signal that killed it."""

    slot: int
    code: int


# Supervisor to worker, and back.


class Evaluate(NamedTuple):
    """`function` is None for the pool's own. `saves` holds [stage, number, state], oldest first."""

    id: int
    function: Stored | None
    spread: str
    candidate: Stored
    tries: int
    folder: str
    saves: list[Any]
    timeout_s: float | None


class Save(NamedTuple):
    """A checkpoint is on disk. Answered with whether to pause."""

    stage: int
    number: int
    state: Stored
    took_s: float


class ShouldStop(NamedTuple):
    """Answered with whether to save by the evaluation's own means and return."""


class Printed(NamedTuple):
    log_size: int


class Returned(NamedTuple):
    result: Stored
    preview: Any
    text: str | None


class Raised(NamedTuple):
    """`doubtful`: a signal aimed at the whole job could be the true cause."""

    message: str
    traceback: str
    exception: Stored | None
    doubtful: bool


class Paused(NamedTuple):
    folder_changed: bool


# From the script or a worker.


class Notice(NamedTuple):
    text: str


class StorageFailed(NamedTuple):
    text: str


Message = (
    Briefing
    | Stop
    | Answer
    | OpenPool
    | ClosePool
    | Submit
    | Waiting
    | Cancel
    | IsRunning
    | Replaying
    | Exiting
    | Spawn
    | Kill
    | Exited
    | Evaluate
    | Save
    | ShouldStop
    | Printed
    | Returned
    | Raised
    | Paused
    | Notice
    | StorageFailed
)
