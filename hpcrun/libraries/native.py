"""Native runtimes that many libraries share, and that a fork breaks: CUDA and GNU OpenMP."""

import contextlib
import ctypes
import re
import threading

from hpcrun.libraries.base import ForkHazard
from hpcrun.system import this_process

_OPENMP = re.compile(r"(?<!\S)/\S*/libgomp[^/\s]*$", re.MULTILINE)
OPENMP = ForkHazard(
    "OpenMP's threads", ("torch", "sklearn", "numba", "xgboost", "lightgbm", "faiss")
)
_PAUSE_SOFT = 1  # OpenMP's `omp_pause_soft`


def cuda_hazard() -> ForkHazard | None:
    """The hazard of CUDA, if any library has started its driver in this process.

    Merely asking whether there is a GPU starts it.
    """
    with contextlib.suppress(OSError):  # the driver is not loaded, and this does not load it
        driver = this_process.loaded_cuda_driver()
        # This gives an error until the driver is initialised.
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
            return ForkHazard("CUDA", ("torch", "cupy", "numba", "jax", "tensorflow"))
    return None


def end_openmp_threads() -> bool:
    """End GNU OpenMP's threads, and return whether there were any.

    A forked process would wait for them for ever. They start again when needed.

    Only ending them tells them from other threads. Each wheel brings its own copy of the library,
    so every loaded copy is asked.
    """
    if not (before := native_threads()):
        return False
    for path in set(_OPENMP.findall(this_process.memory_map())):
        with contextlib.suppress(OSError, AttributeError):  # it cannot do this before GCC 9
            this_process.loaded_library(path).omp_pause_resource_all(_PAUSE_SOFT)
    return bool(before - native_threads())


def native_threads() -> set[int]:
    """The threads of this process that are not Python's."""
    pythons = {thread.native_id for thread in threading.enumerate()}
    # The main thread's `native_id` is still that from before a fork.
    pythons.add(threading.get_native_id())
    return this_process.running_threads(besides=pythons)
