"""What the script hands over for evaluation, and the workers that it goes to."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcrun.identity.binding import bound_data, code_key, labels
from hpcrun.identity.fingerprint import CallArguments, fingerprint
from hpcrun.ipc.messages import SCRIPT_POOL
from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles, rules
from hpcrun.pickling.hooks import Reductions
from hpcrun.pickling.pieces import Pieces
from hpcrun.pickling.preview import short_repr
from hpcrun.pickling.rules import Rules
from hpcrun.script.client.links import Function, Link, PoolLimits
from hpcrun.worker.prepared import PoolWork


class Callee:
    """A function as the script's side knows it: its identity, and where its pickle is stored.

    Recorded results must match the identity, which is `name` and `bound`.
    """

    def __init__(self, function: Function, reductions: Reductions | None = None) -> None:
        if not callable(function):
            raise HpcrunError(f"{short_repr(function)} is not a function. Pass the function first.")
        self.function = function
        self.reductions = reductions or Reductions()  # how its bound data is taken apart
        self.name, self.parts = bound_data(function)
        # The fingerprint of each part of the bound data that counts, and that of them all.
        self.fingerprints = self._fingerprints(rules.current()) if self.parts else {}
        self.bound = _combined(self.fingerprints)
        # Stores the function where workers can load it. None if its pool's workers have it already.
        self.store: Callable[[], Stored] | None = None

    @functools.cached_property
    def code_key(self) -> object:
        return code_key(self.function)

    def bound_under(self, other: Rules) -> str:
        """The fingerprint of the bound data under other rules, such as an earlier attempt's."""
        return self.bound if other == rules.current() else _combined(self._fingerprints(other))

    def _fingerprints(self, under: Rules) -> dict[str, str]:
        called = labels(self.function) if under.ignored else {}
        with self.reductions:
            return {
                part: fingerprint(value, under)
                for part, value in self.parts.items()
                if called.get(part) not in under.ignored
            }


def _combined(fingerprints: dict[str, str]) -> str:
    return fingerprint(sorted(fingerprints.items())) if fingerprints else ""


class WorkerPool:
    """The workers of one call or executor. They are made when needed, so replay makes none."""

    starts_without_order = False  # see `ScriptAsPool`

    def __init__(self, link: Link, work: PoolWork, limits: PoolLimits | None = None) -> None:
        self._link = link
        self._work = work
        self._limits = limits or PoolLimits()
        self._number: int | None = None

    def open(self, first: Function | None = None) -> int:
        """Make the workers unless they exist, and return the pool's number.

        A pool with no function of its own is told the `first` one that it will be given.
        """
        if self._number is None:
            self._number = self._link.open_pool(self._work, self._limits, first)
        return self._number

    def close(self) -> None:
        if self._number is not None:
            self._link.close_pool(self._number)
            self._number = None


class ScriptAsPool(WorkerPool):
    """The script itself, which runs its recorded calls.

    While it `starts_without_order`, it runs a call as soon as it has submitted it.
    """

    def __init__(self, link: Link) -> None:
        super().__init__(link, PoolWork())
        self._number = SCRIPT_POOL


class PickledCandidate(NamedTuple):
    data: bytes | Pieces
    generators: pickles.Generators  # the random generators that the candidate holds
    fingerprint: str
    reductions: Reductions  # how it was taken apart, for any further look at it


class Call(NamedTuple):
    """A function with a candidate. With an id, it is an evaluation."""

    pool: WorkerPool
    callee: Callee
    candidate: Any
    spread: str = ""  # "*" if the candidate is a tuple of arguments, "**" if it has keywords too
    key: Function | None = None
    cost: Function | None = None
    resources: Function | None = None

    def of(self, candidate: Any) -> "Call":
        """The same call with another candidate. This is quicker than `_replace`."""
        return Call(
            self.pool, self.callee, candidate, self.spread, self.key, self.cost, self.resources
        )

    def pickled(self, reductions: Reductions | None = None) -> PickledCandidate:
        """Pickle the candidate, and take its fingerprint.

        A replay pickles too, although it needs only the fingerprint, because a class's own pickling
        code may change its object.
        """
        reductions = reductions or Reductions()
        generators: pickles.Generators = []
        if not self.key and (number := pickles.dumps_if_number(self.candidate)):
            return PickledCandidate(number, generators, self.fingerprint(), reductions)
        with reductions:
            data = pickles.dumps_candidate(self.candidate, generators)
            return PickledCandidate(data, generators, self.fingerprint(), reductions)

    def compared(self) -> Any:
        """What stands for the candidate in a comparison."""
        if self.key:
            return self.key(self.candidate)
        return CallArguments(self.candidate) if self.spread == "**" else self.candidate

    def fingerprint(self, under: Rules | None = None) -> str:
        return self.spread + fingerprint(self.compared(), under, lambdas_are_data=True)

    def cost_hint(self) -> float | None:
        if self.cost is None:
            return None
        given = self.cost(self.candidate)
        try:
            cost = float(given)
            if 0 <= cost < math.inf:
                return cost
        except (TypeError, ValueError):
            pass
        raise HpcrunError(
            f"cost() gave {short_repr(given)} for {short_repr(self.candidate)}. Return a number, "
            "zero or more."
        )
