"""Waiting for sockets, signals, and slow calls on other threads. Callbacks run on the main one."""

import contextlib
import functools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.wire import Item
from hpcrun.system import waiting
from hpcrun.system.signals import LIMIT_SIGNALS, STOP_SIGNALS

T = TypeVar("T")

# When hpcrun began, from which a time limit counts. It is estimated as the time of this import less
# the CPU time used so far. The age of the process will not do: after `exec` in a job script, that
# is the job script's age.
_ZERO = time.monotonic() - time.thread_time()


class Loop:
    """An event loop, which calls back when a descriptor can be read.

    It does not act on signals. It collects them in `signals`, for its owner to take when ready.
    """

    def __init__(self) -> None:
        self.signals: deque[tuple[signal.Signals, float]] = deque()  # each with its time of arrival
        self.turns = 0  # calls of `wait`
        self._zero = _ZERO
        self._caught: set[signal.Signals] = set()
        self._poll = waiting.Poller()
        self._readers: dict[int, Callable[[], object]] = {}
        self._unsent: set[Channel] = set()  # the channels that have something to send
        self._blocked: set[Channel] = set()  # of those, the ones whose peer must read first
        self._callbacks: deque[Callable[[], None]] = deque()
        self._woken, self._wake = waiting.wakeup_pipe()
        self.watch_fd(self._woken, self._run_callbacks)

    def now(self) -> float:
        return time.monotonic() - self._zero

    def monotonic(self, time: float) -> float:
        """One of the loop's times, on the clock that the processes of this machine share."""
        return time + self._zero

    def restart_clock(self) -> float:
        """Set the loop's clock back to zero, and return the time that it showed."""
        passed_s = self.now()
        self._zero += passed_s
        for index, (number, at) in enumerate(list(self.signals)):
            self.signals[index] = number, at - passed_s
        return passed_s

    def from_epoch(self, epoch: float | None) -> float | None:
        """Convert a time in epoch seconds to the loop's clock."""
        return None if epoch is None else self.now() + epoch - time.time()

    def catch_signals(self) -> None:
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for number in STOP_SIGNALS | LIMIT_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, lambda number, _: self._note_signal(number))
                self._caught.add(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def take_pending_signals(self) -> None:
        """Collect the signals that are pending, and wake the loop.

        The watchdog's thread calls this, since no handler runs while the main thread hangs in a
        file system.
        """
        while pending := signal.sigtimedwait(self._caught, 0):
            self._note_signal(pending.si_signo)
            self.post(lambda: None)

    def watch_fd(self, fd: int, readable: Callable[[], object]) -> None:
        self._readers[fd] = readable
        self._poll.watch(fd)

    def unwatch_fd(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._poll.unwatch(fd)

    def watch(
        self, channel: Channel, on_items: Callable[[list[Item]], None], ended: Callable[[], None]
    ) -> None:
        """Call `on_items` with the items of each read, and `ended` once the peer is gone."""

        def read() -> None:
            if items := channel.arrived():
                on_items(items)
            if channel.ended and channel.socket.fileno() in self._readers:
                self.unwatch_fd(channel.socket.fileno())
                ended()

        self.watch_fd(channel.socket.fileno(), read)

    def send(self, channel: Channel, item: Item) -> None:
        """Queue `item`. It leaves at the next `flush`, which comes after the journal is written."""
        channel.send(item)
        self._unsent.add(channel)

    def drop(self, channel: Channel) -> None:
        self.unwatch_fd(channel.socket.fileno())
        self._unsent.discard(channel)
        self._blocked.discard(channel)
        channel.close()

    def drop_all(self) -> None:
        for fd in set(self._readers) - {self._woken}:
            self.unwatch_fd(fd)

    def close(self) -> None:
        self._poll.close()
        os.close(self._woken)
        os.close(self._wake)

    def flush(self) -> None:
        """Send what can be sent without waiting. A busy peer gets the rest when it reads again."""
        unsent = self._unsent
        self._unsent = set()
        for channel in unsent:
            channel.flush(wait=False)
            if channel.unsent:
                self._unsent.add(channel)
        if self._unsent != self._blocked:
            for channel in self._unsent ^ self._blocked:
                if channel.socket.fileno() in self._readers:
                    self._poll.wake_when_writable(channel.socket.fileno(), channel in self._unsent)
            self._blocked = set(self._unsent)

    def wait(self, timeout_s: float) -> None:
        self.turns += 1
        for fd, _ in self._poll.ready(max(0.0, timeout_s)):
            if reader := self._readers.get(fd):
                reader()

    def post(self, callback: Callable[[], None]) -> None:
        """Have the main thread run `callback`. Other threads may call this."""
        self._callbacks.append(callback)
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, b"\0")

    def in_background(
        self, work: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]
    ) -> None:
        """Run `work` on a new thread, and then `done` or `failed` on the main one.

        One of the two is sure to be called, unless `work` never returns.
        """

        def run() -> None:
            try:
                self.post(functools.partial(done, work()))
            except Exception as error:
                self.post(functools.partial(failed, error))

        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError as error:  # a limit on processes counts threads too
            self.post(functools.partial(failed, error))

    def _note_signal(self, number: int) -> None:
        self.signals.append((signal.Signals(number), self.now()))

    def _run_callbacks(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._woken, 4096)
        while self._callbacks:
            self._callbacks.popleft()()
