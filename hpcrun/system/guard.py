"""Runs a command, and kills all that is left when it ends, or when our standard input does."""

import subprocess
import sys

from hpcrun.system import handlers, helpers, lifeline, processes


def main() -> None:
    sys.exit(run(sys.argv[2:], float(sys.argv[1])))


def run(command: list[str], grace_s: float = 0.0) -> int:
    """`grace_s` lets the command end by itself first."""
    handlers.leave_signals_to_supervisor()
    processes.become_subreaper()
    child = helpers.start(command, stdin=subprocess.DEVNULL, close_fds=False)
    child.returncode = lifeline.keep(child.pid, sys.stdin.fileno(), grace_s)
    return child.returncode
