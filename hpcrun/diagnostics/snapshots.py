"""Noticing that values have changed: take a snapshot of them twice, and compare the two."""

import itertools
import math
import pickle
from typing import Any, NamedTuple, TypeVar

from hpcrun import libraries
from hpcrun.diagnostics.guard import guarded
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.libraries.base import LARGE_ELEMENTS
from hpcrun.pickling import generators, rules
from hpcrun.pickling.attributes import children
from hpcrun.pickling.hooks import PublicAttributes, Reductions

K = TypeVar("K")
T = TypeVar("T")

_SMALL_PARTS = 1000  # a value with more parts, members or characters than this is large


class Change(NamedTuple):
    """A value's tokens in two snapshots."""

    old: Any
    new: Any


class Snapshot(dict[K, T]):
    """A small token for each of some values. A value's token changes when the value does.

    | Token | Shows | Is made by |
    |---|---|---|
    | A fingerprint | Any change inside the value, also between attempts | `of_fingerprints` |
    | A generator's state | A draw | `generator_token` |
    | A type, size or hash | A change at one path, quickly | `MutationDetector` |
    """

    def changes_to(self, later: "Snapshot[K, T]") -> dict[K, Change]:
        """The changes, in this snapshot's order.

        A value that only one of the two has counts as unchanged.
        """
        return {
            key: Change(token, later[key])
            for key, token in self.items()
            if key in later and later[key] != token
        }


def of_fingerprints(values: dict[str, Any]) -> Snapshot[str, str]:
    """A snapshot whose tokens are fingerprints. A value for which that fails is left out."""
    snapshot: Snapshot[str, str] = Snapshot()
    for name, value in values.items():
        if token := fingerprint_token(value, rules.current()):
            snapshot[name] = token
    return snapshot


def generator_token(generator: Any) -> int:
    return hash(pickle.dumps(generators.state_of(generator)))


@guarded(fallback=None)
def fingerprint_token(value: Any, under: rules.Rules) -> str | None:
    # A pickling hook can change its object, so a diagnostic should call none. But a run from before
    # rules 3 has tokens on record that were made with the hooks.
    reductions = PublicAttributes() if under.version >= 3 else Reductions()
    with reductions:
        return fingerprint(value, under)


def is_large(value: Any) -> bool:
    """Whether the value is too large to fingerprint at every call, or on the off chance.

    The search gives up early, so its time does not grow with the value's size.
    """
    parts = [value]
    for part in parts:  # the list grows as they are found
        if len(parts) > _SMALL_PARTS or _is_large_array(part):
            return True
        if type(part) in (str, bytes, bytearray, set, frozenset) and len(part) > _SMALL_PARTS:
            return True
        parts += [child for _, child in itertools.islice(children(part), _SMALL_PARTS)]
    return False


def _is_large_array(value: Any) -> bool:
    loaded = libraries.loaded()
    if any(library.is_array(value) for library in loaded):
        return math.prod(value.shape) >= LARGE_ELEMENTS
    return any(library.is_large(value) for library in loaded)
