"""Staying awake between messages that follow each other closely.

To put a process to sleep and wake it again takes longer than a brief evaluation does, and each
evaluation of a `drive` would do that four times.
"""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_SPIN_S = 0.0005


class Spinner:
    """Waits by polling for half a millisecond first, but only if the last wait was that brief.

    So a run whose evaluations take any time to speak of spends no CPU time on it.
    """

    def __init__(self) -> None:
        self._last_was_brief = False

    def wait(self, poll: Callable[[float], list[T]], timeout: float) -> list[T]:
        """Call `poll(timeout)`, which returns what is ready. `timeout` is in `poll`'s own unit."""
        end = time.monotonic() + _SPIN_S
        while self._last_was_brief and timeout and time.monotonic() < end:
            if ready := poll(0):
                return ready
            os.sched_yield()  # the process that is to answer may need this very CPU
        ready = poll(timeout)
        self._last_was_brief = bool(ready) and time.monotonic() < end
        return ready
