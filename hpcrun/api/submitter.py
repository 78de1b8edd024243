"""A pool of workers that takes any function, and gives futures.

`Executor`, `Pool`, joblib's backend and Dask's client stand on it.
"""

import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hpcrun import libraries
from hpcrun.api import callbacks, futures, pool_errors, shared_state
from hpcrun.api.callees import Callees
from hpcrun.api.futures import Future
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.pickling import pieces
from hpcrun.pickling.hooks import Reductions
from hpcrun.script import scope
from hpcrun.script.client.links import Function, PoolLimits
from hpcrun.script.client.submissions import Call, Callee, WorkerPool
from hpcrun.script.diagnostics import CheckWorkersData
from hpcrun.system.process_state import process_state
from hpcrun.worker.evaluation import pack
from hpcrun.worker.prepared import PoolWork


class PoolSemantics(NamedTuple):
    """How the kinds of pool differ."""

    freezes_at: str  # when its workers get their copy of the script, in the words of a warning
    # Makes the exception that the script gets for a failed task.
    exception_for: Callable[[EvaluationError], Exception] = pool_errors.functions_own
    # Whether a task that shares state with the script is an error. An adopted pool runs such a
    # task on a real pool instead.
    refuses_shared_state: bool = False
    sends_globals: bool = False  # each task has the script's globals as they are at its submission
    settles_in_sleep: bool = True  # callbacks run during the script's own `time.sleep`
    waits_at_exit: bool = True  # if not, futures outstanding at the script's end are cancelled


class Submitter:
    """Takes calls of any function, and gives futures.

    Its workers see the script's globals as they were at `open`, or at the first submission.
    """

    _pid: int | None = None  # the script's process id, once there are workers

    def __init__(
        self,
        semantics: PoolSemantics,
        limits: PoolLimits,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
        key: Function | None = None,
    ) -> None:
        if not (initializer is None or callable(initializer)):
            raise TypeError("initializer must be a callable")
        # An initializer that serves only a progress bar, such as `tqdm.set_lock`, is dropped.
        if initializer and libraries.is_progress_display(initializer):
            initializer = None
            initargs = ()
        self.runtime = scope.runtime()
        self.futures: dict[int, Future[Any]] = {}  # the unsettled futures, by id
        self.settles_in_sleep = semantics.settles_in_sleep
        self.exception_for = semantics.exception_for
        self._semantics = semantics
        self._key = key
        self._initargs = tuple(initargs)
        self._shared_state = shared_state.SharedStateSearch(initializer, self._initargs)
        self._refuses_shared_state = (
            semantics.refuses_shared_state and self.runtime.session.is_supervised
        )
        work = PoolWork(initializer=initializer and functools.partial(initializer, *self._initargs))
        self._pool = WorkerPool(self.runtime.link, work, limits)
        self._callees = Callees(self.runtime)
        self._check_workers_data: CheckWorkersData = lambda callee: None

    def open(self, first: Function | None) -> None:
        """Start the pool, if that has not been done. `first` is the first function that it runs."""
        session = self.runtime.session
        if not session.is_supervised or self._callees.workers_globals is not None:
            return
        diagnostics = self.runtime.diagnostics
        diagnostics.check_initargs(self._initargs, session.place.submitted)
        self._callees.workers_globals = {}
        if not self._semantics.sends_globals:
            self._callees.workers_globals = dict(vars(sys.modules["__main__"]))
            since = self._semantics.freezes_at
            self._check_workers_data = diagnostics.watch_workers_data(since, {})
        callbacks.wrap_waits()
        _close_dropped()
        self._pool.open(first)
        self._pid = os.getpid()
        process_state.open_pools[self._pool] = self

    def freeze(self, function: Function) -> Callee:
        """The function as it is now, for a call that can be submitted only later."""
        self.open(function)
        return self._callee(function, None, Reductions())

    def _callee(
        self, function: Function, known_as: Function | None, reductions: Reductions
    ) -> Callee:
        callee = self._callees.of(function, known_as, reductions)
        self._check_workers_data(callee)
        return callee

    def submit(
        self,
        function: Function,
        calls: Sequence[tuple[tuple[Any, ...], dict[str, Any]]],
        known_as: Function | None = None,
        chunks: Iterator[Reductions] | None = None,
        frozen: Callee | None = None,
    ) -> list[Future[Any]]:
        """Submit a call for each pair of arguments and keywords.

        A `function` that is a library's wrapper is `known_as` what it wraps. Without `chunks`, from
        `in_chunks`, each call counts as pickled by itself. `frozen` is from `freeze`, and stands
        for the function.
        """
        scope.runtime()  # refuses other threads
        runtime = self.runtime
        if process_state.evaluation and runtime.session.is_supervised:
            raise HpcrunError(futures.USED_INSIDE_EVALUATION)
        if self._refuses_shared_state:
            self._refuse_shared_state(known_as or function, calls)
        made: list[Future[Any]] = []
        callee = frozen
        function_has_hooks = False
        self.open(function)
        with pieces.unchanged():
            for (args, kwargs), reductions in zip(calls, chunks or in_chunks(1), strict=False):
                # A real pool pickles the function anew with each chunk, which its hooks would see.
                if callee is None or (function_has_hooks and callee.reductions is not reductions):
                    callee = self._callee(function, known_as, reductions)
                    function_has_hooks = reductions.has_called_hooks
                candidate, spread = pack(args, kwargs)
                call = Call(self._pool, callee, candidate, spread, self._key)
                id = runtime.session.submit(call, reductions)
                made.append(Future(self, id, candidate))
        runtime.link.flush()
        return made

    def shutdown(
        self, wait: bool = True, cancel_waiting: bool = False, cancel_running: bool = False
    ) -> None:
        if self.runtime.halt.is_set or self._is_in_fork():
            return
        if self.runtime.session.is_supervised and not scope.is_script():
            # Only the main thread may talk to the supervisor. It shuts the pool down at the latest
            # when the script ends.
            return
        if cancel_waiting or cancel_running:
            futures.cancel(list(self.futures.values()), cancel_running)
        if wait:
            futures.settle_until(lambda: not self.futures, None)
        if not self.futures:
            self._pool.close()
            process_state.open_pools.pop(self._pool, None)

    def kill_running(self, make_error: Callable[[], Exception]) -> None:
        """Shut down, and give an error to each future that has not settled."""
        if not self._is_in_fork():
            futures.cancel(list(self.futures.values()), running=True, make_error=make_error)
            self.shutdown()

    def _is_in_fork(self) -> bool:
        """Whether this is a child of the script, which may leave the `with` block as it exits."""
        return self._pid not in (None, os.getpid())

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Close the workers of a pool that the script has dropped, now or as soon as it is safe.

        `is_finalizing` is bound as a default, since at Python's end this module's globals are gone.
        """
        if is_finalizing() or self._pid != os.getpid() or self.runtime.halt.is_set:
            return
        process_state.dropped_pools.append(self._pool)
        # `__del__` can interrupt any code on any thread, and hpcrun's own code may be in the middle
        # of a message.
        interrupted_module = sys._getframe(1).f_globals.get("__name__", "")
        is_on_main_thread = threading.current_thread() is threading.main_thread()
        if is_on_main_thread and not interrupted_module.startswith("hpcrun."):
            _close_dropped()
        else:
            process_state.after_settling.append(_close_dropped)

    def find_shared_state(
        self, function: Function, calls: Iterable[tuple[tuple[Any, ...], dict[str, Any]]]
    ) -> str | None:
        """The start of a sentence on why these calls cannot be replayed, or None if they can."""
        return self._shared_state.find(function, (pack(*call)[0] for call in calls))

    def _refuse_shared_state(self, function: Function, calls: Iterable[Any]) -> None:
        if shared := self.find_shared_state(function, calls):
            text = (
                f"{shared}, so they cannot be replayed: a resume would skip what finished tasks "
                "did with it. Return those values instead."
            )
            self.runtime.link.warn(text)  # since the script may catch the error
            raise HpcrunError(text)


def in_chunks(size: int, *inputs: Iterable[Any]) -> Iterator[Reductions]:
    """Yield a `Reductions` for each task in turn. The `size` tasks of a chunk share one.

    A real pool pickles a chunk of tasks as one, with their function, so a class's pickling hooks
    run once for each chunk. But each task gets its own `Reductions` unless all the `inputs` are
    sequences or `itertools.repeat`. Any other input may change one object and yield it again, and
    each task must get the state that the object had in its turn.
    """
    is_fixed = all(isinstance(one, (Sequence, itertools.repeat)) for one in inputs)
    while True:
        yield from itertools.repeat(Reductions(), max(1, size) if is_fixed else 1)


def finish_all() -> None:
    """Shut every open pool down, as the standard ones are when the interpreter exits."""
    for submitter in list(process_state.open_pools.values()):
        submitter.shutdown(cancel_running=not submitter._semantics.waits_at_exit)


def _close_dropped() -> None:
    """Close the pools whose submitters are gone. Inside an evaluation that is left for later."""
    while process_state.dropped_pools and not process_state.evaluation:
        process_state.dropped_pools.pop().close()
