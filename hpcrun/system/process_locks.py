"""A lock between processes on a descriptor that they share.

The kernel releases it when its holder ends.

It belongs to a whole process, and a child does not inherit it. Linux allows it on a socket, so it
needs no file system.
"""

import errno
import os
import time

_RETRY_S = 0.01


def acquire(fd: int, wait: bool) -> bool:
    """Take the lock. Returns False if another process holds it and `wait` is false."""
    while True:
        try:
            os.lockf(fd, os.F_LOCK if wait else os.F_TLOCK, 0)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno != errno.EDEADLK:
                raise
            # The kernel knows no threads, so it sees a deadlock if another thread of the holder
            # waits for a lock that the user's code holds here. The holder's own thread goes on all
            # the same.
            time.sleep(_RETRY_S)
        else:
            return True


def release(fd: int) -> None:
    os.lockf(fd, os.F_ULOCK, 0)
