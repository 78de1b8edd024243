"""`concurrent.futures`' futures and waits, with everything that timing decides recorded for replay.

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

from hpcrun import integrations
from hpcrun.ipc.messages import Cancel, HasCallbacks, IsRunning
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.pickling.reach import is_users
from hpcrun.pickling.stand_in import StandIn
from hpcrun.script import scope
from hpcrun.script.session import Session
from hpcrun.worker import context

T = TypeVar("T")

_standard_wait, _standard_as_completed, _standard_sleep = standard.wait, standard.as_completed, time.sleep
_standard_condition_wait = threading.Condition.wait
# Futures of the supervised script that have not settled. Under plain Python each settles as it is made.
_outstanding: "dict[int, Future[Any]]" = {}
_with_callbacks: "dict[int, Future[Any]]" = {}  # among those
after_settling: list[Callable[[], None]] = []  # chores for which no message may be half sent


class Owner(Protocol):
    """What made a future. The future keeps it alive until it has settled."""

    session: Session
    futures: "dict[int, Future[Any]]"
    settles_in_sleep: bool


class Future(standard.Future[T]):
    """Settles only when the script asks about some future, so that the order can be recorded."""

    def __init__(self, owner: Owner, id: int, candidate: Any) -> None:
        super().__init__()
        self._session = owner.session
        self._owner: Owner | None = owner
        self._id = id
        self._candidate = candidate
        self._error: EvaluationError | None = None
        self._seen_running = False
        self._then: Callable[[Future[T]], None] | None = None
        if self._session.changes:
            owner.futures[id] = _outstanding[id] = self
        else:
            self._settle()

    def __hash__(self) -> int:
        return self._id  # scripts iterate over sets of futures, and that order must replay

    @property
    def _settled(self) -> bool:
        return self._state != _base.PENDING

    def done(self) -> bool:
        return settle_until(lambda: self._settled, 0)

    def running(self) -> bool:
        if not self.done() and not self._seen_running:
            look = lambda: self._session.ask(IsRunning(self._id)) or None  # noqa: E731
            self._seen_running = bool(self._session.observe("running", look, certain=False))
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
            raise HpcrunError("asyncio cannot await hpcrun's futures. Call result() or wait() on them.")
        super().add_done_callback(fn)
        self._note_callback()

    def _when_settled(self, then: "Callable[[Future[T]], None]", is_users_callback: bool = False) -> None:
        """Unlike a standard callback's, the exceptions of `then` are not swallowed."""
        if self._settled:
            then(self)
        else:
            self._then = then
            if is_users_callback:
                self._note_callback()

    def _note_callback(self) -> None:
        if not self._settled:
            if not _with_callbacks:
                threading.Condition.wait = _condition_wait  # type: ignore[method-assign]
                self._session.link.send(HasCallbacks(True))
                self._session.link.flush()
            _with_callbacks[self._id] = self

    def _await(self, timeout_s: float | None) -> None:
        if not settle_until(lambda: self._settled, timeout_s):
            raise standard.TimeoutError
        self._failed()

    def _failed(self) -> bool:
        """Whether it errored, which the script now knows."""
        if self._error:
            self._session.errors.deliver(self._error)
        return self._error is not None

    def _settle(self) -> None:
        self._session.wait((self._id,))
        result, self._error = self._session.take(self._id, self._candidate)
        self._let_go()
        if self._error is None:
            self.set_result(result)
        else:
            cause = self._error.cause
            self.set_exception(cause if isinstance(cause, Exception) else self._error)
        if then := self._then:
            self._then = None
            then(self)

    def _let_go(self) -> None:
        assert self._owner
        _outstanding.pop(self._id, None)
        self._owner.futures.pop(self._id, None)
        self._owner = self._candidate = None
        if _with_callbacks.pop(self._id, None) and not _with_callbacks:
            self._session.link.send(HasCallbacks(False))
            self._session.link.flush()


def wait(fs: Iterable[Any], timeout: float | None = None, return_when: str = ALL_COMPLETED) -> Any:
    """`concurrent.futures.wait`, for hpcrun's futures too."""
    futures = list(dict.fromkeys(fs))
    if not _are_ours(futures):
        return _standard_wait(futures, timeout, return_when)
    if return_when not in (ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION):
        raise ValueError(f"Invalid return condition: {return_when!r}")
    left, settled, enough = len(futures), _Settled(futures), False

    def satisfied() -> bool:
        nonlocal left, enough
        while settled:
            future, left = settled.popleft(), left - 1
            enough |= return_when == FIRST_COMPLETED or (return_when == FIRST_EXCEPTION and future._failed())
        return enough or not left

    settle_until(satisfied, timeout)
    while left and _settle_one(lambda session: session.first_ready(_outstanding), certain=False):
        satisfied()
    settled.close()
    done = {future for future in futures if future._settled}
    return _base.DoneAndNotDoneFutures(done, {future for future in futures if not future._settled})


def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
    """`concurrent.futures.as_completed`, for hpcrun's futures too."""
    futures = list(dict.fromkeys(fs))
    if not _are_ours(futures):
        yield from _standard_as_completed(futures, timeout)
        return
    end = None if timeout is None else time.monotonic() + timeout
    total, settled = len(futures), _Settled(futures)
    try:
        for count in range(total):
            if not settle_until(lambda: bool(settled), None if end is None else end - time.monotonic()):
                raise standard.TimeoutError(f"{total - count} (of {total}) futures unfinished")
            yield settled.popleft()
    finally:
        settled.close()


def _sleep(seconds: Any, /) -> None:
    """A script that sleeps may be waiting for its callbacks, which get their turn.

    Replay repeats each poll that found nothing. With the pauses too, it would take as long as the run did.
    """
    polled = next(iter(_outstanding.values()), None) if scope.is_script() else None
    if polled and _with_callbacks and _sleeper_lets_callbacks_run():
        settle_until(lambda: False, seconds)
    elif not (polled and polled._session.place.idle and polled._session.replaying):
        _standard_sleep(seconds)


def _sleeper_lets_callbacks_run() -> bool:
    """Not a library's own sleep, which need not come at the same place in a replay."""
    owners = (future._owner for future in _with_callbacks.values())
    sleeper = sys._getframe(3).f_globals.get("__name__", "")  # beyond `_sleep` and its `StandIn`
    return is_users(sys.modules.get(sleeper)) and any(owner and owner.settles_in_sleep for owner in owners)


def _condition_wait(self: threading.Condition, timeout: float | None = None) -> bool:
    """Queues, events and semaphores all wait here."""
    if timeout is None and _with_callbacks and scope.is_script() and _is_only_thread():
        raise HpcrunError(
            "The script waits for something that only a callback could give it, and callbacks run only inside calls "
            "such as get(), result(), wait() and join(). Call one first, or leave that pool out with --adopt-only."
        )
    return _standard_condition_wait(self, timeout)


def _is_only_thread() -> bool:
    others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    return all(any(library.only_draws(thread) for library in integrations.loaded()) for thread in others)


def wrap_standard_functions() -> None:
    """Call before the script imports them. The originals would wait for a thread that does not exist."""
    time.sleep = StandIn(_standard_sleep, _sleep)
    for module in (standard, _base):
        for wrapper in (wait, as_completed):
            setattr(module, wrapper.__name__, functools.wraps(getattr(module, wrapper.__name__))(wrapper))


def refuse_outstanding(call: str) -> None:
    if _outstanding and not context.active:
        scope.session().check()
        raise HpcrunError(
            f"{call}() was called with {len(_outstanding)} futures outstanding, which a checkpoint cannot hold. "
            "Wait for them or cancel them first."
        )


class _Settled(deque["Future[Any]"]):
    """Those of some futures that have settled, in that order. Uses the standard hook for waiters."""

    def __init__(self, futures: list["Future[Any]"]) -> None:
        super().__init__(future for future in futures if future._settled)
        self._watched = [future for future in futures if not future._settled]
        for future in self._watched:
            future._waiters.append(self)  # type: ignore[arg-type]

    add_result = add_exception = add_cancelled = deque.append

    def close(self) -> None:
        for future in self._watched:
            future._waiters[:] = [waiter for waiter in future._waiters if waiter is not self]  # type: ignore[comparison-overlap]


def _are_ours(futures: Collection[Any]) -> bool:
    ours = [future for future in futures if isinstance(future, Future)]
    if len(ours) < len(futures) and not all(future._settled for future in ours):
        raise HpcrunError("hpcrun's futures cannot be awaited together with others. Wait for each kind apart.")
    return bool(ours) and len(ours) == len(futures)


def _settle_one(look: Callable[[Session], int | None], certain: bool) -> bool:
    session = scope.session()
    id = session.observe("settled", lambda: look(session), certain, fits=_outstanding.__contains__)
    if id is not None:
        _outstanding[id]._settle()
        while after_settling:
            after_settling.pop()()
    return id is not None


def settle_until(
    satisfied: Callable[[], bool], timeout_s: float | None, feed: Callable[[int], bool] | None = None
) -> bool:
    """Only an empty observation ends the wait, never the clock itself, so a time-out replays.

    If workers would go idle meanwhile, `feed` is asked to submit that many more, and says whether it has any left.
    """
    end = None if timeout_s is None else time.monotonic() + timeout_s

    def look(session: Session) -> int | None:
        return session.wait(_outstanding, None if end is None else end - time.monotonic())

    while not satisfied():
        if feed and (room := _room()) and not feed(room):
            feed = None
        if not _settle_one(look, certain=end is None):
            return False
    return True


def _room() -> int | None:
    """An observation, since another attempt may have other workers."""
    session = scope.session()
    room: int | None = session.observe(
        "room", lambda: max(0, 2 * session.link.workers - len(_outstanding)) or None, certain=False
    )
    return room


def cancel(futures: list["Future[Any]"], running: bool) -> None:
    ids = {future._id for future in futures if not future._settled}
    if not ids or (session := scope.session()).halt:
        return
    look = lambda: session.ask(Cancel(sorted(ids), running))  # noqa: E731
    cancelled = session.observe("cancelled", look, certain=True, fits=ids.issuperset)
    session.forget(cancelled)
    for future in [_outstanding[id] for id in cancelled]:
        future._let_go()
        standard.Future.cancel(future)
        future.set_running_or_notify_cancel()
