"""What the driver tells the core. Each event comes with the seconds since the attempt began."""

from signal import Signals
from typing import TYPE_CHECKING, NamedTuple

from hpcrun.ipc.joining import JobReport, NodeSlots
from hpcrun.ipc.wire import Item
from hpcrun.model.endings import Reason

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge


class Decide(NamedTuple):
    """The core has been told all that had arrived, so it may check clocks and start work."""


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


class FromAttached(NamedTuple):
    link: int  # the number of the process's connection
    messages: list[Item]


class AttachedClosed(NamedTuple):
    link: int


class ReadAll(NamedTuple):
    """The answer to `ReadWorker`: all that the worker had sent by `as_of` has been told."""

    slot: int
    as_of: float


class SlotsChanged(NamedTuple):
    slots: list[int]
    by_node: list[NodeSlots] | None = None  # with `--join`


class FromJob(NamedTuple):
    report: JobReport


class BackendBroke(NamedTuple):
    why: str
    is_failure: bool = False  # the backend has given no usable worker; False if it has crashed


class SignalArrived(NamedTuple):
    number: Signals
    at: float  # when it arrived, which is long ago if the driver has been hanging


class StopAsked(NamedTuple):
    """The user has called `hpcrun stop`."""


class JobAnswered(NamedTuple):
    """The answer to `AskScheduler`. Both fields are None if there was none to be had."""

    stop_reason: Reason | None
    limit: float | None


class KillWaitKnown(NamedTuple):
    """The scheduler's time from its SIGTERM to its SIGKILL."""

    seconds: float


class EndingTakes(NamedTuple):
    """How long the mirror's last upload and the release of the claim are expected to take."""

    seconds: float


class CurvesRead(NamedTuple):
    """Gives the core a judge, which applies stop rules to what evaluations have reported.

    It comes just before the first report, so a run with no reports never reads its old journal.
    """

    judge: "Judge"


class WritingFailed(NamedTuple):
    """The run could not be written to. The attempt is over, with no record of its end."""


Event = (
    Decide
    | FromScript
    | ScriptExited
    | OwnSavesFound
    | FromWorker
    | FromAttached
    | AttachedClosed
    | ReadAll
    | SlotsChanged
    | FromJob
    | BackendBroke
    | SignalArrived
    | StopAsked
    | JobAnswered
    | KillWaitKnown
    | EndingTakes
    | CurvesRead
    | WritingFailed
)
