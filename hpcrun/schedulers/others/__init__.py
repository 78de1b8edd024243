"""The schedulers other than Slurm: hpcrun knows its job there, but manages no queue.

This module is imported before the script's interpreter starts, so it imports a scheduler only
inside its job.
"""

import importlib
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrun.schedulers.base import Environment
    from hpcrun.schedulers.others.base import OtherAllocation

# Each scheduler's module and class, and the variables of which its jobs have at least one.
# Those that can run inside another's job come first.
_SCHEDULERS = (
    ("flux", "Flux", ("FLUX_JOB_ID", "FLUX_ENCLOSING_ID")),
    ("htcondor", "HTCondor", ("_CONDOR_JOB_AD",)),
    ("pbs", "Pbs", ("PBS_JOBID",)),
    ("lsf", "Lsf", ("LSB_JOBID",)),
    ("grid_engine", "GridEngine", ("SGE_JOB_SPOOL_DIR",)),
)
_SUBMITTED_JOB = (  # as the submit commands print it
    re.compile(r"\bjob(?:-array)? <?(\d+)", re.IGNORECASE),  # Grid Engine, LSF and Slurm
    re.compile(r"\bsubmitted to cluster (\d+)"),  # HTCondor
    re.compile(r"^(\d+)(?=[.\[;]|$)", re.MULTILINE),  # PBS
    re.compile(r"^(f[1-9A-HJ-NP-Za-km-z]{5,11})$", re.MULTILINE),  # Flux
)


def allocations(environment: "Environment" = os.environ) -> "list[OtherAllocation]":
    """The jobs that this process runs in, the innermost first.

    Variables alone do not show that: `sbatch` and `qsub -V` pass a job's variables on to the jobs
    that it submits. So a job counts only if it has left a trace on this node. One that is merely
    named, as in a container that hides the node's files, counts if there is no other, not even
    one of Slurm.
    """
    named: list[OtherAllocation] = []
    for module, name, variables in _SCHEDULERS:
        if any(environment.get(variable) for variable in variables):
            scheduler = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            allocation = scheduler(environment)
            if allocation.this_job():
                named.append(allocation)
    on_this_node = [allocation for allocation in named if allocation.is_on_this_node()]
    if on_this_node or environment.get("SLURM_JOB_ID"):
        return on_this_node
    return named[:1]


def job_id(environment: "Environment" = os.environ) -> str | None:
    """The id of the innermost job. That of task 3 in array 12 is `12_3`."""
    for allocation in allocations(environment):
        if job := allocation.this_job():
            return job.id
    return None


def job_number(environment: "Environment" = os.environ) -> str | None:
    """This job's number, as `number_in` reads it at submission. An array's tasks share it."""
    id = job_id(environment)
    return id and id.partition("_")[0]


def number_in(text: str) -> str | None:
    """The job's number in what a submit command prints.

    That may be `12.server`, `Job <12> is submitted` or `Your job 12 (...)`.
    """
    text = in_ascii(text)
    for pattern in _SUBMITTED_JOB:
        if found := pattern.search(text):
            return found[1]
    return None


def in_ascii(text: str) -> str:
    """The text with Flux's ids spelled in ASCII. In some locales they begin with a hooked f."""
    return text.replace("\N{LATIN SMALL LETTER F WITH HOOK}", "f")


def users_environment(environment: "Environment" = os.environ) -> Mapping[str, str]:
    """The environment, less the thread counts that a scheduler has set for the whole job.

    If such a count stayed, every worker would start that many threads.
    """
    schedulers_own = {
        name for allocation in allocations(environment) for name in allocation.thread_variables()
    }
    return {name: value for name, value in environment.items() if name not in schedulers_own}
