"""What the driver tells the core. Each event comes with the time, in seconds from the start of the attempt."""

from signal import Signals
from typing import TYPE_CHECKING, NamedTuple

from hpcrun.ipc.wire import Item
from hpcrun.model.endings import Reason

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge


class Step(NamedTuple):
    """All that had arrived has been told. Only now does the core start work, and look at its clocks."""


class FromScript(NamedTuple):
    messages: list[Item]


class ScriptExited(NamedTuple):
    code: int  # negative for a signal


class OwnSavesFound(NamedTuple):
    """The answer to `LookForOwnSaves`, if the script has saved work."""

    at: float


class FromWorker(NamedTuple):
    slot: int
    messages: list[Item]


class ReadAll(NamedTuple):
    """The answer to `ReadWorker`: all that the worker had sent by `as_of` has been told."""

    slot: int
    as_of: float


class SlotsChanged(NamedTuple):
    slots: list[int]


class BackendBroke(NamedTuple):
    why: str
    is_failure: bool = False  # it has given no usable worker, rather than crashed


class Signalled(NamedTuple):
    number: Signals
    at: float  # when it arrived, which is long ago if the driver has been hanging


class StopAsked(NamedTuple):
    """By `hpcrun stop`."""


class JobAnswered(NamedTuple):
    """The answer to `AskScheduler`. Both fields are None if there was none to be had."""

    stopping: Reason | None
    limit: float | None


class KillWaitKnown(NamedTuple):
    seconds: float


class EndingTakes(NamedTuple):
    """The last upload and the release of the run, by the latest measurements."""

    seconds: float


class CurvesRead(NamedTuple):
    """Comes before the first report, so that a run which makes none never reads its old journal."""

    judge: "Judge"


class WritingFailed(NamedTuple):
    """The attempt is over, with no record of its end."""


Event = (
    Step
    | FromScript
    | ScriptExited
    | OwnSavesFound
    | FromWorker
    | ReadAll
    | SlotsChanged
    | BackendBroke
    | Signalled
    | StopAsked
    | JobAnswered
    | KillWaitKnown
    | EndingTakes
    | CurvesRead
    | WritingFailed
)
