"""How an attached process ends: by itself, with its group, or at a signal."""

import multiprocessing.util
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

from hpcrun.model.errors import Suspended
from hpcrun.system import waiting

# When a group fails, its other ranks get this long to end by themselves and print their errors.
_LAST_WORDS_S = 2.0
# A scheduler's signal reaches the supervisor within this time, if it reaches this process first.
_SIGNAL_DELAY_S = 2.0


class Paused(Suspended, SystemExit):
    """Raised in a rank that pauses. As a `SystemExit`, it ends the process with no traceback."""


def die_with(connection: socket.socket) -> None:
    """Kill this process soon after the supervisor's end of `connection` closes.

    The keeper cannot reach a rank on another node, and the rank may hang in a collective.
    """
    fd = connection.fileno()

    def watch() -> None:
        waiting.await_hang_up(fd)
        time.sleep(_LAST_WORDS_S)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="hpcrun", daemon=True).start()


def at_exit(leave: Callable[[bool], None]) -> None:
    """Call `leave` as this process exits, with whether it has failed.

    `atexit` would not do, since a child of `multiprocessing` skips it.
    """

    def run() -> None:
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        is_exit = isinstance(error, SystemExit) and (isinstance(error, Paused) or not error.code)
        leave(error is not None and not is_exit)

    # The lowest priority runs last, when the process's own queues and pools have been closed.
    multiprocessing.util.Finalize(None, run, exitpriority=-1000)


def outlive_stop_signals(is_stopping: Callable[[], bool]) -> None:
    """Catch stop signals that would end this process, so that it reaches its next checkpoint.

    A scheduler signals all processes of a job. A signal that turns out to be no stop of the attempt
    has its usual effect, a little later.
    """
    confirmed: set[int] = set()

    def confirm(number: int) -> None:
        if not is_stopping():
            confirmed.add(number)
            signal.pthread_kill(threading.main_thread().ident or 0, number)

    def handle(number: int, frame: object) -> None:
        if number in confirmed:  # `confirm` has sent it again: only this thread can set a handler
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        timer = threading.Timer(_SIGNAL_DELAY_S, confirm, [number])
        timer.daemon = True
        timer.start()

    numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)

    def reset() -> None:
        for number in numbers:
            if signal.getsignal(number) is handle:
                signal.signal(number, signal.SIG_DFL)

    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, handle)
        os.register_at_fork(after_in_child=reset)
