"""Pseudo-terminals."""

import os

from hpcrun.system import IS_LINUX

if IS_LINUX:
    import fcntl
    import termios
    import tty


def open_like(fd: int) -> tuple[int, int]:
    """Both ends, ours first, of a new terminal with the size of `fd`, which changes no bytes."""
    ours, theirs = os.openpty()
    tty.setraw(theirs, termios.TCSANOW)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)))
    os.set_blocking(ours, False)
    return ours, theirs
