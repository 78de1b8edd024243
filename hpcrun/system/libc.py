"""Calling the C library, for what Python's `os` does not offer.

What `os` offers depends on the machine that Python was built on, and conda builds on a very old
one. The C library that is asked here is that of the machine on which hpcrun runs.
"""

import ctypes
import errno
import functools
import os

from hpcrun.system import IS_LINUX


def call(name: str, *args: object) -> int:
    """Call a function of the C library, and return its result.

    Raises OSError as `os` would, and with ENOSYS if this system has no such function.
    """
    function = getattr(_library(), name, None)
    if function is None:
        raise OSError(errno.ENOSYS, f"This system has no {name}")
    result: int = function(*args)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


@functools.cache
def _library() -> ctypes.CDLL | None:
    return ctypes.CDLL(None, use_errno=True) if IS_LINUX else None
