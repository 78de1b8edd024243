"""Evaluating many calls, with a bounded number of them in flight."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any

from hpcrun.model.errors import EvaluationError
from hpcrun.model.records import Errored
from hpcrun.pickling import pieces
from hpcrun.script.client.submissions import Call, WorkerPool
from hpcrun.script.runtime import Runtime

MOST_IN_FLIGHT = 100_000  # each costs the supervisor about 600 bytes
_TAKEN_EVERY = 1024  # the results so far are taken after so many submissions


class MapCall:
    """One `map` or sweep.

    It takes results as they come, so that of a finished call it keeps only the result in memory.
    """

    def __init__(self, runtime: Runtime, pool: WorkerPool, keeps_results: bool = True) -> None:
        self._runtime = runtime
        self._pool = pool
        self._keeps_results = keeps_results
        # Each call's id and result. The ids rise, and the results stay pickled until all are there.
        self._ids = array("q")
        self._results: list[Any] = []
        self._pending: dict[int, Any] = {}  # the candidates of the calls in flight, by id
        # Errors, each with its candidate. They are not delivered until all is submitted, since a
        # submission after a delivered error makes that error history.
        self._errored: dict[int, tuple[Errored, Any]] = {}

    def evaluate(
        self, calls: Iterable[Call | None], on_error: Callable[[EvaluationError], Any] | None
    ) -> list[Any]:
        """Submit the calls, wait for them all, and return their results in the same order.

        None in place of a call leaves its id empty, and gives no result.
        """
        runtime = self._runtime
        try:
            with pieces.unchanged():
                for call in calls:
                    self._submit(call)
            self._wait_until(0)
        finally:
            runtime.inbox.forget(self._pending)
            self._pool.close()
        return self._unpickled(on_error)

    def _unpickled(self, on_error: Callable[[EvaluationError], Any] | None) -> list[Any]:
        """Unpickle the results, and raise the errors or replace each by what `on_error` gives.

        Results are loaded in the order of their ids and not as they came, since unpickling may draw
        random numbers, or count objects.
        """
        runtime = self._runtime
        results = self._results
        errors = {}
        for index, (id, pickled) in enumerate(zip(self._ids, results, strict=True)):
            if id in self._errored:
                errors[index] = runtime.failures.build(*self._errored[id])
            elif pickled is not None:
                results[index] = runtime.inbox.unpickle(id, pickled)
        if errors:
            first = runtime.failures.together(list(errors.values()))
            if on_error is None:
                raise first
            for index, error in errors.items():
                results[index] = on_error(error)
        return results

    def _submit(self, call: Call | None) -> None:
        session = self._runtime.session
        if call is None:
            session.skip_id()
            return
        id = session.submit(call)
        self._pending[id] = call.candidate
        self._ids.append(id)
        self._results.append(None)
        if len(self._results) % _TAKEN_EVERY == 0:
            self._take_ready()
            # A replay does not wait, or a divergence further on would come after something has run.
            if not session.replaying:
                self._wait_until(MOST_IN_FLIGHT)

    def _wait_until(self, left: int) -> None:
        """Take outcomes until at most `left` calls are in flight."""
        while len(self._pending) > left:
            self._runtime.inbox.wait(self._pending)
            self._take_ready()

    def _take_ready(self) -> None:
        runtime = self._runtime
        for id in runtime.inbox.all_ready(self._pending):
            outcome = runtime.inbox.peek(id)
            if type(outcome) is Errored:
                self._errored[id] = outcome, self._pending[id]
                runtime.inbox.forget([id])
            elif self._keeps_results:
                self._results[bisect_left(self._ids, id)] = runtime.inbox.take_pickled(id)
            else:
                runtime.inbox.forget([id])
            del self._pending[id]
