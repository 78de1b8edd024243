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
# If another program is using the CPU, to yield or to change CPU can take milliseconds. What polling
# takes beyond `_SPIN_S` may add up to this share of the time, and then there is none for a while.
_OVERRUN_SHARE = 0.03
# With so many CPUs, a supervisor, a script and two workers cannot have one each, yet have a choice.
_SMALL_CPU_COUNTS = (2, 3)


class Spinner:
    """Waits by polling for half a millisecond first, but only if the last wait was that brief.

    So a process whose waits are long does not poll.

    The kernel cannot tell polling from work, and so spreads the processes evenly over the CPUs. But
    every message passes through the supervisor, which has as much to do as all the others together.
    So where CPUs are few, the supervisor polls on the first of them, and the others on the rest.
    """

    def __init__(self, wants_first_cpu: bool) -> None:
        self._wants_first_cpu = wants_first_cpu
        self._last_was_brief = False
        self._last_ended_at = 0.0
        self._overruns = TimeBudget(_OVERRUN_SHARE, saves_up=True)

    def wait(self, poll: Callable[[float], list[T]], timeout: float) -> list[T]:
        """Call `poll(timeout)`, which returns what is ready. `timeout` is in `poll`'s own unit."""
        began = time.monotonic()
        end = began + _SPIN_S
        ready: list[T] = []
        if self._last_was_brief and timeout and self._overruns.is_due():
            # A worker whose evaluations are long has brief waits too, and needs a CPU of its own.
            had_little_to_do = began - self._last_ended_at < _SPIN_S
            if had_little_to_do and self._is_on_wrong_cpu():
                self._change_cpu()
            while not (ready := poll(0)) and time.monotonic() < end:
                os.sched_yield()  # the process that is to answer may need this very CPU
            if (overrun_s := time.monotonic() - end) > 0:
                self._overruns.spend(overrun_s)
        ready = ready or poll(timeout)
        self._last_ended_at = time.monotonic()
        self._last_was_brief = bool(ready) and self._last_ended_at < end
        return ready

    @functools.cached_property
    def _first_cpu(self) -> int | None:
        """None unless CPUs are few, and this system tells which one a thread is on."""
        with contextlib.suppress(OSError):
            libc.call("sched_getcpu")  # only to see that it works
            cpus = os.sched_getaffinity(0)
            if len(cpus) in _SMALL_CPU_COUNTS:
                return min(cpus)
        return None

    def _is_on_wrong_cpu(self) -> bool:
        if self._first_cpu is None:
            return False
        is_on_first = libc.call("sched_getcpu") == self._first_cpu
        return is_on_first != self._wants_first_cpu

    def _change_cpu(self) -> None:
        """Move this thread, by allowing it only the wanted CPUs for a moment.

        It gets all its CPUs back at once, since the user's code may count them. The kernel mostly
        leaves it where it is.
        """
        allowed = os.sched_getaffinity(0)
        first = {self._first_cpu}
        wanted = allowed & first if self._wants_first_cpu else allowed - first
        try:
            os.sched_setaffinity(0, wanted)
        except OSError:  # the user has left the thread no such CPU, or a sandbox forbids it
            self._first_cpu = None
        else:
            os.sched_setaffinity(0, allowed)
