"""What the processes of `hpcrun debug` do differently from those of any other attempt."""

import bdb
import contextlib
import errno
import faulthandler
import os
import re
import shlex
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from hpcrun.model.errors import ProgramFailed
from hpcrun.model.settings import Rehearsal
from hpcrun.model.text import inert
from hpcrun.store import originals
from hpcrun.system import descriptors, file_events, handlers, processes
from hpcrun.system.file_events import Change
from hpcrun.system.process_state import process_state
from hpcrun.worker.tracebacks import users_traceback

_STREAMS = [0, 1, 2]
_PID_BYTES = 10
_IN_USE = (
    "The script is about to change a file that the live run may be using. Give it a path inside "
    "the working directory, or debug after `hpcrun stop`"
)


@contextlib.contextmanager
def offering_streams(notes: Path) -> Iterator[socket.socket]:
    """In the command: listen for the process that runs the evaluation."""
    with socket.socket(socket.AF_UNIX) as server, _address_in(notes) as address:
        server.bind(address)
        server.listen()
        server.setblocking(False)
        yield server


def hand_over_streams(server: socket.socket) -> int | None:
    """Send our standard streams to the evaluation's process, if that is asking for them.

    Returns that process's id, or None if no process is asking.
    """
    try:
        connection, _ = server.accept()
    except BlockingIOError:
        return None
    with connection:
        socket.send_fds(connection, [b"."], _STREAMS)
        return int(connection.recv(_PID_BYTES, socket.MSG_WAITALL))


def take_streams(how: Rehearsal) -> None:
    """From here on this process reads and prints where the command does.

    It is in another session than the terminal, so job control does not stop it for reading.
    """
    processes.flush_output()
    with socket.socket(socket.AF_UNIX) as connection, _address_in(Path(how.notes)) as address:
        connection.connect(address)
        connection.sendall(str(os.getpid()).zfill(_PID_BYTES).encode())
        _, received, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    for stream, fd in zip(_STREAMS, received, strict=True):
        os.dup2(fd, stream)
        os.close(fd)
    if reconfigure := getattr(sys.__stdout__, "reconfigure", None):
        reconfigure(line_buffering=True)
    faulthandler.enable(2)
    handlers.raise_at_ctrl_c()
    process_state.debugged = how


def announce(argv: list[str], cwd: Path | None, copy_of_cwd: str) -> list[str]:
    """Print and return a program's command, with its paths redirected to the debugging copy.

    `copy_of_cwd` replaces the real working directory wherever an argument names that.
    """
    assert process_state.debugged
    real = re.escape(process_state.debugged.real_cwd)
    in_real = re.compile(rf"(?<![\w./-]){real}(?![\w.-])")
    argv = [in_real.sub(lambda _: copy_of_cwd, word) for word in argv]
    change_folder = f"cd {shlex.quote(str(cwd))} && " if cwd else ""
    print(inert(f"hpcrun: {change_folder}{shlex.join(argv)}"), file=sys.stderr)
    return argv


@contextlib.contextmanager
def _address_in(folder: Path) -> Iterator[str]:
    """The address of the socket in `folder` over which the streams are handed.

    It leads through a descriptor of the folder, since a socket's path may have only 107 bytes.
    """
    fd = os.open(folder, os.O_RDONLY)
    try:
        yield f"{descriptors.path_of(fd)}/streams"
    finally:
        os.close(fd)


def post_mortem(error: BaseException) -> None:
    if isinstance(error, (bdb.BdbQuit, ProgramFailed)):  # neither has a frame of the user's
        return
    import pdb

    sys.stderr.write(users_traceback(error))
    pdb.post_mortem(error.__traceback__)


class FileGuard:
    """Saves a file outside the scratch folder before it is changed, so that it can be put back.

    Appending is left alone, since putting back would also remove what the live run has added. While
    the run is live, only the debugged evaluation may otherwise change an existing file.
    """

    def __init__(self, how: Rehearsal) -> None:
        self._scratch = Path(how.notes).parent
        self._is_live = how.is_live
        self._made: set[str] = set()

    def __call__(self, change: Change, path: str) -> None:
        if not os.path.lexists(path):
            self._made.add(path)
        is_ours = path in self._made or Path(path).is_relative_to(self._scratch)
        if (
            is_ours
            or file_events.is_in_cache(path)
            or change in (Change.APPEND, Change.MAKE_FOLDER)
        ):
            return
        if self._is_live and os.path.isfile(path) and not process_state.debugged:
            raise PermissionError(errno.EPERM, _IN_USE, path)
        originals.keep(self._scratch, change, path)
