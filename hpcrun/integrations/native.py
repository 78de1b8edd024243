"""The native runtimes that many libraries share, and that do not survive a fork: CUDA and GNU OpenMP."""

import contextlib
import ctypes
import os
import re
import threading
from pathlib import Path

from hpcrun.integrations.base import ForkHazard

_OPENMP = re.compile(r"/\S*/libgomp[^/\s]*$", re.MULTILINE)
OPENMP = ForkHazard("OpenMP's threads", ("torch", "sklearn", "numba", "xgboost", "lightgbm", "faiss"))
_PAUSE_SOFT = 1
_EXITING = 0x4  # among a thread's flags


def cuda_hazard() -> ForkHazard | None:
    """Whoever started it. Merely asking whether there is a GPU does."""
    with contextlib.suppress(OSError):  # the driver is not loaded, and this does not load it
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:  # an error until the driver is initialised
            return ForkHazard("CUDA", ("torch", "cupy", "numba", "jax", "tensorflow"))
    return None


def end_openmp_threads() -> bool:
    """Whether there were any. A forked process would wait for them for ever; they start again when needed.

    Nothing else tells them from other threads. Each wheel brings its own copy of the library.
    """
    if not (before := native_threads()):
        return False
    for path in set(_OPENMP.findall(Path("/proc/self/maps").read_text(errors="replace"))):
        with contextlib.suppress(OSError, AttributeError):  # it cannot do this before GCC 9
            ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all(_PAUSE_SOFT)
    return bool(before - native_threads())


def native_threads() -> set[int]:
    """Those that are not Python's. One that has been joined stays listed for a moment, marked as exiting."""
    pythons, running = {thread.native_id for thread in threading.enumerate()}, set()
    pythons.add(threading.get_native_id())  # the main thread's `native_id` is still that from before a fork
    for thread in set(map(int, os.listdir("/proc/self/task"))) - pythons:
        with contextlib.suppress(OSError):
            flags = Path(f"/proc/self/task/{thread}/stat").read_bytes().rpartition(b")")[2].split()[6]
            if not (int(flags) & _EXITING):
                running.add(thread)
    return running
