"""Running a command of any scheduler."""

import os
import subprocess
from collections.abc import Sequence

from hpcrun.schedulers.base import Environment, SchedulerError
from hpcrun.system import helpers


def output_of(
    argv: Sequence[str], environment: Environment, timeout_s: float, cwd: str | None = None
) -> str:
    """What a command prints. Raises `SchedulerError` if it is missing, fails or takes too long."""
    try:
        done = helpers.run(
            argv,
            timeout_s,
            env=environment,
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise SchedulerError(f"{error.filename}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{argv[0]} timed out") from None
    if done.returncode:
        text = " ".join(os.fsdecode(done.stderr).split())
        text = text or f"{argv[0]} exited with code {done.returncode}"
        was_killed = done.returncode < 0
        raise SchedulerError(text, certain=not was_killed)
    return os.fsdecode(done.stdout)
