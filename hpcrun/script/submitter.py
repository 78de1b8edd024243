"""A pool of workers that takes any function, and gives futures. `Executor`, `Pool` and joblib's backend stand on it."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hpcrun import integrations
from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles, pieces
from hpcrun.script import futures, scope, shared_state
from hpcrun.script.frozen_data import FrozenData
from hpcrun.script.futures import Future
from hpcrun.script.links import Function, PoolLimits
from hpcrun.script.submissions import Call, Callee, WorkerPool
from hpcrun.worker import context
from hpcrun.worker.evaluation import pack
from hpcrun.worker.prepared import PoolWork

_open: "weakref.WeakValueDictionary[WorkerPool, Submitter]" = weakref.WeakValueDictionary()
_dropped: list[WorkerPool] = []  # of submitters that nothing refers to any more


class Manner(NamedTuple):
    """How the kinds of pool differ."""

    freezes_at: str  # when its workers get their copy of the script, in the words of a warning
    refuses_shared_state: bool = True
    settles_in_sleep: bool = True  # so that callbacks run during the script's own `time.sleep`
    waits_at_exit: bool = True  # else what is outstanding then is cancelled


class Submitter:
    """Its workers see the script's globals as they were at `open`, which the first submission calls."""

    _pid: int | None = None  # of the script, once there are workers

    def __init__(
        self,
        manner: Manner,
        limits: PoolLimits,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
        key: Function | None = None,
    ) -> None:
        if not (initializer is None or callable(initializer)):
            raise TypeError("initializer must be a callable")
        if initializer and any(library.only_draws(initializer) for library in integrations.loaded()):
            initializer, initargs = None, ()
        self.session = scope.session()
        self.futures: dict[int, Future[Any]] = {}  # that have not settled
        self.settles_in_sleep = manner.settles_in_sleep
        self._manner, self._key = manner, key
        self._initializer, self._initargs = initializer, tuple(initargs)
        work = PoolWork(initializer=initializer and functools.partial(initializer, *self._initargs))
        self._pool = WorkerPool(self.session.link, work, limits)
        self._frozen: FrozenData | None = None
        self._shipped: tuple[bytes, Stored] = (b"", "")
        self._inspected: set[object] = set()  # the functions whose tasks share nothing with the script

    def open(self, first: Function | None) -> None:
        if (changes := self.session.changes) and self._frozen is None:
            changes.look_at_initargs(self._initargs, self.session.place.submitted)
            self._frozen = FrozenData(changes.warn, self._manner.freezes_at)
            _close_dropped()
            self._pool.open(first)
            self._pid, _open[self._pool] = os.getpid(), self

    def submit(
        self,
        function: Function,
        calls: Iterable[tuple[tuple[Any, ...], dict[str, Any]]],
        known_as: Function | None = None,
    ) -> list[Future[Any]]:
        """`calls` are arguments and keywords. A `function` that is a library's wrapper is `known_as` what it wraps."""
        scope.session()  # refuses other threads
        session, made, stored = self.session, list[Future[Any]](), list[Stored]()

        def ship() -> Stored:
            if not stored:
                stored.append(self._ship(function))
            return stored[0]

        self.open(function)
        with pieces.unchanged():
            callee = Callee(known_as or function)
            if self._frozen:
                self._frozen.check(callee)
            for candidate, spread in (pack(*call) for call in calls):
                if self._manner.refuses_shared_state and session.changes:
                    self._inspect(callee, candidate)
                id = session.submit(Call(self._pool, callee, candidate, spread, self._key, shipped=ship))
                made.append(Future(self, id, candidate))
        session.link.flush()
        return made

    def when_settled(self, future: Any, then: Callable[[Any], None]) -> None:
        future._when_settled(then)

    def wait(self, satisfied: Callable[[], bool], timeout_s: float | None, feed: Callable[[int], bool]) -> bool:
        return futures.settle_until(satisfied, timeout_s, feed)

    def shutdown(self, wait: bool = True, cancel_waiting: bool = False, cancel_running: bool = False) -> None:
        if self.session.halt:
            return
        if cancel_waiting or cancel_running:
            futures.cancel(list(self.futures.values()), cancel_running)
        if wait:
            futures.settle_until(lambda: not self.futures, None)
        if not self.futures:
            self._pool.close()
            _open.pop(self._pool, None)

    def __del__(self) -> None:
        """This can interrupt any code on any thread, and ours may be in the middle of a message."""
        if self._pid == os.getpid() and not sys.is_finalizing() and not self.session.halt:
            _dropped.append(self._pool)
            interrupted = sys._getframe(1).f_globals.get("__name__", "")
            if threading.current_thread() is threading.main_thread() and not interrupted.startswith("hpcrun."):
                _close_dropped()
            else:
                futures.after_settling.append(_close_dropped)

    def _inspect(self, callee: Callee, candidate: Any) -> None:
        found = None
        if is_first := callee.code_key not in self._inspected:
            found = shared_state.in_workers(callee.function, self._initializer, self._initargs)
        if is_first or shared_state.may_be_in_arguments():
            found = found or shared_state.in_arguments(candidate)
        if found:
            self.session.warn(text := shared_state.refusal(callee.name, found))  # the script may catch the error
            raise HpcrunError(text)
        self._inspected.add(callee.code_key)

    def _ship(self, function: Function) -> Stored:
        pickled = pickles.dumps_function(function, self._frozen.main if self._frozen else None)
        if not isinstance(pickled, bytes):
            return self.session.values.put(pickled)
        if pickled != self._shipped[0]:
            self._shipped = pickled, self.session.link.put(pickled)
        return self._shipped[1]


def finish_all() -> None:
    """As the standard pools do when the interpreter exits."""
    for submitter in list(_open.values()):
        submitter.shutdown(cancel_running=not submitter._manner.waits_at_exit)


def _close_dropped() -> None:
    while _dropped and not context.active:
        _dropped.pop().close()
