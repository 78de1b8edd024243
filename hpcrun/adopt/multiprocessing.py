"""`Pool`, of `multiprocessing` and of its copy `multiprocess`."""

import gc
import importlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from hpcrun.adopt.adoption import Adoption
from hpcrun.adopt.stand_ins import StandIn, adopting_new
from hpcrun.api.pool import Pool
from hpcrun.pickling.reach import Reach
from hpcrun.system import patches

_BLOCKING_CLASS_NAMES = frozenset({"Queue", "SimpleQueue", "Semaphore"})


def adopt(adoption: Adoption) -> None:
    """Called when the library `multiprocess` is imported."""
    adopt_pool_of(adoption, "multiprocess")


def adopt_pool_of(adoption: Adoption, package: str) -> None:
    module = importlib.import_module(f"{package}.pool")
    new = adopting_new(
        adoption, module.Pool, AdoptedPool, f"{package}.Pool", _timeout_error=module.TimeoutError
    )
    patches.POOL_NEW.apply(module.Pool, new)


class AdoptedPool(StandIn, Pool):
    def apply_async(
        self,
        func: Any,
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
        callback: Any = None,
        error_callback: Any = None,
    ) -> Any:
        self._check_open()
        args = tuple(args)
        kwds = dict(kwds or {})
        pool: Any = super() if self._can_record(func, [(args, kwds)]) else self._real_one()
        return pool.apply_async(func, args, kwds, callback, error_callback)

    def starmap_async(
        self,
        func: Any,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Any = None,
        error_callback: Any = None,
    ) -> Any:
        self._check_open()
        tasks = list(map(tuple, iterable))
        calls: Iterator[Any] = ((args, {}) for args in tasks)
        pool: Any = super() if self._can_record(func, calls) else self._real_one()
        return pool.starmap_async(func, tasks, chunksize, callback, error_callback)

    def _iterate(self, func: Any, iterable: Iterable[Any], chunksize: int, ordered: bool) -> Any:
        self._check_open()
        if _may_block(iterable):
            self._adoption.warn_not_adopted(
                "The input of imap holds a queue or a semaphore, and so may wait for results"
            )
        elif self._adoption.can_take(self._name):
            first, iterable = _peek(iterable)
            if self._can_record(func, [((item,), {}) for item in first]):
                return super()._iterate(func, iterable, chunksize, ordered)
        real = self._real_one()
        return (real.imap if ordered else real.imap_unordered)(func, iterable, chunksize)

    def close(self) -> None:
        super().close()
        if self._real:
            self._real.close()

    def terminate(self) -> None:
        super().terminate()
        if self._real:
            self._real.terminate()

    def join(self) -> None:
        super().join()
        if self._real:
            self._real.join()

    @property
    def _state(self) -> str:
        """pathos reads this."""
        return "RUN" if self._is_open else "CLOSE"

    @property
    def _pool(self) -> Any:
        """The processes of a real pool, which is made for the purpose if need be.

        Scripts read this to count or to watch the workers.
        """
        return self._real_one()._pool


def _peek(iterable: Iterable[Any]) -> tuple[list[Any], Iterable[Any]]:
    """A list of the first item, if there is one, and an iterable that still gives all items."""
    if isinstance(iterable, Sequence):
        return list(itertools.islice(iterable, 1)), iterable
    rest = iter(iterable)
    try:
        first = list(itertools.islice(rest, 1))
    except Exception as error:  # the script is to get it in place of the first result
        return [], _raising(error)
    return first, itertools.chain(first, rest)


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()  # this makes it an iterator, which raises only when it is read
    raise error


def _may_block(iterable: Iterable[Any]) -> bool:
    """Whether the input of `imap` holds a queue or a semaphore, other than a logging handler's.

    A real pool reads its input on a thread, so the input may wait for the script to take results.
    Our pool reads it on the script's own thread, where that wait would never end.
    """
    if not isinstance(iterable, Iterator):
        return False
    held = gc.get_referents(iterable)  # a generator's function and variables, or `iter`'s callable
    reach = Reach({str(index): value for index, value in enumerate(held)})
    return any(
        base.__name__ in _BLOCKING_CLASS_NAMES and ".handlers[" not in path
        for path, value in reach.objects.values()
        for base in type(value).__mro__
    )
