"""Processes that the user's code forks: how they end, and what they share with their parent."""

import contextlib
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from hpcrun.system import process_locks, processes
from hpcrun.worker.tracebacks import users_traceback

T = TypeVar("T")


class SharedFlag:
    """A byte that a worker shares with the children that its evaluations fork."""

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, 1)

    def set(self) -> None:
        self._shared[0] = 1

    def clear(self) -> None:
        self._shared[0] = 0

    @property
    def is_set(self) -> bool:
        return bool(self._shared[0])

    def take(self) -> bool:
        """Whether the flag is set. This also clears it."""
        if not self._shared[0]:
            return False
        self._shared[0] = 0
        return True


class ForkLock:
    """Lets one process at a time use a socket that a worker shares with the children it forks.

    It does nothing until `is_needed` is set. Its holder may acquire it again. It does not keep
    threads apart.
    """

    def __init__(self, fd: int, is_needed: bool) -> None:
        self.is_needed = is_needed
        self._fd = fd
        self._depth = 0

    def acquire(self, wait: bool = True) -> bool:
        if self.is_needed:
            if not self._depth and not process_locks.acquire(self._fd, wait):
                return False
            self._depth += 1
        return True

    def release(self, *_: object) -> None:
        if self._depth:
            self._depth -= 1
            if not self._depth:
                process_locks.release(self._fd)

    __enter__ = acquire
    __exit__ = release


def call(pid: int, function: Callable[..., T], *args: Any) -> T:
    """Call `function`, and return only in the process `pid`.

    A child that `function` forks exits when it returns or raises, instead of running hpcrun's code.
    """
    try:
        result = function(*args)
        code = 0
    except BaseException as error:
        if os.getpid() == pid:
            raise
        code = report_exit(error)
    if os.getpid() == pid:
        return result
    # The child exits here and not inside `except`, where the traceback would keep the function's
    # own files open, with their buffers unwritten.
    processes.flush_output()
    os._exit(code)


def forget_fork_server() -> None:
    """Let a pool inside an evaluation start its own fork server, as it does from Python 3.14 on.

    A fork of the script would take the script's server for its own child, and fail when it waits
    for that process.
    """
    module = sys.modules.get("multiprocessing.forkserver")
    server: Any = getattr(module, "_forkserver", None)
    if getattr(server, "_forkserver_pid", None) is not None:
        os.close(server._forkserver_alive_fd)  # or that server would stay for as long as we do
        preloaded = {
            name: value for name, value in vars(server).items() if name.startswith("_preload")
        }
        server.__init__()  # in place, since the module's functions are this object's methods
        vars(server).update(preloaded)


def report_exit(error: BaseException) -> int:
    """Print what Python would if `error` ended it, and return the exit code."""
    if not isinstance(error, SystemExit):
        text = users_traceback(error)
    elif error.code is None or isinstance(error.code, int):
        return (error.code or 0) % 256
    else:
        text = f"{error.code}\n"
    # The child may have closed the stream.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
    return 1
