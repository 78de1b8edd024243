"""Preparing the functions that a pool is given, each of which travels with its calls."""

from types import FunctionType
from typing import Any

from hpcrun.model.records import Stored
from hpcrun.pickling import names, pickles, pieces
from hpcrun.pickling.hooks import Reductions
from hpcrun.script.client.links import Function
from hpcrun.script.client.submissions import Callee
from hpcrun.script.runtime import Runtime


class Callees:
    """Makes the `Callee` for each function that is submitted to one pool.

    Most submissions have the same function as the last, so what can be used again is kept.
    """

    def __init__(self, runtime: Runtime) -> None:
        # The script's globals as the workers have them, once there are workers.
        self.workers_globals: dict[str, Any] | None = None
        self._runtime = runtime
        self._last_named: Callee | None = None  # of the last function that was only a name
        self._last_pickled = b""
        self._last_stored: Stored = ""

    def of(self, function: Function, known_as: Function | None, reductions: Reductions) -> Callee:
        """The callee for the function as it is now. A wrapper is `known_as` what it wraps."""
        if known_as or not self._is_only_a_name(function):
            return self._new(function, known_as, reductions)
        if self._last_named is None or self._last_named.function is not function:
            self._last_named = self._new(function, None, Reductions())
        return self._last_named

    def _is_only_a_name(self, function: Function) -> bool:
        """Whether its pickle and its identity hold nothing but its name, and so never change."""
        return (
            type(function) is FunctionType
            and function.__closure__ is None
            and names.is_importable(function)
            and names.is_importable(function, self.workers_globals)
        )

    def _new(self, function: Function, known_as: Function | None, reductions: Reductions) -> Callee:
        """The function is pickled in a replay too, since that can change it.

        It is stored only if a worker needs it.
        """
        callee = Callee(known_as or function, reductions)
        with reductions:
            pickled = pickles.dumps_function(function, self.workers_globals)
        stored: list[Stored] = []

        def store() -> Stored:
            if not stored:
                stored.append(self._store(pickled))
            return stored[0]

        callee.store = store
        return callee

    def _store(self, pickled: bytes | pieces.Pieces) -> Stored:
        if not isinstance(pickled, bytes):
            return self._runtime.outbox.store(pickled)
        if pickled != self._last_pickled:
            self._last_stored = self._runtime.link.put(pickled)
            self._last_pickled = pickled
        return self._last_stored
