"""Facts: small values that one attempt leaves for the later ones, each under a key.

A `Sighted` record holds some, and a newer value replaces the older one. The keys and the values'
shapes are part of the disk format, and docs/format.md lists them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from hpcrun.model import codec
from hpcrun.model.records import Sighted, Stored

T = TypeVar("T")

Facts = Mapping[str, Any]  # a run's, by key, as JSON gives them


class Fact(Generic[T]):
    """A key, with the type of its value. Facts are read and recorded only through these."""

    def __init__(self, key: str, annotation: Any) -> None:
        self.key = key
        self._annotation = annotation

    def read(self, facts: Facts) -> T | None:
        """The fact's value among `facts`. None if no attempt has recorded it."""
        if self.key not in facts:
            return None
        value: T = codec.rebuild(self._annotation, facts[self.key])
        return value

    def record(self, value: T) -> Sighted:
        return Sighted({self.key: codec.as_stored(value)})


class Cut(NamedTuple):
    """A place to which the history was cut back."""

    submitted: int
    observed: int


class IdRange(NamedTuple):
    first: int
    end: int  # the id after the last


class FileVersion(NamedTuple):
    """What an input file held. A folder has only a digest, which is of its listing."""

    size: int
    modified_ns: int
    digest: str


class GlobalValue(NamedTuple):
    fingerprint: str
    shown: str  # a short repr


# These steer later attempts.

SEED = Fact[int]("seed", int)  # the seed with which the history was recorded
CUTS = Fact[list[Cut]]("cuts", list[Cut])
ROW_ORDER = Fact[list[IdRange]]("row order", list[IdRange])  # set once a sweep's rows have moved
# By function: the seconds between an evaluation's checkpoints, and the seconds that one takes.
PACES = Fact[dict[str, tuple[float, float]]]("paces", dict[str, tuple[float, float]])
SAVES_TO = Fact[list[str]]("saves to", list[str])  # folders, where a long job saves by itself
# True once an evaluation has noted output files. A run without it need not search its results for
# any.
HAS_OUTPUTS = Fact[bool]("has outputs", bool)
# The time from the start of a script's signal handler to its exit.
HANDLER_SAVE_S = Fact[float]("own save_s", float)
# The fingerprint of the first checkpoint that a long job made after it was last restored.
FIRST_STATE = Fact[str]("first own state", str)
# The CPU's model, and the versions of Python and of libraries, by name.
MACHINE = Fact[dict[str, str]]("machine", dict[str, str])


def cpu_count(module: str) -> Fact[int]:
    """What that module's `cpu_count` gave on the run's first machine."""
    return Fact(f"cpus/{module}", int)


def shared_value(digest: str) -> Fact[Stored]:
    """Where a large piece of a pickle is stored."""
    return Fact(f"value/{digest}", Stored)


# These only lead to warnings and estimates.

ADVICE = Fact[str]("advice", str)  # what would record the script's work, while nothing does
OWN_WORK_LEFT_S = Fact[float]("own work left_s", float)  # as of a long job's last checkpoint


def input_file(path: str) -> Fact[FileVersion]:
    return Fact(f"file/{path}", FileVersion)


def script_global(submitted: int, name: str) -> Fact[GlobalValue]:
    """A global of the script, as it was after that many submissions."""
    return Fact(f"global/{submitted}/{name}", GlobalValue)


def row_order(facts: Facts) -> list[int]:
    """A sweep's ids in its table's order. Empty unless rows have moved."""
    return [id for first, end in ROW_ORDER.read(facts) or () for id in range(first, end)]


def as_ranges(ids: Iterable[int]) -> list[IdRange]:
    ranges: list[IdRange] = []
    for id in ids:
        if ranges and ranges[-1].end == id:
            ranges[-1] = IdRange(ranges[-1].first, id + 1)
        else:
            ranges.append(IdRange(id, id + 1))
    return ranges
