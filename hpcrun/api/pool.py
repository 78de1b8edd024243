"""`Pool`: the stand-in for `multiprocessing.Pool`."""

import concurrent.futures
import math
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from types import GenericAlias
from typing import Any, TypeVar

from hpcrun.api import futures, pool_errors
from hpcrun.api.futures import Future
from hpcrun.api.submitter import PoolSemantics, Submitter, in_chunks
from hpcrun.script import scope
from hpcrun.script.client.links import Function, PoolLimits

T = TypeVar("T")
Callback = Callable[[Any], object] | None

# How far `imap` reads ahead of the script. It goes further only to keep workers from idling while
# the script waits.
_READ_AHEAD = 256
_CHUNKS_A_PROCESS = 4  # for the default `chunksize`, as in `multiprocessing`
_ERROR_HELD = "error held"  # the observation that an input's error waits for earlier results


class Pool:
    """A `multiprocessing.Pool` whose work, and what the script saw of it, survives a restart.

    At most `processes` evaluations run at once. Use it from the main thread. Its workers see the
    script's globals as they were when it was made. Every item is an evaluation, whatever the
    `chunksize`. `context` changes nothing.
    """

    _is_adopted = False  # if it is, the attempt's workers alone decide how much runs at once
    _timeout_error: type[Exception] = multiprocessing.TimeoutError

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError("Number of processes must be at least 1")
        is_positive_int = isinstance(maxtasksperchild, int) and maxtasksperchild > 0
        if maxtasksperchild is not None and not is_positive_int:
            raise ValueError("maxtasksperchild must be a positive int or None")
        semantics = PoolSemantics(
            "the pool was made",
            exception_for=pool_errors.as_in_pool,
            refuses_shared_state=not self._is_adopted,
            waits_at_exit=False,
        )
        limits = PoolLimits(None if self._is_adopted else processes, maxtasksperchild)
        self._submitter = Submitter(semantics, limits, initializer, initargs)
        # Libraries read this of any pool.
        self._processes = processes or self._submitter.runtime.session.cpus()
        self._is_open = True
        self._reading: list[MapIterator] = []  # the `imap` calls whose input has not ended
        self._submitter.open(initializer)

    def apply(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
    ) -> T:
        result: T = self.apply_async(func, args, kwds).get()
        return result

    def map(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = None
    ) -> list[T]:
        results: list[T] = self.map_async(func, iterable, chunksize).get()
        return results

    def starmap(
        self, func: Callable[..., T], iterable: Iterable[Any], chunksize: int | None = None
    ) -> list[T]:
        results: list[T] = self.starmap_async(func, iterable, chunksize).get()
        return results

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> "AsyncResult":
        self._check_open()
        made = self._submitter.submit(func, [(tuple(args), dict(kwds or {}))])
        return AsyncResult(made, callback, error_callback, None, self._timeout_error)

    def map_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> "AsyncResult":
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> "AsyncResult":
        self._check_open()
        calls: list[Any] = [(tuple(args), {}) for args in iterable]
        chunksize = chunksize or math.ceil(len(calls) / (_CHUNKS_A_PROCESS * self._processes))
        made = self._submitter.submit(func, calls, chunks=in_chunks(chunksize))
        return AsyncResult(made, callback, error_callback, chunksize, self._timeout_error)

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> "MapIterator":
        return self._iterate(func, iterable, chunksize, ordered=True)

    def imap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> "MapIterator":
        return self._iterate(func, iterable, chunksize, ordered=False)

    def close(self) -> None:
        self._is_open = False

    def terminate(self) -> None:
        self._is_open = False
        self._reading.clear()
        self._submitter.shutdown(cancel_running=True)

    def join(self) -> None:
        if self._is_open:
            raise ValueError("Pool is still running")
        while self._reading:
            self._reading[0]._feed(_READ_AHEAD)
        self._submitter.shutdown()

    def __enter__(self) -> "Pool":
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()

    def __reduce__(self) -> Any:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")

    def _check_open(self) -> None:
        if not self._is_open:
            raise ValueError("Pool not running")

    def _iterate(
        self, func: Function, iterable: Iterable[Any], chunksize: int, ordered: bool
    ) -> "MapIterator":
        self._check_open()
        if chunksize < 1:
            raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")
        iterator = MapIterator(self, func, iterable, ordered, chunksize)
        self._reading.append(iterator)
        iterator._feed(_READ_AHEAD)
        return iterator


class AsyncResult:
    """What the `_async` methods return. It is ready when all its evaluations have ended.

    Of several errors, it gives the one that comes first in the input.
    """

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(
        self,
        made: list[Future[Any]],
        callback: Callback,
        error_callback: Callback,
        chunksize: int | None,
        timeout_error: type[Exception],
    ) -> None:
        """`chunksize` is None for a single call, whose result is no list."""
        self._futures = made
        self._timeout_error = timeout_error
        self._left = len(made)
        self._chunksize = chunksize
        self._is_list = chunksize is not None
        self._callback = callback
        self._error_callback = error_callback
        for future in made:
            future._when_settled(self._count, is_users_callback=bool(callback or error_callback))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` take this for the class that it stands in for."""
        from multiprocessing import pool

        return pool.MapResult if self._is_list else pool.ApplyResult

    @property
    def _number_left(self) -> int:
        """How many chunks are left.

        Scripts poll this for a progress bar, so it has to let results in.
        """
        self.ready()
        return math.ceil(self._left / max(1, self._chunksize or 1))

    def ready(self) -> bool:
        return futures.settle_until(lambda: not self._left, 0)

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error() is None

    def wait(self, timeout: float | None = None) -> None:
        self._wait(timeout)

    def get(self, timeout: float | None = None) -> Any:
        if not self._wait(timeout):
            raise self._timeout_error
        results = [future.result() for future in self._futures]
        return results if self._is_list else results[0]

    def _wait(self, timeout_s: float | None) -> bool:
        if self._left and timeout_s is None and any(future.cancelled() for future in self._futures):
            raise ValueError("The pool was terminated before this result was ready")
        return futures.settle_until(lambda: not self._left, timeout_s)

    def _error(self) -> BaseException | None:
        for future in self._futures:
            if (error := future.exception()) is not None:
                return error
        return None

    def _count(self, _: Future[Any]) -> None:
        """Count one future as settled. After the last, run the callback or the error callback."""
        self._left -= 1
        if self._left or not (self._callback or self._error_callback):
            return
        if all(future._error is None for future in self._futures):
            if self._callback:
                self._callback(self.get())
        elif self._error_callback:
            self._error_callback(self._error())


class MapIterator:
    """What `imap` and `imap_unordered` return. It reads its input in the script's own calls."""

    def __init__(
        self, pool: Pool, function: Function, inputs: Iterable[Any], ordered: bool, chunksize: int
    ) -> None:
        self._pool = pool
        self._function = function
        self._inputs = iter(inputs)
        self._ordered = ordered
        # The futures, in the order in which the script is to get their results.
        self._queue: deque[concurrent.futures.Future[Any]] = deque()
        self._chunks = in_chunks(chunksize, inputs)
        self._unread = 0  # results that the script has yet to get
        self._has_read_all = False
        self._held_error: concurrent.futures.Future[Any] | None = None  # it is queued last

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` take this for the class that it stands in for."""
        from multiprocessing import pool

        return pool.IMapIterator if self._ordered else pool.IMapUnorderedIterator

    def __iter__(self) -> "MapIterator":
        return self

    def next(self, timeout: float | None = None) -> Any:
        if self._unread <= _READ_AHEAD // 2:
            self._feed(_READ_AHEAD - self._unread)
        if self._has_read_all and not self._unread:
            raise StopIteration
        if not self._has_next() and not self._pool._submitter.futures:
            raise ValueError("The pool was terminated before this result was ready")
        feed = self._feed if self in self._pool._reading else None
        if not futures.settle_until(self._has_next, timeout, feed):
            raise self._pool._timeout_error
        self._unread -= 1
        return self._queue.popleft().result()

    __next__ = next

    def _has_next(self) -> bool:
        return bool(self._queue) and self._queue[0]._state == "FINISHED"

    def _feed(self, count: int) -> bool:
        """Submit up to `count` more items of the input. Returns whether it may hold yet others."""
        if self not in self._pool._reading:
            return False
        for _ in range(count):
            # Each item is submitted at once, since the input may fill one buffer again and again.
            try:
                item = next(self._inputs)
            except Exception as error:
                self._pool._reading.remove(self)
                self._has_read_all = True
                if not isinstance(error, StopIteration):
                    self._queue_error(error)
                return False
            call: Any = (item,), {}
            (future,) = self._pool._submitter.submit(self._function, [call], chunks=self._chunks)
            self._unread += 1
            if self._ordered:
                self._queue.append(future)
            else:
                future._when_settled(self._queue_result)
        return True

    def _queue_result(self, future: Future[Any]) -> None:
        self._queue.append(future)
        if self._held_error and len(self._queue) == self._unread - 1:
            self._queue.append(self._held_error)

    def _queue_error(self, error: Exception) -> None:
        """Have the script get its input's error after the results of the earlier items."""
        failed: concurrent.futures.Future[Any] = concurrent.futures.Future()
        failed.set_exception(error)
        if len(self._queue) < self._unread and self._may_hold_error_back():
            self._held_error = failed
        else:
            self._queue.append(failed)
        self._unread += 1

    def _may_hold_error_back(self) -> bool:
        """Whether the input's error may wait for the results that are still to come.

        A record that goes on from here without this observation is of a script that got the error
        at once. Its replay must get it at once too, or it would diverge.
        """
        if not scope.is_script():
            return False  # only the script's main thread can record that the error waits
        runtime = self._pool._submitter.runtime
        session = runtime.session
        if session.replaying:
            upcoming = runtime.history.observation(session.place.observed)
            is_on_record = upcoming and upcoming.kind == _ERROR_HELD
            if not is_on_record or session.is_before_next_observation():
                return False
        session.observe(_ERROR_HELD, lambda: True, blocking=True)
        return True
