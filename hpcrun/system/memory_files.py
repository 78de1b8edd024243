"""Files that have no name and lie in memory, so that several maps of one share its pages."""

import contextlib
import tempfile
from typing import BinaryIO

from hpcrun.system import libc

_MFD_CLOEXEC = 1
_SHARED_MEMORY = "/dev/shm"


def holding(data: bytes) -> BinaryIO | None:
    """A new file with these contents, or None if this system cannot make or hold one."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(_create())
        file.write(data)
        file.flush()
        on_failure.pop_all()
        return file
    return None


def _create() -> BinaryIO:
    try:
        return open(libc.call("memfd_create", b"hpcrun", _MFD_CLOEXEC), "wb")
    except OSError:  # before Linux 3.17 or glibc 2.27
        return tempfile.TemporaryFile(dir=_SHARED_MEMORY)
