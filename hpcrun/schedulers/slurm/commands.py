"""Running Slurm's commands."""

import os
import re
import time

from hpcrun.schedulers.base import Environment, SchedulerError
from hpcrun.schedulers.commands import output_of

_TIMEOUT_S = 40.0  # a stopped or frozen controller makes squeue fail after 18 to 20 s
_QUICK_TIMEOUT_S = 10.0
_NO_LIMIT_S = 360 * 86400  # Slurm puts the end of a job with no limit a year ahead


def call(
    *argv: str,
    environment: Environment = os.environ,
    cwd: str | None = None,
    timeout_s: float = _TIMEOUT_S,
) -> str:
    """What one of Slurm's commands prints. Raises `SchedulerError`."""
    if argv[0] != "sbatch":
        environment = _for_query(environment)
    try:
        return output_of(argv, environment, timeout_s, cwd)
    except SchedulerError as error:
        raise _failure(str(error), error.certain) from None


def quick_call(*argv: str, environment: Environment) -> str:
    """`call`, for a caller that cannot wait long for a controller that hangs."""
    return call(*argv, environment=environment, timeout_s=_QUICK_TIMEOUT_S)


def _for_query(environment: Environment) -> Environment:
    """The environment for a command other than sbatch, in which times print as epoch seconds.

    The user's defaults for those commands are left out, since they would change the shape of an
    answer, or hide jobs from it.
    """
    defaults = ("SQUEUE_", "SACCT_", "SCANCEL_")
    kept = {name: value for name, value in environment.items() if not name.startswith(defaults)}
    return kept | {"SLURM_TIME_FORMAT": "%s"}


def usable_here(environment: Environment) -> Environment:
    """`environment`, with this process's Slurm configuration if its own is not on this machine.

    At a site with no configuration files, a job's SLURM_CONF names a cache on the job's node.
    """
    if environment is os.environ or os.path.exists(environment.get("SLURM_CONF", os.curdir)):
        return environment
    usable = dict(environment)
    del usable["SLURM_CONF"]
    for name in ("SLURM_CONF", "SLURM_CONF_SERVER"):
        if name in os.environ:
            usable[name] = os.environ[name]
    return usable


def for_cluster(environment: Environment, cluster: str) -> Environment:
    return {**environment, "SLURM_CLUSTERS": cluster} if cluster else environment


def epoch(text: str) -> float | None:
    """Reads a time as `call` has Slurm print it.

    None for no time, or the end of an unlimited job.
    """
    if text.isdecimal() and float(text) < time.time() + _NO_LIMIT_S:
        return float(text)
    return None


def _failure(text: str, certain: bool) -> SchedulerError:
    """The error for a command that failed with `text`, with what Slurm's words say of the cause."""
    if re.search("timed out|Zero Bytes|receive failure|missing socket", text):
        certain = False  # the request may have arrived
    # The words "job submit limit" would not do: Slurm also says them of too long a job.
    is_full = bool(re.search("MaxSubmit|GrpSubmit|temporarily unable", text))
    return SchedulerError(
        text, certain, unreachable="Unable to contact" in text, queue_is_full=is_full
    )
