"""`--on-end`: the user's command for when a run ends or is given up."""

import os
import subprocess
from collections.abc import Mapping

from hpcrun.model.text import Say
from hpcrun.store.layout import RunDirectory
from hpcrun.system import helpers

_TIMEOUT_S = 60.0
_STANDARD_ERROR = 2


def run_on_end(
    command: str | None,
    run: RunDirectory,
    state: str,
    reason: str | None,
    text: str,
    say: Say,
    environment: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> None:
    """Run the command, if there is one, and warn if it fails.

    It learns of the run through variables and standard input, so that no path or message is ever
    read as shell code.
    """
    if not command:
        return
    variables = {
        **(environment or os.environ),
        "HPCRUN_DIR": str(run.root),
        "HPCRUN_STATE": state,
        "HPCRUN_REASON": reason or "",
    }
    message = f"{run.root}: {text}\n".encode(errors="replace")
    try:
        done = helpers.run(
            command,
            _TIMEOUT_S,
            input=message,
            shell=True,
            env=variables,
            cwd=cwd,
            stdout=_STANDARD_ERROR,
        )
    except (OSError, subprocess.TimeoutExpired):
        say("Warning: the --on-end command did not finish.")
        return
    if done.returncode != 0:
        say(f"Warning: the --on-end command exited with code {done.returncode}.")
