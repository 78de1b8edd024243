"""The user's own handlers of stop signals: noticing that one has run, and having one run.

The supervisor cannot see which signals a script handles. So it sends a real-time signal that stands for "a stop by
SIGTERM", say, and the script's side picks the handler.
"""

import functools
import signal
from collections.abc import Callable
from signal import SIGTERM, SIGUSR1, SIGUSR2, Signals
from types import FrameType
from typing import Any

from hpcrun.ipc import processes
from hpcrun.ipc.signals import STOP_SIGNALS

_REQUESTS = {number: signal.SIGRTMIN + 8 + index for index, number in enumerate(sorted(STOP_SIGNALS))}
_set_handler, _get_handler = signal.signal, signal.getsignal

calls = 0  # of the user's handlers in this process; only a change means anything
on_call: Callable[[Signals], None] = lambda number: None  # noqa: E731 - told before each such call
_was_requested = False


class _Watched:
    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> Any:
        global calls
        calls += 1
        on_call(Signals(number))
        return self.handler(number, frame)


def watch() -> None:
    """Call before the user's imports. What the script sets is what it gets back."""

    def set_handler(signalnum: int, handler: Any) -> Any:
        is_users = signalnum in STOP_SIGNALS and callable(handler) and not processes.is_our_handler(handler)
        return _unwatched(_set_handler(signalnum, _Watched(handler) if is_users else handler))

    def get_handler(signalnum: int) -> Any:
        return _unwatched(_get_handler(signalnum))

    for original, replacement in ((_set_handler, set_handler), (_get_handler, get_handler)):
        setattr(signal, original.__name__, functools.wraps(original)(replacement))


def accept_requests() -> None:
    for number, request in _REQUESTS.items():
        _set_handler(request, functools.partial(_on_request, number))


def request_for(number: Signals) -> int:
    """The signal that has the script's handler of `number` run, or else its handler of another stop signal."""
    return _REQUESTS[number]


def _on_request(wanted: Signals, *_: object) -> None:
    global _was_requested
    handled = [number for number in (wanted, SIGTERM, SIGUSR1, SIGUSR2) if isinstance(_get_handler(number), _Watched)]
    if handled and not _was_requested:  # to many programs a second signal means to quit without saving
        _was_requested = True
        signal.raise_signal(handled[0])


def _unwatched(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _Watched) else handler
