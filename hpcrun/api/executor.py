"""`Executor`: the stand-in for `ProcessPoolExecutor`."""

import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from hpcrun.api import pool_errors
from hpcrun.api.futures import Future
from hpcrun.api.submitter import PoolSemantics, Submitter, in_chunks
from hpcrun.script.client.links import PoolLimits

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose work, and what the script saw of it, is recorded.

    At most `max_workers` evaluations run at once. Use it from the main thread. Its workers see the
    script's globals as they were at the first `submit`. `mp_context` changes nothing, and `key` is
    as for `map`.
    """

    # True in the subclass that `--adopt` uses, where `max_workers` sets no limit.
    _is_adopted = False

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        key: Callable[[Any], Any] | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if not isinstance(max_tasks_per_child, int | None):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        semantics = PoolSemantics(
            freezes_at="the executor's first submit",
            exception_for=functools.partial(
                pool_errors.as_in_executor, is_adopted=self._is_adopted
            ),
            settles_in_sleep=self._is_adopted,
        )
        limits = PoolLimits(None if self._is_adopted else max_workers, max_tasks_per_child)
        self._submitter = Submitter(semantics, limits, initializer, initargs, key)
        runtime = self._submitter.runtime
        if max_workers is None:
            max_workers = runtime.session.cpus() if self._is_adopted else runtime.link.workers
        self._max_workers = max_workers  # libraries read this of any executor
        self._shut = False
        self._chunks = in_chunks(1)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")
        return self._submitter.submit(fn, [(args, kwargs)], chunks=self._chunks)[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], chunksize: int = 1, **options: Any
    ) -> Iterator[T]:
        """Every item is an evaluation, whatever the `chunksize`.

        That only decides which items count as pickled together, as they would be in a real pool.
        """
        # The base class's `map` calls `submit`, which reads this.
        self._chunks = in_chunks(chunksize, *iterables)
        try:
            return super().map(fn, *iterables, **options)
        finally:
            self._chunks = in_chunks(1)

    def shutdown(
        self, wait: bool = True, *, cancel_futures: bool = False, cancel_running: bool = False
    ) -> None:
        """`cancel_futures` cancels what has not started; `cancel_running` kills what has, too."""
        self._shut = True
        self._submitter.shutdown(wait, cancel_futures, cancel_running)

    def terminate_workers(self) -> None:
        """Shut down at once. Waiting futures are cancelled; others raise `BrokenProcessPool`."""
        # Not at the top, since it imports all of multiprocessing.
        from concurrent.futures.process import BrokenProcessPool

        self.shutdown(wait=False, cancel_futures=True)
        self._submitter.kill_running(
            lambda: BrokenProcessPool("The script ended the executor's workers.")
        )

    def kill_workers(self) -> None:
        """The same as `terminate_workers`."""
        self.terminate_workers()
