"""Starting the script, hearing from it, and ending it."""

import contextlib
import fcntl
import math
import os
import signal
import socket
import subprocess
import termios
import tty
from collections.abc import Callable

from hpcrun.ipc import handlers, lifeline, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.launching import python_running
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import Exited, Forked
from hpcrun.ipc.signals import signals_held
from hpcrun.ipc.wire import Item
from hpcrun.model.view import View

_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 1.0, 10.0


class ScriptProcess:
    """Its interpreter starts at once, and then waits for a `Briefing`."""

    def __init__(self, loop: Loop, view: View, environment: dict[str, str], cwd: str) -> None:
        self.started_with = environment, cwd
        self._code: int | None = None
        self._pid: int | None = None  # of the script, once the keeper has forked it
        self._loop = loop
        self._view = view
        (keeper_line, keepers), (line, scripts) = socket.socketpair(), socket.socketpair()
        self.channel, self._lifeline = Channel(line), Channel(keeper_line)
        self._terminal: int | None
        self._terminal, output = self._open_terminal() if view.shares_terminal else (None, None)
        fds = keepers.fileno(), scripts.fileno()
        processes.adopt_orphans()  # the keeper's, should it be killed
        with keepers, scripts, signals_held():
            self._keeper = subprocess.Popen(
                python_running("hpcrun.script.keeper", *fds),
                cwd=cwd,
                env=os.environ | environment,
                pass_fds=fds,
                stdout=output if os.isatty(1) else None,
                stderr=output,
            )
        if output is not None:
            os.close(output)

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
        while self._terminal is not None and self._relay():
            pass

    def _open_terminal(self) -> tuple[int, int]:
        """The script still writes to a terminal, but through us, so the display can keep out of its way."""
        ours, theirs = os.openpty()
        tty.setraw(theirs, termios.TCSANOW)
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))
        os.set_blocking(ours, False)

        def readable() -> None:
            if not self._relay():
                self._loop.unwatch_fd(ours)

        self._loop.watch_fd(ours, readable)
        return ours, theirs

    def _relay(self) -> bool:
        assert self._terminal is not None
        try:
            output = os.read(self._terminal, 1 << 16)
        except OSError:
            return False
        self._view.relay(output)
        return bool(output)
