"""`Executor`: the stand-in for `ProcessPoolExecutor`."""

import concurrent.futures
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from hpcrun.script.futures import Future
from hpcrun.script.links import PoolLimits
from hpcrun.script.submitter import Manner, Submitter

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose work, and what the script saw of it, survives a restart.

    At most `max_workers` evaluations run at once. Use it from the main thread. Its workers see the script's
    globals as they were at the first `submit`. `mp_context` changes nothing, and `key` is as for `map`.
    """

    _is_adopted = False  # then the attempt's workers alone decide how much runs at once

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
        manner = Manner(
            "the executor's first submit", refuses_shared_state=self._is_adopted, settles_in_sleep=self._is_adopted
        )
        limits = PoolLimits(None if self._is_adopted else max_workers, max_tasks_per_child)
        self._submitter = Submitter(manner, limits, initializer, initargs, key)
        session = self._submitter.session
        # Libraries read this of any executor.
        self._max_workers = max_workers or (session.cpus() if self._is_adopted else session.link.workers)
        self._shut = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")
        return self._submitter.submit(fn, [(args, kwargs)])[0]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False, cancel_running: bool = False) -> None:
        """`cancel_futures` cancels what has not started; `cancel_running` kills what has, too."""
        self._shut = True
        self._submitter.shutdown(wait, cancel_futures, cancel_running)
