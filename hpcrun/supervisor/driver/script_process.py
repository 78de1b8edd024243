"""Hearing from the script, and ending it."""

import contextlib
import math
import os
import signal
import subprocess
from collections.abc import Callable

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import Exited, Forked
from hpcrun.ipc.wire import Item
from hpcrun.model.view import View
from hpcrun.supervisor.driver.interpreter import Interpreter
from hpcrun.system import handlers, lifeline, processes

_SHORTEST_WAIT_S = 1.0  # the least time that the keeper gets to end
_LONGEST_WAIT_S = 10.0


class ScriptProcess:
    """The supervisor's hold on the script, and on the keeper above it."""

    def __init__(self, loop: Loop, view: View, interpreter: Interpreter) -> None:
        self.started_with = interpreter.started_with
        self.channel = Channel(interpreter.to_script)
        self._lifeline = Channel(interpreter.lifeline)
        self._keeper = interpreter.keeper
        self._terminal = interpreter.terminal
        self._loop = loop
        self._view = view
        self._code: int | None = None
        self._pid: int | None = None  # the script's, once the keeper has forked it
        processes.become_subreaper()  # so that we get the keeper's children, if it is killed
        if self._terminal is not None:
            loop.watch_fd(self._terminal, self._relay)

    def listen(
        self, on_messages: Callable[[list[Item]], None], on_exit: Callable[[int], None]
    ) -> None:
        """Pass on the script's messages, and after the last of them its exit code."""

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
        # If the keeper goes without telling of an exit, the script counts as killed.
        self._loop.watch(self._lifeline, on_keeper, lambda: exited(-signal.SIGKILL))

    def send(self, item: Item) -> None:
        self._loop.send(self.channel, item)

    def run_handler(self, number: signal.Signals) -> None:
        if self._pid and self._code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, handlers.request_for(number))

    def kill(self) -> None:
        """Cut the lifeline, at which the keeper kills the script and all that it has started."""
        lifeline.cut(self._lifeline.socket)

    def renew_lease(self, until: float) -> None:
        lifeline.renew(self._lifeline.socket, until)

    def close(self, timeout_s: float = math.inf) -> None:
        """Kill the script, and wait a limited time until nothing that it started is left."""
        self.kill()
        wait_s = min(max(timeout_s, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)
        # A dead file system may keep a process from ending.
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._keeper.wait(wait_s) != 0:  # it was killed, and has not cleaned up
                processes.kill_tree(os.getpid(), with_root=False)
        while self._relay():
            pass

    def _relay(self) -> bool:
        """Pass on what the script has written to its terminal. Returns whether there was any."""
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
