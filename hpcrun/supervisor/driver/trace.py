"""A trace of the core's last events, which a developer can replay. docs/debugging.md says how.

The core is pure, so a copy of it and the events that it got since repeat all that it did.
"""

import functools
import io
import pickle
import re
import time
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.model.records import Record
from hpcrun.model.state import RunState
from hpcrun.planning.costs import CostModel
from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.events import CurvesRead, Event
from hpcrun.supervisor.core.instructions import Recorder
from hpcrun.system.time_budget import TimeBudget

# A part of the trace is full with so many events, or once the journal has grown by so much. The
# events hold all that the journal got, so the second limit bounds the memory that they take.
_FULL_EVENTS = 3000
_FULL_BYTES = 1 << 20
# A core with more evaluations in flight takes too long to copy. Its part then goes on growing, up
# to this many times the usual size, and after that a part begins which cannot be replayed.
_MOST_COPIED_EVALUATIONS = 2000
_MOST_OVERFULL = 10
# Copying the core may take this share of the time. Until the next copy is allowed, the part grows,
# up to `_MOST_OVERFULL` times its usual size.
_COPYING_SHARE = 0.005
_PACKAGES_OF_CORE = ("hpcrun.supervisor.core.", "hpcrun.planning.")

# The fields that hold the user's values, each with a maker of what it gets in their place.
_BLANKS: dict[str, Callable[[], Any]] = {
    "preview": type(None),
    "_fields": type(None),
    "cost": type(None),
    "value": type(None),
    "extremes": type(None),
    "seed": int,
    "metrics": dict,
    "facts": dict,
    "curve": list,
    "args": list,
    "argv": list,
    "environment": dict,
    "variables": dict,
}


class TimedEvent(NamedTuple):
    now: float
    event: Event


class Trace(NamedTuple):
    """What the file holds."""

    core: Attempt | None  # a copy from before these events; None if it was too large
    events: list[TimedEvent]


class MemoryJournal:
    """The `Recorder` of a copied core."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.listeners: list[Callable[[Record], None]] = []
        self.records: list[Record] = []

    def record(self, record: Record) -> None:
        self.records.append(record)
        self.state.apply(record, len(self.records))
        for listener in self.listeners:
            listener(record)


class _Part(NamedTuple):
    pickled_core: bytes | None
    events: list[tuple[float, Event]]
    journal_size: int  # the journal's size as this part began


class Tracer:
    """Keeps the latest events in two parts, so that a full one is there when a new one begins.

    A part is a copy of the core, and the events that the core has got since that copy.
    """

    def __init__(self, core: Attempt, recorder: Recorder, journal_size: int) -> None:
        self._core = core
        self._recorder = recorder
        self._earlier: _Part | None = None
        self._copying = TimeBudget(_COPYING_SHARE)
        self._begin_part(journal_size, self._pickled_core())

    def renew(self, journal_size: int) -> None:
        """Begin a new part, if that is due. Call it between two events."""
        by_events = len(self.events) / _FULL_EVENTS
        by_bytes = (journal_size - self._latest.journal_size) / _FULL_BYTES
        fullness = max(by_events, by_bytes)
        if fullness < 1:
            return
        is_small = len(self._core.evaluations.by_id) <= _MOST_COPIED_EVALUATIONS
        if (is_small and self._copying.is_due()) or fullness >= _MOST_OVERFULL:
            self._earlier = self._latest
            self._begin_part(journal_size, self._pickled_core() if is_small else None)

    def as_file(self) -> bytes:
        """The trace, with none of the user's values."""
        first = self._latest
        events = self._latest.events
        if self._earlier and (self._earlier.pickled_core or not self._latest.pickled_core):
            first = self._earlier
            events = self._earlier.events + events
        core = pickle.loads(first.pickled_core) if first.pickled_core else None
        file = io.BytesIO()
        _WithoutValues(file).dump(Trace(core, [TimedEvent(*pair) for pair in events]))
        return file.getvalue()

    def _begin_part(self, journal_size: int, pickled_core: bytes | None) -> None:
        # The driver appends each event here, with its time, before the core gets it.
        self.events: list[tuple[float, Event]] = []
        self._latest = _Part(pickled_core, self.events, journal_size)

    def _pickled_core(self) -> bytes:
        began = time.monotonic()
        file = io.BytesIO()
        _CorePickler(file, self._recorder, self._core.evaluations.judge).dump(self._core)
        self._copying.spend(time.monotonic() - began)
        return file.getvalue()


def load(path: Path) -> Trace:
    """Load a trace. It is a pickle, so loading it runs whatever it says."""
    with path.open("rb") as file:
        trace: Trace = _WithPseudonyms(file).load()
    return trace


class _CorePickler(pickle.Pickler):
    """Leaves out the journal's file, and what the core has learned from the user's values."""

    def __init__(self, file: io.BytesIO, recorder: Recorder, judge: object) -> None:
        super().__init__(file)
        self._recorder = recorder
        self._judge = judge

    def reducer_override(self, value: Any) -> Any:
        if value is self._recorder:
            return MemoryJournal, (self._recorder.state,)
        if value is self._judge:
            return _judge_without_rules, ()
        if type(value) is CostModel:
            return CostModel, ()
        if type(value).__module__.startswith(_PACKAGES_OF_CORE):
            _keep_attributes_quick(value)
        return NotImplemented


def _keep_attributes_quick(value: object) -> None:
    """Give an object a plain `__dict__`, before pickle asks for that.

    Asking makes a dict that shares its keys with the class. Python 3.11 then reads the
    object's attributes so slowly that the supervisor takes a seventh longer for each evaluation.
    """
    if hasattr(value, "__dict__") and not isinstance(value, Enum):
        value.__dict__ = dict(vars(value))


class _WithoutValues(pickle.Pickler):
    """Writes a number in place of each text that is not a word of hpcrun's own source.

    Equal texts get equal numbers. It also blanks the fields of `_BLANKS`, in place where the
    object is mutable, so give it only a copy of the core.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=3)  # later ones would pass classes' names through as texts
        self._numbers: dict[str, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not str or not value or value in _own_words():
            return None
        return self._numbers.setdefault(value, len(self._numbers))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CurvesRead:
            return CurvesRead, (_judge_without_rules(),)
        if not kind.__module__.startswith("hpcrun."):
            return NotImplemented
        fields = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "_fields", ())
        blanks = {name: _BLANKS[name]() for name in fields if name in _BLANKS}
        if blanks and isinstance(value, tuple):
            return kind, tuple(value._replace(**blanks))  # type: ignore[attr-defined]
        for name, blank in blanks.items():
            setattr(value, name, blank)
        return NotImplemented


class _WithPseudonyms(pickle.Unpickler):
    """Loads a trace, with a placeholder for each text that `_WithoutValues` has replaced."""

    def persistent_load(self, number: int) -> str:
        return f"<text {number}>"


def _judge_without_rules() -> Any:
    from hpcrun.model.settings import Settings
    from hpcrun.stop_rules.judge import Judge

    return Judge(Settings())


@functools.cache
def _own_words() -> frozenset[str]:
    words: set[str] = set()
    for path in Path(__file__).parents[2].rglob("*.py"):
        words.update(re.findall(r"[A-Za-z_]\w*", path.read_text(encoding="utf-8")))
    return frozenset(words)
