"""Slurm as a `Launcher`."""

from signal import Signals

from hpcrun.model.resources import Grant
from hpcrun.schedulers.base import Environment, Task
from hpcrun.schedulers.slurm import steps
from hpcrun.schedulers.slurm.allocation import SlurmAllocation, is_in_step
from hpcrun.schedulers.slurm.commands import usable_here


class SlurmLauncher:
    """Starts tasks as steps of the job."""

    program: str | None = "srun"
    rank_variables: tuple[str, str] | None = ("SLURM_PROCID", "SLURM_LOCALID")

    def __init__(self, environment: Environment) -> None:
        self._environment = usable_here(environment)
        self._allocation = SlurmAllocation(environment)
        self._in_step = is_in_step(environment)

    def is_in_job(self) -> bool:
        return self._allocation.this_job() is not None

    def nodes(self) -> int:
        return 1 if self._in_step else int(self._environment.get("SLURM_JOB_NUM_NODES") or 1)

    def cpus_of_nodes(self) -> list[int] | None:
        listed = self._environment.get("SLURM_JOB_CPUS_PER_NODE")
        return steps.cpus_of_nodes(listed) if listed and not self._in_step else None

    def name_of_node(self, number: int) -> str:
        return steps.host_names(self._environment["SLURM_JOB_NODELIST"])[number]

    def memory_of_node(self, cpus: int) -> int | None:
        for_node = int(self._environment.get("SLURM_MEM_PER_NODE") or 0)
        for_cpu = int(self._environment.get("SLURM_MEM_PER_CPU") or 0)
        return (for_node or for_cpu * cpus) << 20 or None

    def this_node(self) -> tuple[str | None, int]:
        number = int(self._environment.get("SLURM_NODEID", 0))
        return self._environment.get("SLURMD_NODENAME"), number

    def address_of_node(self, number: int) -> str:
        return steps.address_of_node(self._environment["SLURM_JOB_NODELIST"], number)

    def launch_ranks(self, grant: Grant) -> tuple[list[str], dict[str, str]] | None:
        if self.cpus_of_nodes() is None:
            return None
        srun = steps.launch_ranks(grant, self._environment)
        environment = steps.environment_for_step(self._environment)
        if grant.need.memory:  # srun would read this as an option that conflicts with --mem
            environment.pop("SLURM_MEM_PER_CPU", None)
        return srun, environment

    def launch_on_each_node(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        environment = steps.environment_for_step(self._environment)
        nodes = self.nodes()
        if nodes <= 1:
            return command, environment
        srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        srun += ["--whole", "--overlap", "--export=ALL", "--cpu-bind=none"]
        srun += ["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]
        if job := self._allocation.this_job():
            srun += steps.gpu_options(job.id, self._environment)
        return srun + command, environment

    def launch_failure(self, errors: bytes) -> str | None:
        return steps.launch_failure(errors)

    def says_out_of_memory(self, errors: bytes) -> bool:
        return steps.says_out_of_memory(errors)

    def signal_tasks(self, launcher_pid: int, number: Signals) -> bool:
        job = self._environment.get("SLURM_JOB_ID", "")
        return steps.signal_tasks(job, launcher_pid, number, self._environment)


def srun_task(environment: Environment) -> Task | None:
    """The task of srun that a process with this environment is, or is below. None if neither."""
    if not is_in_step(environment):
        return None
    number = int(environment.get("SLURM_PROCID", 0))
    count = int(environment.get("SLURM_STEP_NUM_TASKS", 1))
    return Task(environment["SLURM_STEP_ID"], number, count)
