"""Starting the interpreter that is to run the script.

Its imports take as long as the supervisor's, so it starts first and the two do them side by side. Whatever this module
imports delays that start.
"""

import fcntl
import os
import socket
import subprocess
import termios
import tty

from hpcrun.ipc.launching import python_running
from hpcrun.ipc.signals import signals_held


def has_live_display() -> bool:
    """Whether progress is drawn on a terminal. The script's output must then pass through the supervisor."""
    return os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"


class Interpreter:
    """The keeper's process, and our ends of what leads to it. It runs nothing before it gets a `Briefing`."""

    def __init__(self, environment: dict[str, str], cwd: str) -> None:
        self.started_with = environment, cwd
        (self.lifeline, keepers), (self.line, scripts) = socket.socketpair(), socket.socketpair()
        self.terminal: int | None
        self.terminal, output = _open_terminal() if has_live_display() else (None, None)
        fds = keepers.fileno(), scripts.fileno()
        with keepers, scripts, signals_held():
            self.keeper = subprocess.Popen(
                python_running("hpcrun.script.keeper", *fds),
                cwd=cwd,
                env=os.environ | environment,
                pass_fds=fds,
                stdout=output if os.isatty(1) else None,
                stderr=output,
            )
        if output is not None:
            os.close(output)


def _open_terminal() -> tuple[int, int]:
    """The script still writes to a terminal, but through us, so the display can keep out of its way."""
    ours, theirs = os.openpty()
    tty.setraw(theirs, termios.TCSANOW)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))
    os.set_blocking(ours, False)
    return ours, theirs
