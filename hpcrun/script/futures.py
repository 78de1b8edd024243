"""`Executor`: `concurrent.futures`, with everything that timing decides recorded for replay.

Futures settle only inside the script's own calls, on its thread, one observation each.
"""

import concurrent.futures as standard
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION, _base
from typing import Any, ParamSpec, TypeVar

from hpcrun.ipc.messages import Cancel, IsRunning
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles
from hpcrun.pickling.reach import users_code
from hpcrun.pickling.stand_in import StandIn
from hpcrun.script import scope
from hpcrun.script.change_warnings import data_read, fingerprints
from hpcrun.script.session import Session
from hpcrun.script.submissions import Call, Callee, Pool
from hpcrun.worker import context
from hpcrun.worker.evaluation import pack

P = ParamSpec("P")
T = TypeVar("T")

_standard_wait, _standard_as_completed, _standard_sleep = standard.wait, standard.as_completed, time.sleep
# Futures of the supervised script that have not settled. Under plain Python each settles as it is made.
_outstanding: "dict[int, Future[Any]]" = {}
_open: "weakref.WeakValueDictionary[Pool, Executor]" = weakref.WeakValueDictionary()
_dropped: list[Pool] = []  # of executors that nothing refers to any more


class Future(standard.Future[T]):
    """Settles only when the script asks about some future, so that the order can be recorded."""

    def __init__(self, executor: "Executor", id: int, candidate: Any) -> None:
        super().__init__()
        self._session = executor._session
        self._executor: Executor | None = executor  # which this keeps alive until it has settled
        self._id = id
        self._candidate = candidate
        self._error: EvaluationError | None = None
        self._seen_running = False

    def __hash__(self) -> int:
        return self._id  # scripts iterate over sets of futures, and that order must replay

    @property
    def _settled(self) -> bool:
        return self._state != _base.PENDING

    def done(self) -> bool:
        return _settle_until(lambda: self._settled, 0)

    def running(self) -> bool:
        if not self.done() and not self._seen_running:
            look = lambda: self._session.ask(IsRunning(self._id)) or None  # noqa: E731
            self._seen_running = bool(self._session.observe("running", look, certain=False))
        return self._seen_running and not self._settled

    def cancel(self) -> bool:
        _cancel([self], running=False)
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

    def _await(self, timeout_s: float | None) -> None:
        if not _settle_until(lambda: self._settled, timeout_s):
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

    def _let_go(self) -> None:
        assert self._executor
        _outstanding.pop(self._id, None)
        self._executor._futures.pop(self._id, None)
        self._executor = self._candidate = None


class Executor(standard.Executor):
    """A `concurrent.futures.Executor` whose work, and what the script saw of it, survives a restart.

    At most `max_workers` evaluations run at once. Use it from the main thread. Its workers see the script's
    globals as they were at the first `submit`. `key` is as for `map`.
    """

    _pid: int | None = None  # of the script, once there are workers

    def __init__(self, max_workers: int | None = None, *, key: Callable[[Any], Any] | None = None) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._session = scope.session()
        self._max_workers = max_workers or self._session.link.workers  # libraries read this of any executor
        self._pool = Pool(self._session.link, None, max_workers)
        self._futures: dict[int, Future[Any]] = {}
        self._globals: _FrozenGlobals | None = None
        self._shipped: tuple[bytes, Stored] = (b"", "")
        self._key = key
        self._shut = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        session = self._session
        scope.session()  # refuses other threads
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if session.changes and self._globals is None:
            self._globals = _FrozenGlobals(session.changes.warn)
            _close_dropped()
            self._pool.open(fn)
            self._pid, _open[self._pool] = os.getpid(), self
        callee, (candidate, spread) = Callee(fn), pack(args, kwargs)
        if self._globals:
            self._globals.check(callee)
        id = session.submit(Call(self._pool, callee, candidate, spread, self._key, shipped=lambda: self._ship(fn)))
        session.link.flush()
        future: Future[T] = Future(self, id, candidate)
        if session.changes:
            self._futures[id] = _outstanding[id] = future
        else:
            future._settle()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False, cancel_running: bool = False) -> None:
        """`cancel_futures` cancels what has not started; `cancel_running` kills what has, too."""
        self._shut = True
        if self._session.halt:
            return
        if cancel_futures or cancel_running:
            _cancel(list(self._futures.values()), cancel_running)
        if wait:
            _settle_until(lambda: not self._futures, None)
        if not self._futures:
            self._pool.close()
            _open.pop(self._pool, None)

    def __del__(self) -> None:
        """This can interrupt any code on any thread, and ours may be in the middle of a message."""
        if self._pid == os.getpid() and not sys.is_finalizing() and not self._session.halt:
            _dropped.append(self._pool)
            interrupted = sys._getframe(1).f_globals.get("__name__", "")
            if threading.current_thread() is threading.main_thread() and not interrupted.startswith("hpcrun."):
                _close_dropped()

    def _ship(self, function: Any) -> Stored:
        data = pickles.dumps_function(function, self._globals.main if self._globals else None)
        if data != self._shipped[0]:
            self._shipped = data, self._session.link.put(data)
        return self._shipped[1]


class _FrozenGlobals:
    """The script's globals as an executor's workers have them. Checking gets 2% of the time."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.main = dict(vars(sys.modules["__main__"]))
        self._warn = warn
        self._frozen = fingerprints(data_read(users_code()))
        self._began = time.monotonic()
        self._spent_s = 0.0

    def check(self, callee: Callee) -> None:
        began = time.monotonic()
        if not self._frozen or self._spent_s > 0.02 * (1 + began - self._began):
            return
        read = data_read({"function": callee.function})
        for name, now in fingerprints({n: v for n, v in read.items() if n in self._frozen}).items():
            if now != self._frozen[name]:
                del self._frozen[name]
                self._warn(
                    f"{name} has changed since the executor's first submit, and {callee.name} still sees its "
                    "old value, which may be another one after a resume. Pass it as an argument."
                )
        self._spent_s += time.monotonic() - began


def wait(fs: Iterable[Any], timeout: float | None = None, return_when: str = ALL_COMPLETED) -> Any:
    """`concurrent.futures.wait`, for hpcrun's futures too."""
    futures = list(dict.fromkeys(fs))
    if not _are_ours(futures):
        return _standard_wait(futures, timeout, return_when)
    if return_when not in (ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION):
        raise ValueError(f"Invalid return condition: {return_when!r}")
    left, landed, enough = len(futures), _Landings(futures), False

    def satisfied() -> bool:
        nonlocal left, enough
        while landed:
            future, left = landed.popleft(), left - 1
            enough |= return_when == FIRST_COMPLETED or (return_when == FIRST_EXCEPTION and future._failed())
        return enough or not left

    _settle_until(satisfied, timeout)
    while left and _settle_one(lambda session: session.first_ready(_outstanding), certain=False):
        satisfied()
    landed.close()
    done = {future for future in futures if future._settled}
    return _base.DoneAndNotDoneFutures(done, {future for future in futures if not future._settled})


def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
    """`concurrent.futures.as_completed`, for hpcrun's futures too."""
    futures = list(dict.fromkeys(fs))
    if not _are_ours(futures):
        yield from _standard_as_completed(futures, timeout)
        return
    end = None if timeout is None else time.monotonic() + timeout
    total, landed = len(futures), _Landings(futures)
    try:
        for count in range(total):
            if not _settle_until(lambda: bool(landed), None if end is None else end - time.monotonic()):
                raise standard.TimeoutError(f"{total - count} (of {total}) futures unfinished")
            yield landed.popleft()
    finally:
        landed.close()


def _sleep(seconds: Any, /) -> None:
    """Replay repeats each poll that found nothing. With the pauses too, it would take as long as the run did."""
    polled = next(iter(_outstanding.values()), None) if threading.current_thread() is threading.main_thread() else None
    if context.active or not (polled and polled._session.place.idle and polled._session.replaying):
        _standard_sleep(seconds)


def wrap_standard_functions() -> None:
    """Call before the script imports them. The originals would wait for a thread that does not exist."""
    time.sleep = StandIn(_standard_sleep, _sleep)
    for module in (standard, _base):
        for wrapper in (wait, as_completed):
            setattr(module, wrapper.__name__, functools.wraps(getattr(module, wrapper.__name__))(wrapper))


def finish_all() -> None:
    """As `concurrent.futures` does when the interpreter exits."""
    for executor in list(_open.values()):
        executor.shutdown()


def _close_dropped() -> None:
    while _dropped and not context.active:
        _dropped.pop().close()


def refuse_outstanding(call: str) -> None:
    if _outstanding and not context.active:
        scope.session().check()
        raise HpcrunError(
            f"{call}() was called with {len(_outstanding)} futures outstanding, which a checkpoint cannot hold. "
            "Wait for them or cancel them first."
        )


class _Landings(deque["Future[Any]"]):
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
        _close_dropped()
    return id is not None


def _settle_until(satisfied: Callable[[], bool], timeout_s: float | None) -> bool:
    """Only an empty observation ends the wait, never the clock itself, so a time-out replays."""
    end = None if timeout_s is None else time.monotonic() + timeout_s

    def look(session: Session) -> int | None:
        return session.wait(_outstanding, None if end is None else end - time.monotonic())

    while not satisfied():
        if not _settle_one(look, certain=end is None):
            return False
    return True


def _cancel(futures: list["Future[Any]"], running: bool) -> None:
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
