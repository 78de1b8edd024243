"""A joblib backend that is registered under the names of the two process backends."""

import concurrent.futures
import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import TimeoutError
from typing import Any

import joblib
from joblib._parallel_backends import FallbackToBackend, LokyBackend, ParallelBackendBase
from joblib.externals.loky.process_executor import TerminatedWorkerError

from hpcrun.adopt.adoption import Adoption
from hpcrun.api import futures, pool_errors
from hpcrun.api.submitter import PoolSemantics, Submitter
from hpcrun.libraries import sklearn
from hpcrun.pickling import pieces
from hpcrun.script.client.links import PoolLimits


def adopt(adoption: Adoption) -> None:
    for name in ("loky", "multiprocessing"):
        original = joblib.parallel.BACKENDS[name]
        joblib.register_parallel_backend(name, functools.partial(HpcrunBackend, adoption, original))


@dataclass
class _Job:
    """One batch of tasks. Before joblib 1.5, `Parallel` calls `get` itself."""

    tasks: list[Any]  # the future of each task
    dispatch_more: Callable[[int], bool]

    def get(self, timeout: float | None = None) -> list[Any]:
        if not futures.settle_until(self._has_ended, timeout, feed=self.dispatch_more):
            raise TimeoutError
        return [future.result() for future in self.tasks]

    def _has_ended(self) -> bool:
        return all(future._settled for future in self.tasks)


@dataclass
class _RealJob:
    """A batch that cannot be recorded, and that joblib's own workers run."""

    future: Any

    def get(self, timeout: float | None = None) -> list[Any]:
        try:
            return list(self.future.result(timeout))
        except concurrent.futures.TimeoutError:
            if self.future.done():  # it is the task's own error
                raise
            raise TimeoutError from None


class HpcrunBackend(ParallelBackendBase):  # type: ignore[misc]
    """Each task is an evaluation.

    joblib blocks in a job's `get`, where futures settle and more tasks are dispatched.
    """

    supports_inner_max_num_threads = supports_return_generator = supports_timeout = True

    def __init__(self, adoption: Adoption, original: type, **options: Any) -> None:
        super().__init__(**options)
        self._adoption = adoption
        self._make_original = functools.partial(original, **options)
        self._call = contextlib.ExitStack()  # what to undo at the end of a call
        self.parallel: Any = None  # the one `Parallel` that this backend serves
        self._submitter: Submitter
        self._real: Any = None  # joblib's own backend, once a task of this call has needed it

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` take this for the backend that it stands in for."""
        return self._make_original.func  # type: ignore[return-value]

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """How many jobs `n_jobs` stands for. A negative one goes by the run's first machine.

        Libraries split their data by this, so it must not follow the present machine or the
        workers.
        """
        if n_jobs is None or n_jobs >= 0 or not self._adoption.is_calling():
            return int(self._original().effective_n_jobs(n_jobs))
        cpus = self._adoption.runtime.session.cpus(joblib.cpu_count)
        return max(2, cpus + 1 + n_jobs)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        """Take on a `Parallel`, or hand it to the original backend if it cannot be adopted."""
        if not self._adoption.is_calling():
            if n_jobs not in (None, 1):
                self._adoption.can_take("joblib.Parallel")  # for its warning
            raise FallbackToBackend(self._original())
        n_jobs = self.effective_n_jobs(n_jobs)
        if n_jobs == 1:
            self._adoption.say_not_adopted(
                "joblib's calls with n_jobs=1 (scikit-learn's default; -1 is adopted)"
            )
            raise FallbackToBackend(self._original())
        if parallel is not self.parallel:
            # Under `parallel_config` every `Parallel` gets the same backend, and calls can overlap.
            raise FallbackToBackend(self._copy_for(parallel))
        self._n_jobs = n_jobs
        self._options = getattr(self, "backend_kwargs", {}) | options
        # joblib's wait for unordered results never calls us, and the input's order is a valid one.
        parallel.return_ordered = True
        return n_jobs

    def start_call(self) -> None:
        """Make a new pool for each call, since joblib's workers get the script's globals anew."""
        nested_backend, _ = self.get_nested_backend()
        semantics = PoolSemantics(
            "this call began",
            exception_for=functools.partial(
                pool_errors.with_class_for_death, TerminatedWorkerError
            ),
            waits_at_exit=False,
        )
        self._submitter = Submitter(
            semantics,
            PoolLimits(tries_per_worker=self._options.get("maxtasksperchild")),
            functools.partial(_prepare_worker, nested_backend, self._options.get("initializer")),
            self._options.get("initargs", ()),
        )
        self._call.callback(self._submitter.shutdown, cancel_running=True)
        # joblib 1.2 has no `return_generator`.
        returns_generator = getattr(self.parallel, "return_generator", False)
        # Assume that large arrays do not change during the call, as joblib does. With a generator
        # the script runs between tasks, and could change them.
        if not returns_generator:
            self._call.enter_context(pieces.unchanged())

    def stop_call(self) -> None:
        self._call.close()

    def submit(self, batch: Any, callback: Callable[[Any], None]) -> "_Job | _RealJob":
        if self._real or not self._can_record(batch):
            return self._submit_to_real(batch, callback)
        self._adoption.say_adopted("joblib.Parallel")
        made = []
        for function, args, kwargs in batch.items:
            known_as, kwargs = sklearn.plain_task(function, kwargs)
            made += self._submitter.submit(function, [(args, kwargs)], known_as)
        job = _Job(made, self._dispatch_more)
        made[-1]._when_settled(lambda _: callback(job))
        return job

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result(
        self, job: _Job | _RealJob | None, timeout: float | None = None
    ) -> list[Any]:
        """Wait for a batch, and return its results. `job` is None if the input has raised."""
        return job.get(timeout) if job else []

    def _can_record(self, batch: Any) -> bool:
        if not self._adoption.can_take("joblib.Parallel"):
            return False
        for function, args, kwargs in batch.items:
            known_as, kwargs = sklearn.plain_task(function, kwargs)
            if shared := self._submitter.find_shared_state(known_as, [(args, kwargs)]):
                self._adoption.warn_not_adopted(shared)
                return False
        return True

    def _submit_to_real(self, batch: Any, callback: Callable[[Any], None]) -> _RealJob:
        """Give a batch that cannot be recorded to joblib's own loky backend.

        All the rest of the call goes there too, since loky asks for more batches on its own thread.
        """
        if self._real is None:
            self._real = LokyBackend(
                nesting_level=self.nesting_level, inner_max_num_threads=self.inner_max_num_threads
            )
            self._real.configure(self._n_jobs, self.parallel, **self._options)
            self._call.callback(self._leave_real)
        submit = getattr(self._real, "submit", None) or self._real.apply_async
        return _RealJob(submit(batch, callback))

    def _leave_real(self) -> None:
        self._real.terminate()
        self._real = None

    @property
    def _workers(self) -> Any:
        """The workers of the real loky backend.

        When that backend pickles a batch, joblib reads `_workers` from this object instead.
        """
        return self._real._workers

    def _dispatch_more(self, count: int) -> bool:
        """Have joblib dispatch `count` more times. Returns False once its input has ended.

        joblib keeps only a few tasks in flight for its `n_jobs`, and we may have more workers.
        """
        for _ in range(count):
            if self.parallel._original_iterator is None:
                return False
            self.parallel.dispatch_next()
        return True

    def _copy_for(self, parallel: Any) -> "HpcrunBackend":
        """A new backend with the same settings, which serves only this `Parallel`."""
        original = self.__class__  # this gives the class that it stands in for
        own = HpcrunBackend(self._adoption, original, **self._make_original.keywords)
        own.nesting_level = self.nesting_level
        own.inner_max_num_threads = self.inner_max_num_threads
        own.parallel = parallel
        return own

    def _original(self) -> Any:
        """A new instance of the backend that this one stands in for, with the same settings."""
        original = self._make_original()
        original.nesting_level = self.nesting_level
        original.inner_max_num_threads = self.inner_max_num_threads
        return original


def _prepare_worker(
    nested_backend: Any, initializer: Callable[..., object] | None, *initargs: Any
) -> None:
    configure = getattr(joblib, "parallel_config", None) or joblib.parallel_backend  # from 1.3 on
    configure(backend=nested_backend, n_jobs=None)  # threads, as inside joblib's own workers
    if initializer:
        initializer(*initargs)
