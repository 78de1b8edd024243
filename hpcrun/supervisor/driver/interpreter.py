"""Starting the interpreter that is to run the script.

Its imports take as long as the supervisor's, so it starts first and the two do them side by side.
Whatever this module imports delays that start.
"""

import os
import socket

from hpcrun.system import helpers, terminals
from hpcrun.system.helpers import python_running


def has_live_display() -> bool:
    """Whether progress is drawn on a terminal. The script's output then passes through us."""
    return os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"


class Interpreter:
    """The keeper's process, and our ends of its sockets. It waits for an `AttemptConfig`."""

    def __init__(self, environment: dict[str, str], cwd: str) -> None:
        self.started_with = environment, cwd
        self.lifeline, keepers_end = socket.socketpair()
        self.to_script, scripts_end = socket.socketpair()
        self.terminal: int | None = None
        output = None
        if has_live_display():
            # The script still writes to a terminal, but to ours, so the display can make way.
            self.terminal, output = terminals.open_like(2)
        self.keeper = helpers.start(
            python_running("hpcrun.runner.keeper", keepers_end.fileno(), scripts_end.fileno()),
            own_session=False,  # the script keeps the terminal
            block_stop_signals=True,
            hand_over=[keepers_end, scripts_end],
            cwd=cwd,
            env=os.environ | environment,
            stdout=output if os.isatty(1) else None,
            stderr=output,
        )
        if output is not None:
            os.close(output)
