"""A socket from the supervisor to a process that keeps others. When it ends, they are killed.

It also carries the supervisor's lease: the time until which no other attempt can have taken the run
over. When that passes unrenewed, the kept processes are frozen, so that two attempts never write in
one evaluation's folder. They are not killed, since the supervisor may only have been suspended, or
its file system slow.
"""

import contextlib
import math
import os
import select
import signal
import socket
import struct
import time

from hpcrun.system import processes, sockets

_LEASE = struct.Struct("d")  # when the lease ends, on the monotonic clock


def renew(lifeline: socket.socket, until: float) -> None:
    """Extend the lease to `until`, on the monotonic clock. This never blocks."""
    with contextlib.suppress(OSError):  # the keeper is gone, or stopped with many renewals unread
        lifeline.send(_LEASE.pack(until), sockets.DONT_WAIT | sockets.NO_SIGPIPE)


def cut(lifeline: socket.socket) -> None:
    """End the lifeline, so that the process at its other end kills those that it keeps."""
    with contextlib.suppress(OSError):
        lifeline.shutdown(socket.SHUT_WR)


def keep(child: int, lifeline: int, grace_s: float = 0.0) -> int:
    """Wait for `child` or `lifeline` to end, and kill all descendants. Returns the child's code.

    Meanwhile the descendants are frozen whenever the lease has lapsed. Once the lifeline has ended,
    the child gets `grace_s` to end by itself, unless it is frozen.
    """
    reaper = processes.Reaper()
    until = math.inf  # the end of the lease, or once the lifeline is cut, of the grace time
    frozen = False
    is_cut = False
    while (code := reaper.reap().get(child)) is None:
        timeout_s = None if frozen or until == math.inf else max(0.0, until - time.monotonic())
        watched = [reaper.fileno()] if is_cut else [reaper.fileno(), lifeline]
        if lifeline in select.select(watched, [], [], timeout_s)[0]:
            renewal = _latest_renewal(lifeline)
            is_cut = renewal is None
            until = time.monotonic() + grace_s * (not frozen) if renewal is None else renewal
        has_lapsed = time.monotonic() >= until
        if has_lapsed and is_cut:
            break
        if has_lapsed != frozen:
            frozen = has_lapsed
            number = signal.SIGSTOP if frozen else signal.SIGCONT
            processes.signal_tree(os.getpid(), number, with_root=False)
    processes.end_descendants()
    return -signal.SIGKILL if code is None else code


def _latest_renewal(lifeline: int) -> float | None:
    """Read the waiting renewals, and return the last. None if the lifeline has ended."""
    with contextlib.suppress(ConnectionError):
        if data := os.read(lifeline, 1024 * _LEASE.size):
            return float(_LEASE.unpack(data[-_LEASE.size :])[0])
    return None
