"""Runs a command, and kills all that is left of it when it ends or when its lifeline, which is standard input, does."""

import subprocess
import sys

from hpcrun.ipc import lifeline, processes


def main() -> None:
    sys.exit(run(sys.argv[2:], float(sys.argv[1])))


def run(command: list[str], grace_s: float = 0.0) -> int:
    """`grace_s` lets the command end by itself first."""
    processes.leave_signals_to_supervisor()
    processes.adopt_orphans()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False, start_new_session=True)
    child.returncode = lifeline.keep(child.pid, sys.stdin.fileno(), grace_s)
    return child.returncode
