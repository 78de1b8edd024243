"""Futures that are not hpcrun's, such as a thread pool's, in a wait together with ours.

Their work runs again in a replay, at another speed. So one counts as done only when the script has
observed that, and a replay waits for the one that is on record. It is known by its place in the
order in which they were made, since scripts keep futures in sets, whose order follows addresses.
"""

import concurrent.futures as standard
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import _base
from typing import Any

from hpcrun.system import patches
from hpcrun.system.process_state import process_state

_standard_wait = standard.wait
_DONE = (_base.FINISHED, _base.CANCELLED_AND_NOTIFIED)  # as the standard waits count it


def number_all_futures() -> None:
    """Give each future a serial number as it is made. Call this before the script makes any."""
    original = standard.Future.__init__
    serials = itertools.count()

    @functools.wraps(original)
    def numbering(future: Any) -> None:
        original(future)
        future._hpcrun_serial = next(serials)

    patches.FUTURE_INIT.apply(standard.Future, numbering)


def oldest_first(futures: Iterable[Any]) -> list[Any]:
    return sorted(futures, key=lambda future: getattr(future, "_hpcrun_serial", -1))


def was_watched(future: Any) -> bool:
    """Whether this foreign future has been in a recorded wait."""
    return future in process_state.foreign_futures


def is_seen_done(future: Any) -> bool:
    return process_state.foreign_futures.get(future, False)


def _giving_future_set(method: Callable[..., Any]) -> Any:
    """Wrap a method of `set` to give a `FutureSet`. By itself it would give a plain set."""

    def wrapper(*sets: Any) -> Any:
        result = method(*sets)
        return result if result is NotImplemented else FutureSet(result)

    return wrapper


class FutureSet(set[Any]):
    """A set that iterates over its futures oldest first, so in the same order in each attempt.

    The sets that are derived from it, as by `union`, do the same.
    """

    copy = _giving_future_set(set.copy)
    union = _giving_future_set(set.union)
    intersection = _giving_future_set(set.intersection)
    difference = _giving_future_set(set.difference)
    symmetric_difference = _giving_future_set(set.symmetric_difference)
    __or__ = _giving_future_set(set.__or__)
    __and__ = _giving_future_set(set.__and__)
    __sub__ = _giving_future_set(set.__sub__)
    __xor__ = _giving_future_set(set.__xor__)
    __ror__ = _giving_future_set(set.__ror__)
    __rand__ = _giving_future_set(set.__rand__)
    __rsub__ = _giving_future_set(set.__rsub__)
    __rxor__ = _giving_future_set(set.__rxor__)

    def __iter__(self) -> Iterator[Any]:
        return iter(oldest_first(super().__iter__()))

    def pop(self) -> Any:
        for future in self:
            self.remove(future)
            return future
        raise KeyError("pop from an empty set")


class ForeignFutures:
    """The foreign futures of one wait that the script has yet to see done.

    Their ids are negative, so that none is an evaluation's.
    """

    def __init__(self, futures: Iterable[Any]) -> None:
        unseen = [
            future
            for future in oldest_first(futures)
            if not process_state.foreign_futures.setdefault(future, False)
        ]
        self.by_id = {-place: future for place, future in enumerate(unseen, start=1)}

    def first_done(self, timeout_s: float | None = 0) -> int | None:
        """The id of the oldest future that is done, or None if none is within `timeout_s`."""
        if self.by_id and timeout_s != 0:
            _standard_wait(self.by_id.values(), timeout_s, standard.FIRST_COMPLETED)
        return next((id for id, future in self.by_id.items() if future._state in _DONE), None)

    def take(self, id: int) -> Any:
        """Count that future as seen done, and return it. A replay waits until it is done again."""
        future = self.by_id.pop(id)
        # A bare lock, since in the standard wait the script's other futures would settle first.
        is_done = threading.Lock()
        is_done.acquire()
        future.add_done_callback(lambda _: is_done.release())
        is_done.acquire()
        process_state.foreign_futures[future] = True
        return future
