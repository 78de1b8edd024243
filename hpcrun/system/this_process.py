"""What native code has done in this process, which Python does not know of."""

import contextlib
import ctypes
import os
from pathlib import Path

_FLAGS_FIELD = 6  # its place in a thread's stat, counted from the one after the name
_EXITING = 0x4


def memory_map() -> str:
    """A line for each mapping, which ends in its file's path."""
    return Path("/proc/self/maps").read_text(errors="replace")


def loaded_library(name: str) -> ctypes.CDLL:
    """A shared library that this process has loaded already. Raises OSError if it has not."""
    return ctypes.CDLL(name, os.RTLD_NOLOAD)


def loaded_cuda_driver() -> ctypes.CDLL:
    return loaded_library("libcuda.so.1")


def running_threads(besides: set[int | None]) -> set[int]:
    """The native ids of this process's threads, apart from `besides` and those that are exiting.

    A thread that has been joined stays listed for a moment, marked as exiting.
    """
    running = set()
    for thread in set(map(int, os.listdir("/proc/self/task"))) - besides:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/self/task/{thread}/stat").read_bytes().rpartition(b")")[2].split()
            if not (int(fields[_FLAGS_FIELD]) & _EXITING):
                running.add(thread)
    return running
