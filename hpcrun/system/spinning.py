"""Staying awake between messages that follow each other closely.

To put a process to sleep and wake it again takes longer than a brief evaluation does, and each
evaluation of a `drive` would do that four times.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import TypeVar

from hpcrun.system import libc
from hpcrun.system.time_budget import TimeBudget

T = TypeVar("T")

_SPIN_S = 0.0005
_OVERRUN_SHARE = 0.03  # the share of the time by which polling may go on for longer than that
_FEW_CPUS = (2, 3)  # too few for a supervisor, a script and two workers to have one each


class Spinner:
    """Waits by polling for half a millisecond first, but only if the last wait was that brief.

    So a run whose evaluations take any time to speak of spends no CPU time on it.

    The kernel cannot tell polling from work, and so spreads the processes evenly over the CPUs. But
    every message passes through the supervisor, which has as much to do as all the others together.
    So where CPUs are few, the supervisor polls on the first of them, and the others on the rest.
    """

    def __init__(self, wants_first_cpu: bool) -> None:
        self._wants_first_cpu = wants_first_cpu
        self._last_was_brief = False
        # On a CPU that another program keeps busy, a yield or a move gives a time slice away.
        self._overruns = TimeBudget(_OVERRUN_SHARE, saves_up=True)

    def wait(self, poll: Callable[[float], list[T]], timeout: float) -> list[T]:
        """Call `poll(timeout)`, which returns what is ready. `timeout` is in `poll`'s own unit."""
        end = time.monotonic() + _SPIN_S
        ready: list[T] = []
        if self._last_was_brief and timeout and self._overruns.is_due():
            if self._is_on_wrong_cpu():
                self._change_cpu()
            while not (ready := poll(0)) and time.monotonic() < end:
                os.sched_yield()  # the process that is to answer may need this very CPU
            overrun_s = time.monotonic() - end
            if ready and overrun_s < 0:
                return ready
            self._overruns.spend(max(0.0, overrun_s))
        ready = ready or poll(timeout)
        self._last_was_brief = bool(ready) and time.monotonic() < end
        return ready

    @functools.cached_property
    def _first_cpu(self) -> int | None:
        """None unless CPUs are few, and this system tells which one a thread is on."""
        with contextlib.suppress(OSError):
            libc.call("sched_getcpu")
            cpus = os.sched_getaffinity(0)
            if len(cpus) in _FEW_CPUS:
                return min(cpus)
        return None

    def _is_on_wrong_cpu(self) -> bool:
        if self._first_cpu is None:
            return False
        is_on_first = libc.call("sched_getcpu") == self._first_cpu
        return is_on_first != self._wants_first_cpu

    def _change_cpu(self) -> None:
        """The thread gets all its CPUs back at once, since the user's code may count them."""
        allowed = os.sched_getaffinity(0)
        first = {self._first_cpu}
        wanted = allowed & first if self._wants_first_cpu else allowed - first
        # This fails if the user has left the thread no such CPU, or if a sandbox forbids it.
        with contextlib.suppress(OSError):
            try:
                os.sched_setaffinity(0, wanted)
            finally:
                os.sched_setaffinity(0, allowed)
