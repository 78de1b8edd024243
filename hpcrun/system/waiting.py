"""Waiting for descriptors, and for a child's end."""

import contextlib
import os
import select
import subprocess

from hpcrun.system.spinning import Spinner


class Poller:
    """Waits for many descriptors, in a time that does not grow with their number."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._spinner = Spinner(wants_first_cpu=True)

    def watch(self, fd: int) -> None:
        self._epoll.register(fd, select.EPOLLIN)

    def wake_when_writable(self, fd: int, is_wanted: bool) -> None:
        writable = select.EPOLLOUT if is_wanted else 0
        self._epoll.modify(fd, select.EPOLLIN | writable)

    def unwatch(self, fd: int) -> None:
        self._epoll.unregister(fd)

    def ready(self, timeout_s: float) -> list[tuple[int, int]]:
        """Each descriptor that is ready, with its events."""
        return self._spinner.wait(self._epoll.poll, timeout_s)

    def close(self) -> None:
        self._epoll.close()


def wakeup_pipe() -> tuple[int, int]:
    """A pipe's ends for reading and for writing. Neither blocks."""
    return os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)


def await_exit(child: "subprocess.Popen[bytes]", timeout_s: float) -> None:
    """Wait until the child has exited, for at most `timeout_s`.

    `Popen.wait` is only the fallback: its sleeps are about as long as a brief program is.
    """
    try:
        exited = os.pidfd_open(child.pid)
    except (OSError, AttributeError):
        # This is Linux before 5.3, or a Python that was built on such a system.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(timeout_s)
        return
    try:
        poll = select.poll()
        poll.register(exited, select.POLLIN)
        poll.poll(timeout_s * 1000)
    finally:
        os.close(exited)


def await_hang_up(fd: int) -> None:
    """Wait until a socket's peer has closed it, and read nothing."""
    poll = select.poll()
    poll.register(fd, select.POLLRDHUP)
    poll.poll()


def await_any_child() -> None:
    """Wait until some child has ended, or none is left. It is not reaped."""
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)


def has_children() -> bool:
    """Whether there are children. Those that have ended count too, and are not reaped."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_exited(child: int) -> bool:
    """Whether the child has ended. This does not reap it."""
    try:
        return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # another thread has reaped it
        return True
