"""A joblib backend that is registered under the names of the two process backends."""

import contextlib
import functools
from collections.abc import Callable
from multiprocessing import TimeoutError
from typing import Any

import joblib
from joblib._parallel_backends import FallbackToBackend, ParallelBackendBase

from hpcrun.integrations import sklearn
from hpcrun.integrations.adoption import Script, Tasks


def register(script: Script) -> None:
    for name in ("loky", "multiprocessing"):
        joblib.register_parallel_backend(name, functools.partial(HpcrunBackend, script, joblib.parallel.BACKENDS[name]))


class HpcrunBackend(ParallelBackendBase):  # type: ignore[misc]
    """Each task is an evaluation. joblib blocks in `retrieve_result`, where futures settle and more is dispatched."""

    supports_inner_max_num_threads = supports_return_generator = supports_timeout = True

    def __init__(self, script: Script, original: type, **options: Any) -> None:
        super().__init__(**options)
        self._script, self._make_original = script, functools.partial(original, **options)
        self._call = contextlib.ExitStack()
        self._tasks: Tasks

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Libraries split their data by this, so it must not follow the machine or the attempt's workers."""
        if n_jobs is None or n_jobs >= 0 or not self._script.is_calling():
            return int(self._original().effective_n_jobs(n_jobs))
        return max(2, self._script.cpus(joblib.cpu_count) + 1 + n_jobs)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        if not self._script.is_calling():
            raise FallbackToBackend(self._original())
        if (n_jobs := self.effective_n_jobs(n_jobs)) == 1:
            self._script.say_not_adopted("joblib's calls with n_jobs=1 (scikit-learn's default; -1 is adopted)")
            raise FallbackToBackend(self._original())
        self.parallel, self._options = parallel, getattr(self, "backend_kwargs", {}) | options
        parallel.return_ordered = True  # its wait for unordered results never calls us, and this is one such order
        return n_jobs

    def start_call(self) -> None:
        """New workers for each call, since joblib's own get the script's globals anew with each function."""
        initializer, initargs = self._options.get("initializer"), tuple(self._options.get("initargs", ()))
        prepare = functools.partial(_prepare_worker, self.get_nested_backend()[0], initializer)
        self._tasks = self._script.tasks(prepare, initargs, self._options.get("maxtasksperchild"))
        self._call.callback(self._tasks.shutdown, cancel_running=True)
        if not self.parallel.return_generator:  # joblib too reads a large array only once in a call
            self._call.enter_context(self._script.unchanged())

    def stop_call(self) -> None:
        self._call.close()

    def submit(self, batch: Any, callback: Callable[[], None]) -> list[Any]:
        self._script.say_adopted("joblib.Parallel")
        made = []
        for function, args, kwargs in batch.items:
            known_as, kwargs = sklearn.plain_task(function, kwargs)
            made += self._tasks.submit(function, [(args, kwargs)], known_as)
        self._tasks.when_settled(made[-1], lambda _: callback())
        return made

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result(self, made: list[Any] | None, timeout: float | None = None) -> list[Any]:
        """`made` is None if the input has raised."""
        if not self._tasks.wait(lambda: all(future._settled for future in made or ()), timeout, self._dispatch_more):
            raise TimeoutError
        return [future.result() for future in made or ()]

    def _dispatch_more(self, count: int) -> bool:
        """joblib keeps only a few tasks in flight for each of its `n_jobs`, and the attempt may have more workers."""
        for _ in range(count):
            if self.parallel._original_iterator is None:
                return False
            self.parallel.dispatch_next()
        return True

    def _original(self) -> Any:
        original = self._make_original()
        original.nesting_level, original.inner_max_num_threads = self.nesting_level, self.inner_max_num_threads
        return original


def _prepare_worker(nested_backend: Any, initializer: Callable[..., object] | None, *initargs: Any) -> None:
    joblib.parallel_config(backend=nested_backend, n_jobs=None)  # threads, as inside joblib's own workers
    if initializer:
        initializer(*initargs)
