"""Hearing from the script, and ending it."""

import contextlib
import math
import os
import signal
import subprocess
from collections.abc import Callable

from hpcrun.ipc import handlers, lifeline, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import Exited, Forked
from hpcrun.ipc.wire import Item
from hpcrun.model.view import View
from hpcrun.supervisor.interpreter import Interpreter

_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 1.0, 10.0


class ScriptProcess:
    """The supervisor's hold on the script, and on the keeper above it."""

    def __init__(self, loop: Loop, view: View, interpreter: Interpreter) -> None:
        self.started_with = interpreter.started_with
        self.channel, self._lifeline = Channel(interpreter.line), Channel(interpreter.lifeline)
        self._keeper, self._terminal = interpreter.keeper, interpreter.terminal
        self._loop, self._view = loop, view
        self._code: int | None = None
        self._pid: int | None = None  # of the script, once the keeper has forked it
        processes.adopt_orphans()  # the keeper's, should it be killed
        if self._terminal is not None:
            loop.watch_fd(self._terminal, self._relay)

    def listen(self, on_messages: Callable[[list[Item]], None], on_exit: Callable[[int], None]) -> None:
        def exited(code: int) -> None:
            if self._code is None:
                self._code = code
                while last_words := self.channel.arrived():
                    on_messages(last_words)
                on_exit(code)

        def on_keeper(messages: list[Item]) -> None:
            for message in messages:
                if isinstance(message, Forked):
                    self._pid = message.script_pid
                elif isinstance(message, Exited):
                    exited(message.code)

        self._loop.watch(self.channel, on_messages, lambda: None)
        self._loop.watch(self._lifeline, on_keeper, lambda: exited(-signal.SIGKILL))

    def send(self, item: Item) -> None:
        self._loop.send(self.channel, item)

    def run_handler(self, number: signal.Signals) -> None:
        if self._pid and self._code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, handlers.request_for(number))

    def kill(self) -> None:
        lifeline.cut(self._lifeline.socket)

    def renew_lease(self, until: float) -> None:
        lifeline.renew(self._lifeline.socket, until)

    def close(self, timeout_s: float = math.inf) -> None:
        """Returns when nothing that the script started is left."""
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # one may be stuck in a dead file system
            if self._keeper.wait(min(max(timeout_s, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)):
                processes.signal_descendants(signal.SIGKILL)
        while self._relay():
            pass

    def _relay(self) -> bool:
        """Pass on what the script has written to its terminal. Returns whether there was anything."""
        if self._terminal is None:
            return False
        try:
            output = os.read(self._terminal, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:  # all who could write to it have ended
            output = b""
        if output:
            self._view.relay(output)
        else:
            self._loop.unwatch_fd(self._terminal)
        return bool(output)
