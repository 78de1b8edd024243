"""What the script hands over for evaluation, and the workers that it goes to."""

import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Stored
from hpcrun.pickling import rules
from hpcrun.pickling.binding import bound_data, labels, underlying
from hpcrun.pickling.fingerprint import CallArguments, fingerprint
from hpcrun.pickling.preview import short_repr
from hpcrun.pickling.reach import names_in
from hpcrun.pickling.rules import Rules
from hpcrun.script.links import Function, Link, PoolLimits
from hpcrun.worker.prepared import PoolWork


class Callee:
    """A function, with the identity that its recorded results must match."""

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise HpcrunError(f"{short_repr(function)} is not a function. Pass the function first.")
        self.function = function
        self.name, self.parts = bound_data(function)
        self.fingerprints = self._fingerprints(rules.current) if self.parts else {}  # of the parts that count
        self.bound = _combined(self.fingerprints)

    @functools.cached_property
    def code_key(self) -> object:
        """Tells apart functions of one name that may read different globals, as two lambdas do."""
        functions = (underlying(one) for one in (self.function, *self.parts.values()))
        return self.name, *(names_in(one.__code__) for one in functions if type(one) is FunctionType)

    def bound_under(self, other: Rules) -> str:
        return self.bound if other == rules.current else _combined(self._fingerprints(other))

    def _fingerprints(self, under: Rules) -> dict[str, str]:
        called = labels(self.function) if under.ignored else {}
        return {
            part: fingerprint(value, under)
            for part, value in self.parts.items()
            if called.get(part) not in under.ignored
        }


def _combined(fingerprints: dict[str, str]) -> str:
    return fingerprint(sorted(fingerprints.items())) if fingerprints else ""


class WorkerPool:
    """Forked only when needed, so that replay forks nothing."""

    def __init__(self, link: Link, work: PoolWork, limits: PoolLimits | None = None) -> None:
        self._link = link
        self._work = work
        self._limits = limits or PoolLimits()
        self._number: int | None = None

    def open(self, first: Function | None = None) -> int:
        """A pool with no function of its own is told the `first` that it will be given."""
        if self._number is None:
            self._number = self._link.open_pool(self._work, self._limits, first)
        return self._number

    def close(self) -> None:
        if self._number is not None:
            self._link.close_pool(self._number)
            self._number = None


class Call(NamedTuple):
    """`shipped` gives the pickled function, where that is not the pool's own."""

    pool: WorkerPool
    callee: Callee
    candidate: Any
    spread: str = ""
    key: Function | None = None
    cost: Function | None = None
    shipped: Callable[[], Stored] | None = None
    resources: Function | None = None

    def of(self, candidate: Any) -> "Call":
        return Call(self.pool, self.callee, candidate, self.spread, self.key, self.cost, self.shipped, self.resources)

    def compared(self) -> Any:
        """What stands for the candidate in a comparison."""
        if self.key:
            return self.key(self.candidate)
        return CallArguments(self.candidate) if self.spread == "**" else self.candidate

    def fingerprint(self, under: Rules | None = None) -> str:
        return self.spread + fingerprint(self.compared(), under, lambdas_are_data=True)

    def hint(self) -> float | None:
        if self.cost is None:
            return None
        given = self.cost(self.candidate)
        try:
            if 0 <= (cost := float(given)) < math.inf:
                return cost
        except (TypeError, ValueError):
            pass
        raise HpcrunError(
            f"cost() gave {short_repr(given)} for {short_repr(self.candidate)}. Return a number, zero or more."
        )
