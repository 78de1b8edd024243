"""Letting futures settle while the script waits on a queue, an event or a thread.

A real pool has a thread that runs callbacks at any time. hpcrun runs them on the script's own, so
that their order can be recorded, and must do so wherever the script may be waiting for one.
"""

import functools
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from hpcrun import libraries
from hpcrun.api import futures
from hpcrun.pickling import rules
from hpcrun.script import scope
from hpcrun.system import patches
from hpcrun.system.process_state import process_state

_condition_wait = threading.Condition.wait
_thread_join = threading.Thread.join
_PATIENCE_S = 0.02  # a wait gives another thread this long before it lets a future settle

# Waits for up to so many seconds, and returns whether what it waits for has come.
Wait = Callable[[float | None], bool]


def wrap_waits() -> None:
    patches.CONDITION_WAIT.apply(threading.Condition, _wait_on_condition)
    patches.THREAD_JOIN.apply(threading.Thread, _join)


def wrap_simple_queue() -> None:
    """Call this before the script imports `SimpleQueue`.

    That class is written in C, so the patch of `Condition.wait` does not reach it.
    """
    patches.SIMPLE_QUEUE.apply(queue, SimpleQueue)


class SimpleQueue(queue.SimpleQueue[Any]):
    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if not (block and _may_settle(timeout)):
            return super().get(block, timeout)
        taken = []

        def take(seconds: float | None) -> bool:
            try:
                taken.append(super(SimpleQueue, self).get(timeout=seconds))
            except queue.Empty:
                return False
            return True

        if not _settle_during(take, timeout):
            raise queue.Empty
        return taken[0]


@functools.wraps(_condition_wait)
def _wait_on_condition(self: Any, timeout: float | None = None) -> bool:
    """Like `Condition.wait`, in which queues, events and semaphores all wait.

    It runs callbacks while the condition's lock is released, since they may need that lock.
    """
    if not (_may_settle(timeout) and self._is_owned()):
        return _condition_wait(self, timeout)
    waiter = threading.Lock()  # `notify` releases it
    waiter.acquire()
    self._waiters.append(waiter)
    saved = self._release_save()
    try:
        return _settle_during(lambda left_s: waiter.acquire(timeout=_or_never(left_s)), timeout)
    finally:
        self._acquire_restore(saved)
        if waiter in self._waiters:
            self._waiters.remove(waiter)


@functools.wraps(_thread_join)
def _join(self: threading.Thread, timeout: float | None = None) -> None:
    def has_ended(seconds: float | None) -> bool:
        _thread_join(self, seconds)
        return not self.is_alive()

    if _may_settle(timeout):
        _settle_during(has_ended, timeout)
    else:
        _thread_join(self, timeout)


def _may_settle(timeout_s: float | None) -> bool:
    if not (process_state.futures and scope.is_script()):
        return False
    # Before rules 3, only a wait with no time-out and no other thread was recorded.
    if rules.current().version < 3:
        return timeout_s is None and _is_only_thread()
    return timeout_s is None or timeout_s > 0


def _settle_during(wait: Wait, timeout_s: float | None) -> bool:
    """Like `wait(timeout_s)`, and futures settle meanwhile."""
    end = None if timeout_s is None else time.monotonic() + timeout_s

    def left_s() -> float | None:
        return None if end is None else max(0.0, end - time.monotonic())

    if _is_only_thread():
        # Only a callback can end the wait, so all of this replays, and its time-out too.
        has_come = False

        def is_over() -> bool:
            nonlocal has_come
            has_come = has_come or wait(0)
            return has_come or not futures.is_anyone_waiting()

        if not futures.settle_until(is_over, timeout_s):
            return False
        return has_come or wait(left_s())  # with no callback left to run, it is an ordinary wait
    # Another thread may end the wait, so it gets a moment before each future that settles.
    while process_state.futures and left_s() != 0:
        if wait(min(_PATIENCE_S, left_s() or _PATIENCE_S)):
            return True
        if futures.is_anyone_waiting():
            _settle_one_that_is_ready()
    return wait(left_s())


def _settle_one_that_is_ready() -> None:
    """Finding none is not recorded: how often that happens depends on another thread's speed."""
    runtime = scope.runtime()
    if runtime.session.is_before_next_observation():
        return  # the recorded script did other things first, so none settled in this wait
    if runtime.inbox.wait(process_state.futures, 0) is not None:
        futures.settle_next()


def _or_never(seconds: float | None) -> float:
    return -1 if seconds is None else seconds


def _is_only_thread() -> bool:
    """Whether the script has no thread but its main one, apart from those of progress bars."""
    others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    return all(map(libraries.is_progress_display, others))
