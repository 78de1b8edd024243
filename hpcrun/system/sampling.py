"""Looking at the main thread's stack now and then, from a thread that the script does not see."""

import _thread
import contextlib
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from hpcrun.system import process_table
from hpcrun.system.process_state import process_state

# The pause between samples is short at first, since a trial run may be brief, and its function may
# take little of that. Later the pause is a share of the time so far, once that is longer.
_FIRST_PAUSE_S = 0.002
_PAUSE_SHARE = 0.005


class Call(NamedTuple):
    """What is kept of a frame. The frame itself would keep its variables alive, and files open."""

    namespace: dict[str, Any]
    code: CodeType
    line: int
    is_new: bool  # no earlier sample has seen this very call

    @property
    def module(self) -> str:
        return str(self.namespace.get("__name__"))


def _stack(frame: FrameType | None) -> list[Call]:
    """The calls that have led to `frame`, the outermost first."""
    calls = []
    while frame:
        # Clearing `f_trace_lines` marks a call as seen. It has no other effect, unless a debugger
        # comes to the frame.
        is_new = frame.f_trace is None and frame.f_trace_lines
        if is_new:
            frame.f_trace_lines = False
        calls.append(Call(frame.f_globals, frame.f_code, frame.f_lineno, is_new))
        frame = frame.f_back
    return calls[::-1]


class Sampler:
    """Calls `on_sample` with the main thread's stack, until `stop`.

    Its thread is ended for each fork, which must not copy a lock that the thread holds. A signal
    would need no thread, but it could cut short a system call of the user's compiled code.
    """

    def __init__(self, on_sample: Callable[[list[Call]], None]) -> None:
        self._on_sample = on_sample
        self._began = time.monotonic()
        self._main = threading.get_ident()
        self._is_stopped = False
        self._ending: list[Callable[[], None]] = []  # ends the thread, while there is one
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._start, after_in_child=self._abandon
        )
        self._start()

    def stop(self) -> None:
        self._is_stopped = True
        self._pause()

    def _before_fork(self) -> None:
        # hpcrun forks only for evaluations, and a script that has those needs no more samples.
        self._is_stopped |= process_state.is_forking_ours
        self._pause()
        if not self._is_stopped and threading.get_ident() == self._main:
            self._on_sample(_stack(sys._getframe(1)))

    def _abandon(self) -> None:
        """Stop in a forked child, which has no sampling thread to wait for.

        The parent may have had one, if another thread's fork has just restarted it.
        """
        self._is_stopped = True
        self._ending.clear()

    def _start(self) -> None:
        if self._is_stopped or self._ending:
            return
        # Releasing `going_on` tells the thread to end. The thread releases `running` at its end.
        going_on = _thread.allocate_lock()
        running = _thread.allocate_lock()
        going_on.acquire()
        running.acquire()
        native_ids = []

        def sample() -> None:
            native_ids.append(threading.get_native_id())
            try:
                while not going_on.acquire(timeout=self._pause_s()):
                    self._sample_main_thread()
            finally:
                running.release()

        def end() -> None:
            going_on.release()
            running.acquire()
            # The kernel's thread lasts a moment longer, and would be taken for a library's.
            while process_table.has_thread(native_ids[0]):
                os.sched_yield()

        # The thread inherits this mask, so that every signal goes to the script's own threads.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(sample, ())
            self._ending.append(end)
        except RuntimeError:  # there is no room for a thread, and the script needs none of this
            self._is_stopped = True
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _sample_main_thread(self) -> None:
        """Take one sample, with garbage collection off.

        A collection would run the user's finalizers in this thread.

        On Python 3.11 a collection can also begin in the middle of reading a frame. If it runs
        Python code, as JAX's callback does, the main thread may go on and free that frame, and the
        script dies of SIGSEGV. `gc.disable` would not do, since `timeit` and others undo it.
        """
        thresholds = gc.get_threshold()
        gc.set_threshold(0)
        try:
            self._on_sample(_stack(sys._current_frames().get(self._main)))
        finally:
            if gc.get_threshold()[0] == 0:  # or else the script has just set its own
                gc.set_threshold(*thresholds)

    def _pause(self) -> None:
        """End the sampling thread, if there is one, and wait until it is gone."""
        with contextlib.suppress(IndexError):  # two threads may fork at once
            self._ending.pop()()

    def _pause_s(self) -> float:
        return max(_FIRST_PAUSE_S, _PAUSE_SHARE * (time.monotonic() - self._began))
