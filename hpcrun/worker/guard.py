"""Runs a command, and kills all that is left of it when it ends or when standard input does."""

import os
import subprocess
import sys

from hpcrun.worker import processes


def main() -> None:
    run(sys.argv[2:], float(sys.argv[1]))


def run(command: list[str], grace_s: float = 0.0) -> None:
    """`grace_s` lets the command end by itself first."""
    processes.leave_signals_to_supervisor()
    processes.adopt_orphans()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False, start_new_session=True)
    os._exit(bool(processes.keep(child.pid, sys.stdin.fileno(), grace_s)))
