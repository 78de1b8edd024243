"""Noticing that values have changed: take a snapshot of them twice, and compare the two."""

import pickle
from typing import Any, NamedTuple, TypeVar

from hpcrun.diagnostics.guard import guarded
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.pickling import generators, rules
from hpcrun.pickling.hooks import PublicAttributes, Reductions

K = TypeVar("K")
T = TypeVar("T")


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
