"""Runs a command, and kills all that is left when it ends, or when our standard input does."""

import subprocess
import sys

from hpcrun.system import handlers, helpers, lifeline, processes


def main() -> None:
    sys.exit(run(sys.argv[2:], float(sys.argv[1])))


def run(command: list[str], grace_s: float = 0.0) -> int:
    """Run `command`, leave none of its processes behind, and return its exit code.

    Once our standard input has ended, the command gets `grace_s` to end by itself.
    """
    handlers.leave_signals_to_supervisor()
    processes.become_subreaper()
    child = helpers.start(command, stdin=subprocess.DEVNULL, close_fds=False)
    child.returncode = lifeline.keep(child.pid, sys.stdin.fileno(), grace_s)
    return child.returncode
