"""Starting the programs that work for hpcrun, none of which may outlive it.

All of them are started by `start`. They differ in what ends them:

- A `Helper` is killed by the kernel. That works when hpcrun gets SIGKILL, when the helper is
  blocked in a read, and for programs that know nothing of hpcrun.
- The keeper and the guard must clean up after hpcrun has gone, so they cannot be helpers. They end
  when their lifeline does (see `lifeline`), and kill whatever was started below them.

The script's interpreter waits for this module's imports, so it must not import psutil or ctypes.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcrun.system import IS_LINUX, signals

if IS_LINUX:
    import fcntl


def python_running(module: str, *args: object) -> list[str]:
    """The command for a fresh interpreter that calls `main` in one of hpcrun's modules.

    `python -m` would put the working directory on the path, where a file of the user's could shadow
    the standard library.
    """
    package_parent = str(Path(__file__).parents[2])
    steps = (
        "import gc, sys",
        # Imports leave no garbage. Looking for some, now and at exit, adds a quarter to their time.
        "gc.disable()",
        f"sys.path[:] = [*filter(None, sys.path), {package_parent!r}]",
        f"from {module} import main",
        "sys.path.pop()",
        "gc.freeze()",
        "gc.enable()",
        "main()",
    )
    return [sys.executable, "-c", "; ".join(steps), *map(str, args)]


def start(
    command: str | Sequence[str],
    *,
    own_session: bool = True,
    block_stop_signals: bool = False,
    hand_over: Sequence[socket.socket] = (),
    **options: Any,
) -> "subprocess.Popen[bytes]":
    """Start a program. Unless a lifeline ends it, or a keeper or guard above it, use `Helper`.

    `own_session` keeps it from the signals that the terminal or a scheduler sends to our group.
    With `block_stop_signals` no stop signal can end it before it has set its handlers. The sockets
    in `hand_over` keep their numbers there, and are closed here. `options` are those of `Popen`.
    """
    with contextlib.ExitStack() as stack:
        for handed in hand_over:
            stack.enter_context(handed)
        if block_stop_signals:
            stack.enter_context(signals.stop_signals_blocked())
        fds = [handed.fileno() for handed in hand_over]
        return subprocess.Popen(command, start_new_session=own_session, pass_fds=fds, **options)


class Helper:
    """A program that the kernel kills, with its process group, when this process ends in any way.

    Call `release` or `kill` when it is no longer needed.
    """

    def __init__(self, command: str | Sequence[str], **options: Any) -> None:
        """`options` are those of `start`."""
        self._tie = _GroupTie()
        try:
            self.process = start(command, own_session=True, **options)
        except BaseException:
            self.release()
            raise
        self._tie.attach(self.process.pid)

    def release(self) -> None:
        """Let whatever is left of the helper run on."""
        self._tie.release()

    def kill(self) -> None:
        """Kill what the kernel would: the helper's process group, and not its whole tree.

        This does not wait, since the helper may be stuck in a dead file system.
        """
        is_reaped = self.process.returncode is not None  # its id may then be another process's
        if not IS_LINUX:
            self.process.kill()
        elif not is_reaped:
            signals.send_to_group(self.process.pid, signal.SIGKILL)
        self.release()


def run(
    command: str | Sequence[str],
    timeout_s: float | None,
    input: bytes | None = None,
    **options: Any,
) -> "subprocess.CompletedProcess[bytes]":
    """Run a helper to its end, as `subprocess.run` would.

    If the command ends by itself, whatever it has put in the background is left to run.
    """
    stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
    helper = Helper(command, stdin=stdin, **options)
    with helper.process as process:
        try:
            stdout, stderr = process.communicate(input, timeout_s)
        except BaseException:
            helper.kill()
            raise
        helper.release()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


class _GroupTie:
    """Has the kernel kill a process group when this process ends in any way.

    It holds both ends of a pipe that carries nothing. Each end is set to send SIGKILL to the group
    when the other closes, as they do in some order when this process ends.

    `die_with_parent` would not do. It fires when the thread that started the child ends, and it
    spares a shell's children.

    On other systems than Linux this does nothing. The only helper there reads a mirror's folder,
    and ends with its input.
    """

    def __init__(self) -> None:
        """Make the tie before the group's leader, since this is the step that can fail."""
        self._pipe_ends = os.pipe() if IS_LINUX else ()

    def attach(self, leader: int) -> None:
        for end in self._pipe_ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -leader)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        # Both ends are disarmed first, since closing one would fire the other.
        for end in self._pipe_ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in self._pipe_ends:
            os.close(end)
