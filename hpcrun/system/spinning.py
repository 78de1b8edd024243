"""Staying awake between messages that follow each other closely.

To put a process to sleep and wake it again takes longer than a brief evaluation does, and each
evaluation of a `drive` would do that four times.
"""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Poll = Callable[[float], list[T]]  # takes a time-out, and returns what is ready

_SPIN_S = 0.0005
_FEW_CPUS = (2, 3)  # too few for a supervisor, a script and two workers to have one each


class Spinner:
    """Waits by polling for half a millisecond first, but only if the last wait was that brief.

    So a run whose evaluations take any time to speak of spends no CPU time on it.
    """

    def __init__(self, leaves_a_cpu: bool = False) -> None:
        """`leaves_a_cpu` is for a process that waits for the supervisor.

        Every message passes through the supervisor, which has as much to do as the script and the
        workers together. The kernel cannot tell polling from work, and would have it share a CPU.
        """
        self._leaves_a_cpu = leaves_a_cpu
        self._last_was_brief = False

    def wait(self, poll: Poll[T], timeout: float) -> list[T]:
        """`timeout` is in `poll`'s own unit."""
        end = time.monotonic() + _SPIN_S
        ready: list[T] = []
        if self._last_was_brief and timeout:
            spin = _spin_off_first_cpu if self._leaves_a_cpu else _spin
            ready = spin(poll, end)
        ready = ready or poll(timeout)
        # Polling can take long too: on a busy CPU, each yield gives a whole time slice away.
        self._last_was_brief = bool(ready) and time.monotonic() < end
        return ready


def _spin(poll: Poll[T], end: float) -> list[T]:
    while not (ready := poll(0)) and time.monotonic() < end:
        os.sched_yield()  # the process that is to answer may need this very CPU
    return ready


def _spin_off_first_cpu(poll: Poll[T], end: float) -> list[T]:
    """The thread has all its CPUs again before any of the user's code runs, which may count them."""
    cpus = os.sched_getaffinity(0)
    if len(cpus) not in _FEW_CPUS:
        return _spin(poll, end)
    try:
        _run_on(cpus - {min(cpus)})
        return _spin(poll, end)
    finally:
        _run_on(cpus)


def _run_on(cpus: set[int]) -> None:
    try:  # noqa: SIM105 - this runs for every evaluation, and `suppress` is slow
        os.sched_setaffinity(0, cpus)
    except OSError:
        pass  # a sandbox may refuse, which only costs time
