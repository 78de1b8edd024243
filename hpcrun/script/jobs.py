"""What the script hands over for evaluation, and the workers that it goes to."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Bound, Stored
from hpcrun.pickling.binding import bound_data
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.preview import short_repr
from hpcrun.script.links import Function, Link


class Callee:
    """A function, with the identity that its recorded results must match."""

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise HpcrunError(f"{short_repr(function)} is not a function. Pass the function first.")
        self.function = function
        self.name, self._parts = bound_data(function)
        self._prints = {part: fingerprint(value) for part, value in self._parts.items()}
        self.bound = fingerprint(sorted(self._prints.items())) if self._prints else ""

    def describe(self) -> Bound:
        return Bound(self.bound, {p: [self._prints[p], short_repr(value)] for p, value in self._parts.items()})


class Pool:
    """Forked only when needed, so that replay forks nothing."""

    def __init__(self, link: Link, function: Function | None, limit: int | None = None) -> None:
        self._link = link
        self._function = function
        self._limit = limit
        self._number: int | None = None

    def open(self, first: Function | None = None) -> int:
        """A pool with no function of its own is told the `first` that it will be given."""
        if self._number is None:
            self._number = self._link.open_pool(self._function, self._limit, first)
        return self._number

    def close(self) -> None:
        if self._number is not None:
            self._link.close_pool(self._number)
            self._number = None


class Job(NamedTuple):
    """`shipped` gives the pickled function, where that is not the pool's own."""

    pool: Pool
    callee: Callee
    candidate: Any
    spread: str = ""
    key: Function | None = None
    cost: Function | None = None
    shipped: Callable[[], Stored] | None = None

    def of(self, candidate: Any) -> "Job":
        return Job(self.pool, self.callee, candidate, self.spread, self.key, self.cost, self.shipped)

    def fingerprint(self) -> str:
        return self.spread + fingerprint(
            self.key(self.candidate) if self.key else self.candidate, lambdas_are_data=True
        )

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
