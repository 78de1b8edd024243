"""What the core tells the driver to do, in order.

No message leaves before the records that have been made so far are written.
"""

from collections.abc import Callable
from signal import Signals
from typing import NamedTuple, Protocol

from hpcrun.ipc.joining import JobOrder
from hpcrun.ipc.messages import ClosePool, OpenPool
from hpcrun.ipc.wire import Item
from hpcrun.model.records import Record, Stored
from hpcrun.model.state import RunState


class Recorder(Protocol):
    """The journal's buffer, which the driver writes out.

    Records go here at once, and not as instructions, because the core's next decision reads the
    state that they fold to.
    """

    state: RunState
    listeners: list[Callable[[Record], None]]

    def record(self, record: Record) -> None: ...


class ToScript(NamedTuple):
    message: Item


class ToWorker(NamedTuple):
    slot: int
    message: Item  # a batch's `until` is in the attempt's time


class StartWorker(NamedTuple):
    pool: int
    slot: int


class KillWorker(NamedTuple):
    slot: int


class ReadWorker(NamedTuple):
    """Read all that the worker has sent and then say `ReadAll`, if the backend can do that."""

    slot: int


class ToAttached(NamedTuple):
    link: int
    message: Item


class EndAttached(NamedTuple):
    """Close an attached process's connection, at which the process kills itself."""

    link: int


class DeleteFiles(NamedTuple):
    """Delete the files of a checkpoint that no record names."""

    checkpoint: Stored


class KillScript(NamedTuple):
    """Kill the script, with all that it has started."""


class SignalScript(NamedTuple):
    """Have the script's own handler of this signal run, if it has one."""

    signal: Signals


class LookForOwnSaves(NamedTuple):
    """Look whether a long job has saved work in files of its own."""


class SyncJournal(NamedTuple):
    pass


class AskScheduler(NamedTuple):
    """Ask about this job, without waiting for the answer."""


class Say(NamedTuple):
    text: str


Instruction = (
    ToScript
    | ToWorker
    | StartWorker
    | KillWorker
    | ReadWorker
    | ToAttached
    | EndAttached
    | DeleteFiles
    | JobOrder
    | OpenPool
    | ClosePool
    | KillScript
    | SignalScript
    | LookForOwnSaves
    | SyncJournal
    | AskScheduler
    | Say
)
Instruct = Callable[[Instruction], None]
