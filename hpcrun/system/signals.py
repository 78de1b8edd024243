"""The signals that stop an attempt, and sending signals."""

import contextlib
import os
import signal
from collections.abc import Iterator
from signal import Signals

from hpcrun.system import IS_WINDOWS


def _named(*names: str) -> frozenset[Signals]:
    """Those of these signals that exist here. Windows has only a few, and no attempt runs there."""
    return frozenset(known for known in Signals if known.name in names)


# A scheduler sends one of the warnings some time before it ends the job.
WARNINGS = _named("SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = WARNINGS | _named("SIGTERM", "SIGHUP", "SIGINT")

# Flux ends a job's time with SIGALRM to its process group. Scripts use the same signal for their
# own time-outs, so it stops an attempt only under Flux. There the script leaves that group, so that
# only its own alarms reach it.
_IS_UNDER_FLUX = "FLUX_JOB_ID" in os.environ or "FLUX_ENCLOSING_ID" in os.environ
LIMIT_SIGNALS = frozenset({signal.SIGALRM} if _IS_UNDER_FLUX else ())


def send(pid: int, number: int) -> None:
    """Signal a process, unless it has ended or is not ours to signal."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def send_to_group(leader: int, number: int) -> None:
    """Signal a process group, unless it has ended or is not ours to signal.

    Unlike `processes.signal_tree` this needs no search, and so misses no member that is forked just
    now. It does miss the descendants that have left the group.
    """
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """Block the stop signals in this thread. A program that starts meanwhile inherits the block."""
    if IS_WINDOWS:
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def alarm_paused() -> Iterator[None]:
    """The time in this block does not count toward an alarm that the user's code has set."""
    left_s, interval_s = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        if left_s:
            signal.setitimer(signal.ITIMER_REAL, left_s, interval_s)


def describe_exit(code: int) -> str:
    """How a process ended, from an exit code that is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    names = {known.value: known.name for known in Signals}
    name = names.get(-code, f"signal {-code}")
    if name == "SIGKILL":
        return "was killed by SIGKILL, which usually means that memory ran out"
    return f"was killed by {name}"
