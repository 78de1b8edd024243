"""The batch scheduler, and the allocation's size. No other package knows a scheduler's commands or variables."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrun.schedulers.base import Environment, Scheduler


def find(environment: "Environment" = os.environ) -> "Scheduler":
    # Not before they are needed: the script starts only when the supervisor's first imports are done.
    from hpcrun.schedulers.none import NoScheduler
    from hpcrun.schedulers.slurm.scheduler import Slurm

    return Slurm(environment) if Slurm.is_in_reach(environment) else NoScheduler()
