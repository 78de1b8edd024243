"""The signals that stop an attempt."""

import contextlib
import signal
from collections.abc import Iterator
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, Signals

from hpcrun.model.errors import HpcrunError

WARNINGS = frozenset({SIGUSR1, SIGUSR2, SIGXCPU})
STOP_SIGNALS = WARNINGS | {SIGTERM, SIGHUP, SIGINT}


def parse_signal(text: str) -> str:
    name = text.strip().upper()
    for known in Signals:
        if name in (known.name, known.name.removeprefix("SIG"), str(known.value)):
            return known.name
    raise HpcrunError(f"{text!r} is not a signal. Give a name such as TERM or USR1.")


def describe_exit(code: int) -> str:
    """How a process ended, from an exit code that is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in Signals if known == -code), f"signal {-code}")
    hint = ", which usually means that memory ran out" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Around starting a process of ours: blocked signals stay blocked across exec, until it has its handlers."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
