"""The batch scheduler, and the size of the job's allocation.

No other package knows a scheduler's commands or variables. Each scheduler is imported only when it
is needed, because the script starts only when the supervisor's first imports are done.
"""

import functools
import os
import shutil
from typing import TYPE_CHECKING

from hpcrun.schedulers import others

if TYPE_CHECKING:
    from hpcrun.schedulers.base import Allocation, Environment, Launcher, QueueManager, Task

# The programs with which schedulers and sites start a job's tasks, whichever scheduler is here.
LAUNCHER_NAMES = frozenset({"srun", "ibrun", "aprun", "jsrun", "flux"})
# How the names of the variables begin that those programs set for each task.
TASK_VARIABLES = ("SLURM", "SRUN_", "ALPS_", "JSM_", "FLUX_")


def find_allocation(environment: "Environment" = os.environ) -> "Allocation":
    """The allocation of this process's job. Jobs that run inside one another are combined."""
    from hpcrun.schedulers.nested import NestedAllocation
    from hpcrun.schedulers.none import NoAllocation
    from hpcrun.schedulers.slurm.allocation import SlurmAllocation

    jobs: list[Allocation] = list(others.allocations(environment))
    slurm = SlurmAllocation(_without_leaked_slurm_job(environment))
    if not jobs:
        return slurm if _has_slurm(environment) else NoAllocation()
    if slurm.this_job():
        jobs.append(slurm)
    return functools.reduce(NestedAllocation, jobs)


def find_launcher(environment: "Environment" = os.environ) -> "Launcher":
    from hpcrun.schedulers.none import NoLauncher
    from hpcrun.schedulers.slurm.launcher import SlurmLauncher

    environment = _without_leaked_slurm_job(environment)
    return SlurmLauncher(environment) if _has_slurm(environment) else NoLauncher()


def this_task() -> "Task | None":
    """The launcher's task that this process is, or is below.

    Every new worker asks, so this does not go through `find_launcher`, which searches PATH.
    """
    from hpcrun.schedulers.slurm.launcher import srun_task

    return srun_task(_without_leaked_slurm_job(os.environ))


def find_queue_manager(environment: "Environment" = os.environ) -> "QueueManager":
    from hpcrun.schedulers.none import NoQueueManager
    from hpcrun.schedulers.slurm.queue_manager import SlurmQueueManager

    environment = _without_leaked_slurm_job(environment)
    return SlurmQueueManager(environment) if _has_slurm(environment) else NoQueueManager()


def name_of_this_job() -> str:
    """How messages name this job. Outside a job, they name this process and its host."""
    import socket

    from hpcrun.schedulers.base import job_name

    job = find_allocation().this_job()
    return job_name(job.id) if job else f"process {os.getpid()} on {socket.gethostname()}"


def _without_leaked_slurm_job(environment: "Environment") -> "Environment":
    """The environment, less the variables of a Slurm job that does not run here.

    A job of PBS, LSF or Grid Engine that was submitted from one of Slurm's may have inherited them.
    """
    from hpcrun.schedulers.slurm.sbatch import clean_environment

    if all(allocation.may_be_nested for allocation in others.allocations(environment)):
        return environment
    from hpcrun.schedulers.others.base import is_this_host

    if is_this_host(environment.get("SLURMD_NODENAME", "")):
        return environment
    return clean_environment(environment)


def _has_slurm(environment: "Environment") -> bool:
    """Whether Slurm's commands or its variables are here.

    The variables count because a job in a container may lack the commands.
    """
    commands = (shutil.which(name, path=environment.get("PATH")) for name in ("squeue", "sbatch"))
    return any(name.startswith("SLURM") for name in environment) or any(commands)
