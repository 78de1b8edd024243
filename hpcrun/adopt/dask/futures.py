"""Stand-ins for Dask's `Future`, `wait` and `as_completed`."""

import concurrent.futures as standard
import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any

import distributed.client

from hpcrun.api import futures
from hpcrun.system.process_state import process_state

_real_wait = distributed.client.wait
_real_as_completed = distributed.client.as_completed
_serials = itertools.count()


class Future:
    """Stands in for Dask's future of one task.

    Its outcome is that of its `source`, a standard future, which it gets once all the futures in
    the task's arguments are done.
    """

    def __init__(self, name: str, client: Any, key: Any = None) -> None:
        self._serial = next(_serials)
        self.key = key or f"{name}-{self._serial}"
        self.client = client
        self._source: standard.Future[Any] | None = None
        self.is_settled = False
        self._listeners: list[Callable[[Future], object]] = []

    def follow(self, source: "standard.Future[Any]") -> None:
        """Take the outcome from `source`, which is an evaluation's future, or any that is done."""
        self._source = source
        if isinstance(source, futures.Future):
            source._when_settled(lambda _: self._settle())
        else:
            self._settle()

    def follow_failed(self, other: "Future") -> None:
        """End as `other` has, which is an argument of the task that failed or was cancelled."""
        assert other._source
        self.follow(other._source)

    def when_settled(self, listener: "Callable[[Future], object]") -> None:
        if self.is_settled:
            listener(self)
        else:
            self._listeners.append(listener)

    def forget_listener(self, listener: "Callable[[Future], object]") -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)

    @property
    def has_result(self) -> bool:
        source = self._source
        return self.is_settled and not self.cancelled() and not (source and source.exception())

    @property
    def status(self) -> str:
        if not self.done():
            return "pending"
        if self.cancelled():
            return "cancelled"
        return "finished" if self.has_result else "error"

    @property
    def type(self) -> Any:
        return type(self.result()) if self.has_result else None

    def done(self) -> bool:
        return futures.settle_until(lambda: self.is_settled, 0)

    def cancelled(self) -> bool:
        return self._source is not None and self._source.cancelled()

    def result(self, timeout: float | None = None) -> Any:
        return self._settled_source(timeout).result()

    def exception(self, timeout: float | None = None, **options: Any) -> BaseException | None:
        return self._settled_source(timeout).exception()

    def traceback(self, timeout: float | None = None, **options: Any) -> TracebackType | None:
        error = self.exception(timeout)
        return error.__traceback__ if error else None

    def cancel(self, *args: Any, **options: Any) -> None:
        if self._source is None:  # the task still waits for its arguments
            self._source = standard.Future()
            self._source.cancel()
        elif isinstance(self._source, futures.Future):
            futures.cancel([self._source], running=True)
        self.settle_if_cancelled()

    def settle_if_cancelled(self) -> None:
        """Call this after a cancel, of which an evaluation's future does not tell its follower."""
        if self.cancelled() and not self.is_settled:
            self._settle()

    def add_done_callback(self, fn: "Callable[[Future], object]") -> None:
        process_state.settles_in_waits = True
        self.when_settled(functools.partial(_run_callback, fn))

    def release(self) -> None:
        """Do nothing, since the result is freed together with this future."""

    def __hash__(self) -> int:
        return self._serial  # scripts iterate over sets of futures, and that order must replay

    def __deepcopy__(self, memo: object) -> "Future":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the result, for a task on the real cluster such as a `delayed` one."""
        return operator.getitem, ((self.result(),), 0)

    def _settled_source(self, timeout: float | str | None) -> "standard.Future[Any]":
        _settle_until(lambda: self.is_settled, timeout)
        assert self._source
        return self._source

    def _settle(self) -> None:
        self.is_settled = True
        while self._listeners:
            self._listeners.pop(0)(self)


def _run_callback(callback: Callable[[Future], object], future: Future) -> None:
    """Run a callback of the script's. If it fails on a cancelled future, that is only logged.

    Many callbacks ask for the result. As in Dask, that must not make `cancel` or `close` raise.
    """
    try:
        callback(future)
    except Exception as error:
        if not future.cancelled():
            raise
        distributed.client.logger.error("Error in callback of %s: %r", future.key, error)


def _settle_until(satisfied: Callable[[], bool], timeout: float | str | None) -> None:
    seconds = distributed.client.parse_timedelta(timeout) if isinstance(timeout, str) else timeout
    if not futures.settle_until(satisfied, seconds):
        raise distributed.TimeoutError


def within(value: Any, kind: Any = Future) -> Iterator[Any]:
    """The futures in a value. As in Dask, only the built-in containers are searched."""
    if isinstance(value, kind):
        yield value
    elif type(value) in (list, tuple, set, frozenset, dict):
        for part in value.values() if type(value) is dict else value:
            yield from within(part, kind)


def with_results(value: Any) -> Any:
    """The value, with each future of ours replaced by its result."""
    if isinstance(value, Future):
        return value.result()
    if next(within(value), None) is None:
        return value
    if type(value) is dict:
        return {key: with_results(part) for key, part in value.items()}
    return type(value)(map(with_results, value))


def wait(fs: Any, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    """`distributed.wait`. The real cluster's futures among these are waited for last."""
    fs = list(fs) if isinstance(fs, (Iterator, type({}.values()))) else fs
    ours = list(within(fs))
    if not ours:
        return _real_wait(fs, timeout, return_when)
    settled: list[Future] = []
    for future in ours:
        future.when_settled(settled.append)
    needed = len(ours) if return_when == "ALL_COMPLETED" else 1
    try:
        _settle_until(lambda: len(settled) >= needed, timeout)
    finally:
        for future in ours:
            future.forget_listener(settled.append)
    done: set[Any] = set(settled)
    not_done: set[Any] = set(ours) - done
    if real := list(within(fs, distributed.Future)):
        if return_when == "ALL_COMPLETED":
            done |= _real_wait(real, timeout).done
        else:
            not_done.update(real)
    return distributed.client.DoneAndNotDoneFutures(done, not_done)


class as_completed:
    """`distributed.as_completed`. The real cluster's futures come when none of ours is left."""

    def __init__(
        self,
        futures: Iterable[Any] | None = None,
        loop: Any = None,
        with_results: bool = False,
        raise_errors: bool = True,
        **options: Any,
    ) -> None:
        self._real = _real_as_completed(None, loop, with_results, raise_errors, **options)
        self._timeout = options.get("timeout")
        self._ready: deque[Future] = deque()
        self._left = 0  # how many of our futures have yet to be yielded, ready or not
        self.update(futures or ())

    def add(self, future: Any) -> None:
        if isinstance(future, Future):
            self._left += 1
            future.when_settled(self._ready.append)
        else:
            self._real.add(future)

    def update(self, futures: Iterable[Any]) -> None:
        for future in futures:
            self.add(future)

    def count(self) -> int:
        return self._left + int(self._real.count())

    def is_empty(self) -> bool:
        return not self.count()

    def has_ready(self) -> bool:
        if not self._left:
            return bool(self._real.has_ready())
        return futures.settle_until(lambda: bool(self._ready), 0)

    def clear(self) -> None:
        self._ready = deque()  # a new one, since unsettled futures will still append to the old
        self._left = 0
        self._real.clear()

    def __iter__(self) -> "as_completed":
        return self

    def __next__(self) -> Any:
        if not self._left:
            return next(self._real)
        _settle_until(lambda: bool(self._ready), self._timeout)
        self._left -= 1
        future = self._ready.popleft()
        if not self._real.with_results:
            return future
        if future.has_result or self._real.raise_errors:
            return future, future.result()
        if future.cancelled():
            return future, standard.CancelledError(future.key)
        error = future.exception()
        return future, (type(error), error, future.traceback())

    next = __next__

    def next_batch(self, block: bool = True) -> list[Any]:
        if not self._left:
            return list(self._real.next_batch(block))
        batch = [next(self)] if block else []
        while self._left and self.has_ready():
            batch.append(next(self))
        return batch

    def batches(self) -> Iterator[list[Any]]:
        while not self.is_empty():
            yield self.next_batch()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __aiter__(self) -> Any:
        return self._real.__aiter__()  # an asynchronous client has only real futures
