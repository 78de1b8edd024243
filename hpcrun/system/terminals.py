"""Pseudo-terminals."""

import os

from hpcrun.system import IS_LINUX

if IS_LINUX:
    import fcntl
    import termios
    import tty


def open_like(fd: int) -> tuple[int, int]:
    """Open a pseudo-terminal with the size of `fd`, which passes bytes on unchanged.

    Returns our end, which does not block, and the end for the other process.
    """
    ours, theirs = os.openpty()
    tty.setraw(theirs, termios.TCSANOW)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)))
    os.set_blocking(ours, False)
    return ours, theirs
