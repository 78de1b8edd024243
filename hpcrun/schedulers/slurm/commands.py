"""Running Slurm's commands."""

import os
import re
import subprocess
import time

from hpcrun.schedulers.base import Environment, SchedulerError

_TIMEOUT_S = 40.0  # a stopped or frozen controller makes squeue fail after 18 to 20 s
_NO_LIMIT_S = 360 * 86400  # Slurm puts the end of a job with no limit a year ahead


def call(
    *argv: str, environment: Environment = os.environ, cwd: str | None = None, timeout_s: float = _TIMEOUT_S
) -> str:
    if argv[0] != "sbatch":  # the user's own defaults would change the shape of an answer, or hide jobs from it
        kept = {k: v for k, v in environment.items() if not k.startswith(("SQUEUE_", "SACCT_", "SCANCEL_"))}
        environment = kept | {"SLURM_TIME_FORMAT": "%s"}
    try:
        done = subprocess.run(
            argv,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
            start_new_session=True,
        )
    except OSError as error:
        raise _failure(f"{error.filename}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise _failure(f"{argv[0]} timed out") from None
    if done.returncode:
        text = " ".join(os.fsdecode(done.stderr).split())
        raise _failure(text or f"{argv[0]} exited with code {done.returncode}", certain=done.returncode > 0)
    return os.fsdecode(done.stdout)


def usable_here(environment: Environment) -> Environment:
    """Where Slurm has no configuration files, a job's SLURM_CONF names a cache on its own node."""
    if os.path.exists(environment.get("SLURM_CONF", os.curdir)) or environment is os.environ:
        return environment
    ours = {name: os.environ[name] for name in ("SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
    return {name: value for name, value in environment.items() if name != "SLURM_CONF"} | ours


def for_cluster(environment: Environment, cluster: str) -> Environment:
    return {**environment, "SLURM_CLUSTERS": cluster} if cluster else environment


def epoch(text: str) -> float | None:
    """A time as `call` has Slurm print it. None for none, or for the end of a job with no limit."""
    return float(text) if text.isdecimal() and float(text) < time.time() + _NO_LIMIT_S else None


def _failure(text: str, certain: bool = True) -> SchedulerError:
    may_have_arrived = re.search("timed out|Zero Bytes|receive failure|missing socket", text)
    return SchedulerError(text, certain and not may_have_arrived, unreachable="Unable to contact" in text)
