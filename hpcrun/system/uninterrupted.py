"""Code that the user's signal handlers must not interrupt.

Python runs a handler between any two steps of the main thread. One that raises there, or calls
hpcrun, could leave a message half sent, or sent and not counted. So `handlers` puts it off until
the marked function has returned.

Blocking the signals would cost two system calls each time, and would only send them to another
thread.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from hpcrun.system import IS_WINDOWS

P = ParamSpec("P")
T = TypeVar("T")


class _State:
    """One thread's state. Handlers run on the main thread, so they see only its state."""

    def __init__(self) -> None:
        self.is_inside = False  # the thread is inside an uninterrupted function
        self.due: dict[int, Callable[[], object]] = {}  # the handlers that were put off, by signal


class _Thread(threading.local):
    """Holds each thread's state.

    Its attributes are slow to reach, and every evaluation passes here, so it has only one.
    """

    def __init__(self) -> None:
        self.state = _State()


_thread = _Thread()
if not IS_WINDOWS:
    os.register_at_fork(after_in_child=lambda: setattr(_thread, "state", _State()))


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function, so that the user's signal handlers are put off until it has returned.

    A marked function that may wait for long must return when `has_due_handlers`.
    """

    @functools.wraps(function)
    def marked(*args: P.args, **kwargs: P.kwargs) -> T:
        state = _thread.state
        if state.is_inside:
            return function(*args, **kwargs)
        state.is_inside = True
        try:
            return function(*args, **kwargs)
        finally:
            state.is_inside = False
            if state.due:
                _run_due_handlers()

    return marked


def run_handler(number: int, handler: Callable[[], object]) -> None:
    """Run a signal's handler now, or when the uninterrupted function has returned.

    Repeats of a signal until then count as one.
    """
    if _thread.state.is_inside:
        _thread.state.due[number] = handler
    else:
        handler()


def has_due_handlers() -> bool:
    return bool(_thread.state.due)


def _run_due_handlers() -> None:
    """Run the handlers in the order of their signals, each even if an earlier one has raised."""
    due = list(_thread.state.due.values())
    _thread.state.due.clear()
    with contextlib.ExitStack() as stack:
        for handler in reversed(due):
            stack.callback(handler)
