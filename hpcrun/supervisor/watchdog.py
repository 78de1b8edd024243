"""Keeps the deadline while the main thread hangs in the run's file system."""

import os
import threading
import time
from collections.abc import Callable

from hpcrun.ipc.loop import Loop
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES
from hpcrun.supervisor.stopping import Stop, plan_for_hang

LOOK_S = 0.1
LOOKS_AT_A_HANG = 10  # counted, not timed: when the whole job has been suspended, that is no hang
_LAST_WORDS_S = 0.2


class Watchdog:
    """A thread that touches no file. It does nothing unless the main thread has stood still for a second.

    The driver gives it the core's `stop`, and the means to reach programs and the script.
    """

    def __init__(self, loop: Loop, stop: Stop, say_last_words: Callable[[], None]) -> None:
        self.stop = stop
        self.stop_programs: Callable[[], None] = lambda: None
        self.kill_script: Callable[[], None] = lambda: None
        self._loop, self._say_last_words = loop, say_last_words
        self._main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        seen, looks, has_stopped_programs = None, 0, False
        while not self._closed.wait(LOOK_S):
            before, seen = seen, (self._loop.turns, time.clock_gettime(self._main_clock))
            if seen != before:
                looks, has_stopped_programs = 0, False
                continue
            self._loop.take_pending_signals()
            if (looks := looks + 1) < LOOKS_AT_A_HANG:
                continue
            plan, now = plan_for_hang(self.stop, list(self._loop.signals.copy())), self._loop.now()
            if now >= plan.stop_programs_at and not has_stopped_programs:
                has_stopped_programs = True
                self.stop_programs()
            if now + LOOK_S >= plan.leave_at:
                self._leave()

    def _leave(self) -> None:
        """As after SIGKILL, the journal has all that anyone has heard of."""
        self.kill_script()
        speaker = threading.Thread(target=self._say_last_words, daemon=True)  # our output may be on that file system
        speaker.start()
        speaker.join(_LAST_WORDS_S)
        os._exit(EXIT_CODES[State.SUSPENDED])
