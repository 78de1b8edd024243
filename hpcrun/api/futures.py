"""The futures and waits of `concurrent.futures`, with all that timing decides recorded for replay.

Futures settle only inside the script's own calls, on its thread, one observation each.
"""

import concurrent.futures as standard
import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION, _base
from typing import Any, Protocol, TypeVar

from hpcrun.api import foreign_futures
from hpcrun.api.foreign_futures import ForeignFutures, FutureSet
from hpcrun.identity.stand_in import StandIn
from hpcrun.ipc.messages import Cancel, HasCallbacks, IsRunning
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.pickling import rules
from hpcrun.pickling.users_code import is_users_namespace
from hpcrun.script import scope
from hpcrun.script.runtime import Runtime
from hpcrun.system import patches
from hpcrun.system.process_state import process_state

T = TypeVar("T")

_standard_wait = standard.wait
_standard_as_completed = standard.as_completed
_standard_sleep = time.sleep
# The pause between polls, in a wait that has foreign futures too, and in a wait on another thread.
_FOREIGN_POLL_S = 0.01
USED_INSIDE_EVALUATION = (
    "An evaluation or a recorded call uses a pool or a future that the script has made, which a "
    "replay could not repeat. Make the pool inside the function, or record only one of the two."
)


class Owner(Protocol):
    """The `Submitter` that made a future. The future keeps it alive until it has settled."""

    runtime: Runtime
    futures: "dict[int, Future[Any]]"
    settles_in_sleep: bool
    exception_for: Callable[[EvaluationError], Exception]


class Future(standard.Future[T]):
    """Settles only when the script asks about some future, so that the order can be recorded."""

    def __init__(self, owner: Owner, id: int, candidate: Any) -> None:
        super().__init__()
        self._runtime = owner.runtime
        self._owner: Owner | None = owner
        self._id = id
        self._candidate = candidate
        self._error: EvaluationError | None = None
        self._seen_running = False
        self._then: Callable[[Future[T]], None] | None = None
        if self._runtime.session.is_supervised:
            owner.futures[id] = process_state.futures[id] = self
        else:
            self._settle()  # under plain Python each future settles as it is made

    def __hash__(self) -> int:
        return self._id  # scripts iterate over sets of futures, and that order must replay

    @property
    def _settled(self) -> bool:
        return self._state != _base.PENDING

    def done(self) -> bool:
        return settle_until(lambda: self._settled, 0)

    def running(self) -> bool:
        def look() -> bool | None:
            # False becomes None, which `observe` takes for a poll that found nothing.
            return self._runtime.inbox.ask(IsRunning(self._id)) or None

        if not self.done() and not self._seen_running and scope.is_script():
            seen = self._runtime.session.observe("running", look, blocking=False)
            self._seen_running = bool(seen)
        return self._seen_running and not self._settled

    def cancel(self) -> bool:
        cancel([self], running=False)
        return self.cancelled()

    def result(self, timeout: float | None = None) -> T:
        self._await(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._await(timeout)
        return super().exception(0)

    def add_done_callback(self, fn: Callable[[standard.Future[T]], object]) -> None:
        if not self._settled and getattr(fn, "__module__", "") == "asyncio.futures":
            raise HpcrunError(
                "asyncio cannot await hpcrun's futures. Call result() or wait() on them."
            )
        super().add_done_callback(fn)
        self._note_callback()

    def _when_settled(
        self, then: "Callable[[Future[T]], None]", is_users_callback: bool = False
    ) -> None:
        """Call `then` when this future settles, or at once if it has. A future has one `then`.

        Unlike a standard callback's, the exceptions of `then` are not swallowed.
        `is_users_callback` says that it runs a callback of the script's, which the script may wait
        for.
        """
        if self._settled:
            then(self)
        else:
            self._then = then
            if is_users_callback:
                self._note_callback()

    def _note_callback(self) -> None:
        """Note that a callback waits for this future. The supervisor hears of the first such."""
        if not self._settled:
            if not process_state.futures_with_callbacks and scope.is_script():
                self._runtime.link.send(HasCallbacks(True))
                self._runtime.link.flush()
            process_state.futures_with_callbacks[self._id] = self

    def _await(self, timeout_s: float | None) -> None:
        if not settle_until(lambda: self._settled, timeout_s):
            raise standard.TimeoutError
        self._failed()  # called only so that an error counts as seen

    def _failed(self) -> bool:
        """Whether it errored. If so, the error counts as seen by the script from here on."""
        if self._error:
            self._runtime.failures.deliver(self._error)
        return self._error is not None

    def _settle(self) -> None:
        """Take the evaluation's outcome, set it on this future, and run the callbacks."""
        self._runtime.inbox.wait((self._id,))
        result, self._error = self._runtime.inbox.take(self._id, self._candidate)
        assert self._owner
        exception_for = self._owner.exception_for
        self._let_go()
        if self._error is None:
            self.set_result(result)
        else:
            self.set_exception(exception_for(self._error))
        if then := self._then:
            self._then = None
            then(self)

    def _let_go(self) -> None:
        """Take this future off the lists of outstanding ones, and drop its owner and candidate."""
        assert self._owner
        process_state.futures.pop(self._id, None)
        self._owner.futures.pop(self._id, None)
        self._owner = self._candidate = None
        if (
            process_state.futures_with_callbacks.pop(self._id, None)
            and not process_state.futures_with_callbacks
        ):
            self._runtime.link.send(HasCallbacks(False))
            self._runtime.link.flush()


def wait(fs: Iterable[Any], timeout: float | None = None, return_when: str = ALL_COMPLETED) -> Any:
    """`concurrent.futures.wait`, for hpcrun's futures too."""
    futures = list(dict.fromkeys(fs))
    if not _is_recorded(futures):
        return _standard_wait(futures, timeout, return_when)
    if return_when not in (ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION):
        raise ValueError(f"Invalid return condition: {return_when!r}")
    settled = _Settled(futures)
    left = len(futures)
    enough = False  # whether `return_when` has been met

    def satisfied() -> bool:
        nonlocal left, enough
        while settled:
            future = settled.popleft()
            left -= 1
            if return_when == FIRST_COMPLETED:
                enough = True
            elif return_when == FIRST_EXCEPTION:
                enough |= _has_failed(future)
        return enough or not left

    def look_without_waiting(runtime: Runtime) -> int | None:
        return settled.foreign.first_done() or runtime.inbox.first_ready(process_state.futures)

    settle_until(satisfied, timeout, mixed_wait=settled)
    # Also settle the futures that are done by now, so that the result counts them as done.
    while left and _settle_one(look_without_waiting, blocking=False, mixed_wait=settled):
        satisfied()
    settled.close()
    as_set = FutureSet if settled.is_mixed else set
    done = as_set(future for future in futures if _is_seen_done(future))
    not_done = as_set(future for future in futures if future not in done)
    return _base.DoneAndNotDoneFutures(done, not_done)


def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
    """`concurrent.futures.as_completed`, for hpcrun's futures too."""
    futures = list(dict.fromkeys(fs))
    if _is_recorded(futures):
        completed = _as_completed(futures, timeout)
    else:
        completed = _standard_as_completed(futures, timeout)
    del fs, futures  # so that each future, with its result, is let go once it has been yielded
    yield from completed


def _as_completed(futures: list[Any], timeout_s: float | None) -> Iterator[Any]:
    end = None if timeout_s is None else time.monotonic() + timeout_s
    total = len(futures)
    settled = _Settled(futures)
    del futures
    try:
        for count in range(total):
            if not settle_until(lambda: bool(settled), _seconds_until(end), mixed_wait=settled):
                raise standard.TimeoutError(f"{total - count} (of {total}) futures unfinished")
            yield settled.popleft()
    finally:
        settled.close()


def _sleep(seconds: Any, /) -> None:
    """Stands in for `time.sleep`: it lets callbacks run, and skips a replay's waits in polling."""
    if not (process_state.futures and scope.is_script()):
        _standard_sleep(seconds)
        return
    if is_anyone_waiting() and _sleeper_lets_callbacks_run():
        settle_until(lambda: False, seconds)  # the script may be waiting for its callbacks
        return
    # Replay repeats each poll that found nothing. With the pauses between them, it would take as
    # long as the run did.
    session = scope.runtime().session
    is_replaying_polls = session.place.empty_polls and session.replaying
    if not is_replaying_polls:
        _standard_sleep(seconds)


def _sleeper_lets_callbacks_run() -> bool:
    """Whether futures may settle during the `time.sleep` that is being called.

    They may not in a library's own sleep, which need not come at the same place in a replay.
    """
    owners = (future._owner for future in process_state.futures_with_callbacks.values())
    sleeper = sys._getframe(3).f_globals  # beyond `_sleep` and its `StandIn`
    if not is_users_namespace(sleeper):
        return False
    if process_state.settles_in_waits:
        return True
    return any(owner and owner.settles_in_sleep for owner in owners)


def is_anyone_waiting() -> bool:
    """Whether a callback or another thread waits for the script to let its futures settle."""
    if process_state.settles_in_waits:
        return bool(process_state.futures)
    return bool(process_state.futures_with_callbacks)


def _is_other_thread() -> bool:
    """Whether the caller is not on the main thread.

    Only the main thread settles futures. So for any other, this also notes that the main thread
    must settle them in its own waits.
    """
    if threading.current_thread() is threading.main_thread():
        return False
    process_state.settles_in_waits = True
    return True


def wrap_standard_functions() -> None:
    """Replace `time.sleep`, `wait` and `as_completed`. Call before the script imports them.

    The original waits rely on a pool's thread to settle the futures, and hpcrun has no such thread.
    """
    patches.SLEEP.apply(time, StandIn(_standard_sleep, _sleep))
    foreign_futures.number_all_futures()
    for module in (standard, _base):
        patches.WAIT.apply(module, functools.wraps(_standard_wait)(wait))
        patches.AS_COMPLETED.apply(module, functools.wraps(_standard_as_completed)(as_completed))


def refuse_outstanding(call: str) -> None:
    """Raise if the script has unsettled futures. `call` names the function, for the message."""
    if process_state.futures and not process_state.evaluation:
        scope.runtime().halt.check()
        count = len(process_state.futures)
        raise HpcrunError(
            f"{call}() was called with {count} futures outstanding, which a checkpoint "
            "cannot hold. Wait for them or cancel them first."
        )


class _Settled(deque[Any]):
    """Those of some futures that the script has seen done, in that order.

    The standard futures' hook for waiters keeps it up to date.
    """

    def __init__(self, futures: list[Any]) -> None:
        others = [future for future in futures if not isinstance(future, Future)]
        self.is_mixed = bool(others)
        self.foreign = ForeignFutures(others)
        in_order = foreign_futures.oldest_first(futures) if others else futures
        super().__init__(filter(_is_seen_done, in_order))
        self._watched = {
            future for future in futures if isinstance(future, Future) and not future._settled
        }
        for future in self._watched:
            future._waiters.append(self)  # type: ignore[arg-type]

    def add_result(self, future: "Future[Any]") -> None:
        """A standard future calls this on each of its waiters when it gets its result."""
        self._watched.remove(future)
        self._leave(future)
        self.append(future)

    add_exception = add_cancelled = add_result

    def close(self) -> None:
        for future in self._watched:
            self._leave(future)

    def _leave(self, future: Any) -> None:
        """Take this object off the future's waiters.

        The future gets a new list, since it may be iterating over the old one.
        """
        future._waiters = [waiter for waiter in future._waiters if waiter is not self]


def _is_recorded(futures: Collection[Any]) -> bool:
    """Whether a wait for these futures must be recorded. If not, the standard wait does it.

    A wait for foreign futures alone, such as a thread pool's, is recorded only if one of them has
    been in a recorded wait before.
    """
    ours = [future for future in futures if isinstance(future, Future)]
    if ours and _is_other_thread():
        return False
    if len(ours) == len(futures):
        return bool(ours)
    if not all(future._settled for future in ours):
        return True
    if not scope.is_script():
        return False
    if ours and rules.current().version >= 3:  # under earlier rules, such a wait has no record
        return True
    return any(map(foreign_futures.was_watched, futures))


def _is_seen_done(future: Any) -> bool:
    return future._settled if isinstance(future, Future) else foreign_futures.is_seen_done(future)


def _has_failed(future: Any) -> bool:
    if isinstance(future, Future):
        return future._failed()
    return not future.cancelled() and future.exception() is not None


def _seconds_until(end: float | None) -> float | None:
    return None if end is None else end - time.monotonic()


def _settle_one(
    look: Callable[[Runtime], int | None], blocking: bool, mixed_wait: _Settled | None
) -> bool:
    """Observe which future is done next, and settle it. Returns False if none is."""
    runtime = scope.runtime()
    foreign = mixed_wait.foreign.by_id if mixed_wait is not None else {}
    id = runtime.session.observe(
        "settled",
        lambda: look(runtime),
        blocking,
        fits=lambda id: id in process_state.futures or id in foreign,
    )
    if id is None:
        return False
    if mixed_wait is not None and id in foreign:
        mixed_wait.append(mixed_wait.foreign.take(id))
    else:
        process_state.futures[id]._settle()
    while process_state.after_settling:
        process_state.after_settling.pop()()
    return True


def _wait_for_either(runtime: Runtime, foreign: ForeignFutures, end: float | None) -> int | None:
    """The id of the first future to be done, ours or foreign. No call can wait for both kinds."""
    if not process_state.futures:
        return foreign.first_done(_seconds_until(end))
    while True:
        left_s = _seconds_until(end)
        pause_s = _FOREIGN_POLL_S if left_s is None else min(_FOREIGN_POLL_S, left_s)
        id = foreign.first_done() or runtime.inbox.wait(process_state.futures, pause_s)
        if id is not None or pause_s < _FOREIGN_POLL_S:
            return id


def settle_until(
    satisfied: Callable[[], bool],
    timeout_s: float | None,
    feed: Callable[[int], bool] | None = None,
    mixed_wait: _Settled | None = None,
) -> bool:
    """Settle futures until `satisfied`. Returns False if the time runs out first.

    Only an empty observation ends the wait, never the clock itself, so a time-out replays. If
    workers would go idle meanwhile, `feed` is asked to submit that many more, and says whether it
    has any left. The foreign futures of `mixed_wait` are watched too.
    """
    end = None if timeout_s is None else time.monotonic() + timeout_s

    def look(runtime: Runtime) -> int | None:
        if mixed_wait is not None and mixed_wait.foreign.by_id:
            return _wait_for_either(runtime, mixed_wait.foreign, end)
        return runtime.inbox.wait(process_state.futures, _seconds_until(end))

    while not satisfied():
        if _is_other_thread():
            return _await_main_thread(satisfied, end)
        if process_state.evaluation and process_state.futures:
            raise HpcrunError(USED_INSIDE_EVALUATION)
        if feed and (room := _room()) and not feed(room):
            feed = None
            # The input may itself have waited for futures, and so have left none to wait for.
            if not process_state.futures and satisfied():
                break
        if not _settle_one(look, blocking=end is None, mixed_wait=mixed_wait):
            return False
    return True


def settle_next() -> None:
    """Wait for any one future."""
    _settle_one(lambda runtime: runtime.inbox.wait(process_state.futures), True, mixed_wait=None)


def _await_main_thread(satisfied: Callable[[], bool], end: float | None) -> bool:
    """On another thread, poll until `satisfied`, while the main thread settles the futures."""
    while not satisfied():
        if end is not None and time.monotonic() >= end:
            return False
        _standard_sleep(_FOREIGN_POLL_S)
    return True


def _room() -> int | None:
    """How many more futures would keep the workers busy, or None if they have enough.

    The number is recorded as an observation, since another attempt may have other workers.
    """
    runtime = scope.runtime()

    def look() -> int | None:
        room = 2 * runtime.link.workers - len(process_state.futures)
        return room if room > 0 else None

    room: int | None = runtime.session.observe("room", look, blocking=False)
    return room


def cancel(
    futures: list["Future[Any]"], running: bool, make_error: Callable[[], Exception] | None = None
) -> None:
    """Cancel the futures' evaluations that have not started, and with `running` the others too.

    With `make_error`, the script sees those that were stopped as failed, not as cancelled.
    """
    ids = {future._id for future in futures if not future._settled}
    # Another thread's cancel does nothing. That is allowed, since any cancel may come too late.
    if not ids or _is_other_thread():
        return
    runtime = scope.runtime()
    if runtime.halt.is_set:
        return
    look = functools.partial(runtime.inbox.ask, Cancel(sorted(ids), running))
    cancelled = runtime.session.observe("cancelled", look, blocking=True, fits=ids.issuperset)
    runtime.inbox.forget(cancelled)
    for future in [process_state.futures[id] for id in cancelled]:
        future._let_go()
        if make_error:
            future.set_exception(make_error())
        else:
            standard.Future.cancel(future)
            future.set_running_or_notify_cancel()
