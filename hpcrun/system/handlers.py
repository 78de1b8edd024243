"""Signal handlers in the processes below the supervisor: hpcrun's own, and the user's.

Only the supervisor acts on a stop signal. Every other process of hpcrun's has a handler that merely
counts it.

The user's handlers are wrapped, so that they interrupt no message and hpcrun knows that one has
run. The supervisor can also have one run. It cannot see which signals a script handles, so it sends
a real-time signal that stands for "a stop by SIGTERM", say, and the script's side picks the
handler.
"""

import functools
import os
import signal
from collections.abc import Callable
from signal import SIGTERM, Signals
from types import FrameType
from typing import Any

from hpcrun.system import patches, uninterrupted
from hpcrun.system.process_state import process_state
from hpcrun.system.signals import LIMIT_SIGNALS, STOP_SIGNALS

_FIRST_REQUEST = 8  # the signals of `request_for` begin this far after SIGRTMIN

# Python's own functions, which `watch` replaces.
_set_handler = signal.signal
_get_handler = signal.getsignal


def only_count(number: int, frame: object) -> None:
    """hpcrun's own handler, which counts stop signals and does nothing else.

    SIG_IGN would not do: the user's programs would inherit it.
    """
    if number in STOP_SIGNALS:
        process_state.stop_signals += 1


def is_only_counted(number: int) -> bool:
    return _get_handler(number) is only_count


def leave_signals_to_supervisor() -> None:
    """Have this process outlive the stop signals, and unblock those that its start has blocked."""
    for number in STOP_SIGNALS:
        signal.signal(number, only_count)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def raise_at_ctrl_c() -> None:
    """Have Ctrl-C raise `KeyboardInterrupt` as in plain Python, and not count as a stop signal."""
    _set_handler(signal.SIGINT, signal.default_int_handler)


def outlive_limit_signals() -> None:
    """Survive the signals that a scheduler sends to the supervisor's whole process group."""
    for number in LIMIT_SIGNALS:
        signal.signal(number, only_count)


def escape_limit_signals() -> None:
    """Leave the supervisor's group, if the scheduler ends jobs with a signal that scripts use too.

    A handler in Python cannot tell who sent its signal, and would take the job's end for one of the
    script's own time-outs. Leaving takes a new session: in a new group of the same session, reading
    the terminal would stop the process.
    """
    if LIMIT_SIGNALS:
        os.setsid()
    for number in LIMIT_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def reset_in_users_forks() -> None:
    """Let stop signals end the children that the user forks: `multiprocessing` relies on SIGTERM.

    The signals are blocked across the fork, or the child could merely count one that comes at once.
    """

    def block() -> None:
        process_state.mask_before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, process_state.mask_before_fork)

    def reset_and_unblock() -> None:
        if not process_state.is_forking_ours:
            for number in STOP_SIGNALS:
                if signal.getsignal(number) is only_count:
                    signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset_and_unblock)


class _UsersHandler:
    """Wraps a handler of the user's. Its calls are counted, and wait for `uninterrupted` code."""

    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        uninterrupted.run_handler(number, functools.partial(self._run, number, frame))

    def _run(self, number: int, frame: FrameType | None) -> None:
        if number in STOP_SIGNALS:
            process_state.handler_calls += 1
            process_state.on_handler_call(Signals(number))
        self.handler(number, frame)


def watch() -> None:
    """Wrap each handler that the user sets from here on, so call this before the user's imports.

    The user's code does not see the wrappers: it gets back the handlers that it has set.
    """

    def set_handler(signalnum: int, handler: Any) -> Any:
        if callable(handler) and handler is not only_count:
            handler = _UsersHandler(handler)
            if signalnum in STOP_SIGNALS:
                process_state.has_stop_handler = True
                process_state.on_handler_set()
        return _unwrapped(_set_handler(signalnum, handler))

    def get_handler(signalnum: int) -> Any:
        return _unwrapped(_get_handler(signalnum))

    patches.SET_SIGNAL_HANDLER.apply(signal, functools.wraps(_set_handler)(set_handler))
    patches.GET_SIGNAL_HANDLER.apply(signal, functools.wraps(_get_handler)(get_handler))


def _unwrapped(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _UsersHandler) else handler


def request_for(number: Signals) -> int:
    """The real-time signal that asks the script to run its handler of `number`.

    A script that has no such handler runs that of another stop signal.
    """
    if number not in STOP_SIGNALS:
        number = SIGTERM
    return signal.SIGRTMIN + _FIRST_REQUEST + sorted(STOP_SIGNALS).index(number)


def accept_requests() -> None:
    """In the script: obey the signals of `request_for`."""
    for number in STOP_SIGNALS:
        _set_handler(request_for(number), functools.partial(_on_request, number))


def _on_request(wanted: Signals, *_: object) -> None:
    """Run the user's handler of `wanted`, or else that of SIGTERM, SIGUSR1 or SIGUSR2."""
    choices = (wanted, SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    handled = [number for number in choices if isinstance(_get_handler(number), _UsersHandler)]
    # Only once: to many programs a second signal means to quit without saving.
    if handled and not process_state.has_run_requested_handler:
        process_state.has_run_requested_handler = True
        signal.raise_signal(handled[0])
