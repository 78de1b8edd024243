"""Evaluating many calls, with a bounded number of them in flight."""

from collections.abc import Callable, Iterable
from typing import Any

from hpcrun.model.errors import EvaluationError
from hpcrun.model.records import Errored
from hpcrun.pickling import pieces
from hpcrun.script.session import Session
from hpcrun.script.submissions import Call, WorkerPool

MOST_IN_FLIGHT = 100_000  # each costs the supervisor about 600 bytes
_TAKEN_EVERY = 1024  # submissions


class Gathering:
    """One `map` or sweep. It takes results as they come, so that only they stay in memory."""

    def __init__(self, session: Session, pool: WorkerPool, keeps_results: bool = True) -> None:
        self._session, self._pool, self._keeps_results = session, pool, keeps_results
        self._first = session.place.submitted
        self._results: list[Any] = []  # by id, from the first on; pickled until all are there
        self._pending: dict[int, Any] = {}  # their candidates, by id
        # Not taken until all is submitted: a submission after an error that the script has seen makes that history.
        self._errored: dict[int, tuple[Errored, Any]] = {}

    def evaluate(self, calls: Iterable[Call | None], on_error: Callable[[EvaluationError], Any] | None) -> list[Any]:
        """None in place of a call leaves its id empty."""
        session = self._session
        try:
            with pieces.unchanged():
                for call in calls:
                    self._submit(call)
            self._wait_until(0)
        finally:
            session.forget(self._pending)
            self._pool.close()
        return self._unpickled(on_error)

    def _unpickled(self, on_error: Callable[[EvaluationError], Any] | None) -> list[Any]:
        """In order, and not as they came: unpickling may draw random numbers, or count objects."""
        session, results, errors = self._session, self._results, {}
        for index, pickled in enumerate(results):
            if (id := self._first + index) in self._errored:
                errors[index] = session.errors.build(*self._errored[id])
            elif pickled is not None:
                results[index] = session.unpickle(id, pickled)
        if errors:
            first = session.errors.together(list(errors.values()))
            if on_error is None:
                raise first
            for index, error in errors.items():
                results[index] = on_error(error)
        return results

    def _submit(self, call: Call | None) -> None:
        if call is None:
            self._session.pass_over_id()
        else:
            self._pending[self._session.submit(call)] = call.candidate
        self._results.append(None)
        if len(self._results) % _TAKEN_EVERY == 0:
            self._take_ready()
            if not self._session.replaying:  # or a divergence further on would come after something has run
                self._wait_until(MOST_IN_FLIGHT)

    def _wait_until(self, left: int) -> None:
        while len(self._pending) > left:
            self._session.wait(self._pending)
            self._take_ready()

    def _take_ready(self) -> None:
        session = self._session
        for id in session.all_ready(self._pending):
            if type(outcome := session.ready[id]) is Errored:
                self._errored[id] = outcome, self._pending[id]
                session.forget([id])
            elif self._keeps_results:
                self._results[id - self._first] = session.take_pickled(id)
            else:
                session.forget([id])
            del self._pending[id]
