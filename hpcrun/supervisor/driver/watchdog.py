"""Keeps the deadline while the main thread hangs in the run's file system."""

import os
import threading
import time
from collections.abc import Callable

from hpcrun.ipc.loop import Loop
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES
from hpcrun.supervisor.core.stop_state import StopState, plan_for_hang

LOOK_S = 0.1
# So many looks in a row with no progress are a hang. They are counted and not timed, so that a
# suspension of the whole job, which stops this thread too, is not taken for one.
LOOKS_AT_A_HANG = 10
_LAST_WORDS_S = 0.2  # the longest wait for the last message to be written


class Watchdog:
    """A thread that touches no file, and acts only once the main one has stood still for 1 s.

    The driver gives it the core's `stop`, and the means to reach programs and the script.
    """

    def __init__(self, loop: Loop, stop: StopState, say_last_words: Callable[[], None]) -> None:
        self.stop = stop
        self.stop_programs: Callable[[], None] = lambda: None
        self.kill_script: Callable[[], None] = lambda: None
        self._loop = loop
        self._say_last_words = say_last_words
        self._main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        last_progress = None
        still_looks = 0
        has_stopped_programs = False
        while not self._closed.wait(LOOK_S):
            progress = self._loop.turns, time.clock_gettime(self._main_clock)
            if progress != last_progress:
                last_progress = progress
                still_looks = 0
                has_stopped_programs = False
                continue
            self._loop.take_pending_signals()
            still_looks += 1
            if still_looks < LOOKS_AT_A_HANG:
                continue
            plan = plan_for_hang(self.stop, list(self._loop.signals.copy()))
            now = self._loop.now()
            if now >= plan.stop_programs_at and not has_stopped_programs:
                has_stopped_programs = True
                self.stop_programs()
            if now + LOOK_S >= plan.leave_at:
                self._leave()

    def _leave(self) -> None:
        """End the process at once. As after SIGKILL, the journal has all that anyone heard of."""
        self.kill_script()
        # Our output may be on the file system that hangs, so another thread writes it.
        speaker = threading.Thread(target=self._say_last_words, daemon=True)
        speaker.start()
        speaker.join(_LAST_WORDS_S)
        os._exit(EXIT_CODES[State.SUSPENDED])
