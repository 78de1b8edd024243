"""joblib. `hpcrun.adopt.joblib` takes over its work."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from hpcrun.libraries.base import Library, SeedTask
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import patches


class _Call(NamedTuple):
    """One call of a `Parallel`, whose later batches come on other threads than the caller's."""

    seed_task: SeedTask | None
    next_number: int  # the number of the first task in its next batch


class Joblib(Library):
    requires = Requirements(
        oldest=(1, 2),
        names=(
            "joblib._parallel_backends:FallbackToBackend",
            "joblib._parallel_backends:LokyBackend",
            "joblib._parallel_backends:ParallelBackendBase",
            "joblib.externals.loky.process_executor:TerminatedWorkerError",
            "joblib.parallel:BACKENDS",
            "joblib.parallel:BatchedCalls.items",
            "joblib.parallel:BatchCompletionCallBack.parallel",
            ":Parallel._original_iterator",
            ":Parallel.dispatch_next",
            ":Parallel.n_dispatched_tasks",
        ),
    )
    adopted_as = "joblib"

    def seed_own_workers(self, begin_call: Callable[[], SeedTask | None]) -> None:
        """Patch joblib's loky backend, so that each task gets a seed of its own.

        Seeds go by task, since timing decides the sizes of batches and which worker gets one.
        """
        from joblib._parallel_backends import LokyBackend  # only once the version is known to fit

        has_submit = "submit" in vars(LokyBackend)  # from joblib 1.5 on
        patch = patches.JOBLIB_SUBMIT if has_submit else patches.JOBLIB_APPLY_ASYNC
        submit = getattr(LokyBackend, patch.attribute)
        latest_calls: WeakKeyDictionary[Any, _Call] = WeakKeyDictionary()

        def submit_seeded(backend: Any, batch: Any, callback: Any = None) -> Any:
            # Not `backend.parallel`: calls that return generators can share a backend at one time.
            parallel = getattr(callback, "parallel", None)
            if parallel is None:
                return submit(backend, batch, callback)
            first_number = parallel.n_dispatched_tasks - len(batch)
            call = latest_calls.get(parallel)
            # A new call need not begin at 0: `--adopt` may have recorded its first tasks.
            if call is None or call.next_number != first_number:
                call = _Call(begin_call(), first_number)
            latest_calls[parallel] = call._replace(next_number=first_number + len(batch))
            if seed_task := call.seed_task:
                batch.items = [
                    (seed_task(number, function), *arguments)
                    for number, (function, *arguments) in enumerate(batch.items, first_number)
                ]
            return submit(backend, batch, callback)

        patch.apply(LokyBackend, submit_seeded)


LIBRARY = Joblib()
