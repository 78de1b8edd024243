"""Slurm as an `Allocation`. docs/reference/slurm.md lists the behaviour that this rests on."""

import math
import re

from hpcrun.model.endings import Reason
from hpcrun.schedulers.base import (
    Environment,
    Job,
    JobNews,
)
from hpcrun.schedulers.slurm import sbatch
from hpcrun.schedulers.slurm.commands import call, epoch, usable_here
from hpcrun.schedulers.slurm.queue import SqueueLine, look_up

# A step with this id or a higher one is not srun's. Slurm 26.05 prints such ids as negative.
_SPECIAL_STEPS = 0xFFFFFFF0


class SlurmAllocation:
    """Reads a job's variables from its environment, and asks Slurm how the job stands."""

    name = "Slurm"

    def __init__(self, environment: Environment) -> None:
        self._environment = usable_here(environment)

    def this_job(self) -> Job | None:
        environment = self._environment
        if not (id := environment.get("SLURM_JOB_ID")):
            return None
        # The last task of an array has the array's own id, which commands take to mean every task.
        if "SLURM_ARRAY_JOB_ID" in environment and "SLURM_ARRAY_TASK_ID" in environment:
            id = f"{environment['SLURM_ARRAY_JOB_ID']}_{environment['SLURM_ARRAY_TASK_ID']}"
        return Job(id, int(environment.get("SLURM_RESTART_COUNT") or 0))

    def planned_end(self) -> float | None:
        return epoch(self._environment.get("SLURM_JOB_END_TIME", ""))  # set from Slurm 23.02 on

    def cpus(self) -> int | None:
        # A batch script owns all of the job's CPUs on its node; a task that srun started, only its
        # own.
        names = ["SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"]
        if is_in_step(self._environment):
            names.reverse()
        counts = (self._environment.get(name, "") for name in names)
        return next((int(count) for count in counts if count.isdecimal()), None)

    def news(self, job: Job) -> JobNews:
        line = look_up(job.id, self._environment)
        if line is None:
            return JobNews()
        end = None
        # Once the job has been requeued, the end that Slurm shows is that of its next start.
        if line.State == "RUNNING" and line.restarts == job.restarts:
            end = epoch(line.EndTime) or math.inf
        return JobNews(_why_stopping(job, line), end, was_requeued=line.restarts > job.restarts)

    def kill_wait_s(self) -> float | None:
        config = call("scontrol", "show", "config", environment=self._environment)
        found = re.search(r"^KillWait\s*=\s*(\d+)", config, re.MULTILINE)
        return float(found[1]) if found else None

    def environment_for_new_job(self) -> dict[str, str]:
        return sbatch.clean_environment(self._environment)


def is_in_step(environment: Environment) -> bool:
    """Whether srun started this process, and not the batch script or the shell of salloc."""
    return 0 <= int(environment.get("SLURM_STEP_ID") or _SPECIAL_STEPS) < _SPECIAL_STEPS


def _why_stopping(job: Job, line: SqueueLine) -> Reason | None:
    """Why Slurm is ending the job, or None if it is not.

    Slurm's signals all look alike, and only this order of tests tells the reasons apart.
    """
    if line.Reason == "TimeLimit":
        return Reason.WALLTIME
    if line.PreemptTime.isdecimal():
        return Reason.PREEMPTED
    if line.restarts > job.restarts:
        return Reason.REQUEUED
    return Reason.CANCELLED if line.State in ("COMPLETING", "CANCELLED") else None
