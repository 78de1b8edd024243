"""The batch scheduler, and the allocation's size. No other package knows a scheduler's commands or variables."""

import os

from hpcrun.schedulers.base import Environment, Scheduler
from hpcrun.schedulers.none import NoScheduler
from hpcrun.schedulers.slurm.scheduler import Slurm


def find(environment: Environment = os.environ) -> Scheduler:
    return Slurm(environment) if Slurm.is_in_reach(environment) else NoScheduler()
