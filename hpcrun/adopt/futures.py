"""`concurrent.futures.ProcessPoolExecutor`."""

from concurrent.futures import ProcessPoolExecutor
from typing import Any

from hpcrun.adopt.adoption import Adoption
from hpcrun.adopt.stand_ins import StandIn, adopting_new, is_under_asyncio
from hpcrun.api.executor import Executor
from hpcrun.system import patches


def adopt(adoption: Adoption) -> None:
    new = adopting_new(adoption, ProcessPoolExecutor, AdoptedExecutor, "ProcessPoolExecutor")
    patches.PROCESS_POOL_EXECUTOR_NEW.apply(ProcessPoolExecutor, new)


class AdoptedExecutor(StandIn, Executor):
    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_under_asyncio():  # asyncio could not await our future
            self._adoption.warn_not_adopted(f"{self._name} is used under asyncio")
        # After a shutdown, it is our own `submit` that raises the error.
        elif self._shut or self._can_record(fn, [(args, kwargs)]):
            return super().submit(fn, *args, **kwargs)
        return self._real_one().submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False, **more: Any) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures, **more)
        if self._real:
            self._real.shutdown(wait, cancel_futures=cancel_futures)

    @property
    def _processes(self) -> Any:
        """The real executor's processes, if there is one. hpcrun's workers are not among them.

        Scripts read this to end or to count the workers.
        """
        return self._real._processes if self._real else {}
