"""What the core tells the driver to do, in order. No message leaves before the records made so far are written."""

from collections.abc import Callable
from signal import Signals
from typing import NamedTuple, Protocol

from hpcrun.ipc.messages import ClosePool, OpenPool
from hpcrun.ipc.wire import Item
from hpcrun.model.records import Record
from hpcrun.model.state import RunState


class Recorder(Protocol):
    """The journal's buffer. Records go here at once and not as instructions, because the core's next decision reads
    the state that they fold to. It does no I/O: the driver writes the buffer out."""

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
    """Read all that it has sent and then say `ReadAll`, on a backend where that can be done."""

    slot: int


class KillScript(NamedTuple):
    """With all that it has started."""


class SignalScript(NamedTuple):
    """Have its own handler run, if it has one."""

    signal: Signals


class LookForOwnSaves(NamedTuple):
    """Among the files that the script has written."""


class SyncJournal(NamedTuple):
    pass


class AskScheduler(NamedTuple):
    """About this job, without waiting."""


class Say(NamedTuple):
    text: str


Instruction = (
    ToScript
    | ToWorker
    | StartWorker
    | KillWorker
    | ReadWorker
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
