"""Job steps: starting an MPI program on chosen nodes, and signalling its ranks."""

import functools
import re
import socket
from signal import Signals

from hpcrun.model.resources import Grant
from hpcrun.schedulers.base import Environment
from hpcrun.schedulers.slurm.commands import call

# srun reads these as its own options, although they describe the job as a whole.
_SHAPE_OF_THE_JOB = re.compile(
    r"SLURM_(NTASKS.*|NPROCS|NNODES|TRES_.*|GPUS|GPUS_PER_.*|CPUS_PER_GPU|DISTRIBUTION)|(SLURM|SRUN)_CPUS_PER_TASK"
)
_LAUNCH_FAILED = re.compile(rb"^srun: error: (task \d+ launch failed|Task launch for \S+ failed).*", re.MULTILINE)


def environment_for_step(environment: Environment) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _SHAPE_OF_THE_JOB.fullmatch(name)}


def cpus_of_nodes(text: str) -> list[int]:
    """From a list such as `4(x2),2`."""
    return [int(cpus) for cpus, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text) for _ in range(int(times or 1))]


def launch_ranks(grant: Grant, environment: Environment) -> list[str]:
    need, names = grant.need, _host_names(environment["SLURM_JOB_NODELIST"])
    command = ["srun", "--exact", "--export=ALL", f"--ntasks={need.ranks}", f"--cpus-per-task={need.cpus}"]
    if len(grant.shares) == 1:
        command += ["--nodes=1", f"--nodelist={names[grant.shares[0].node]}"]
    else:
        each = [names[share.node] for share in grant.shares for _ in range(share.ranks)]
        command += ["--distribution=arbitrary", f"--nodelist={','.join(each)}"]
    # Unless told otherwise a step takes all of the job's memory and GPUs, and the next one waits for them.
    if "SLURM_MEM_PER_NODE" in environment:
        command.append("--mem=0")
    return [*command, f"--gpus={need.gpus}" if need.gpus else "--gres=none"]


def gpus_of_each_node(job: str, environment: Environment) -> list[str]:
    """The option for a step of one task on each node. Without it the step inherits the job's GPUs for each task,
    or fails where the nodes have different numbers. Slurm cannot give each its own, so all get the fewest."""
    if "SLURM_JOB_GPUS" not in environment:
        return []
    shown = call("scontrol", "--details", "show", "job", job, environment=environment, timeout_s=10)
    nodes = re.findall(r"^\s*Nodes=.* GRES=(.*)", shown, re.MULTILINE)
    fewest = min((sum(map(int, re.findall(r"\bgpu[^(,]*[:=](\d+)\(", node))) for node in nodes), default=0)
    return [f"--gpus-per-node={fewest}"] if fewest else []


def launch_failure(errors: bytes) -> str | None:
    """srun may exit with 0 after this, so its exit code does not tell."""
    return match[0].decode(errors="replace") if (match := _LAUNCH_FAILED.search(errors)) else None


def signal_tasks(job: str, srun_pid: int, number: Signals, environment: Environment) -> bool:
    """srun itself answers SIGTERM by killing its tasks, so they are signalled through the controller."""
    host = socket.gethostname().partition(".")[0]
    listed = call("scontrol", "--oneliner", "show", "step", job, environment=environment, timeout_s=10)
    steps = re.findall(rf"^StepId=(\S+) .* SrunHost:Pid=(\S*):{srun_pid}\b", listed, re.MULTILINE)
    # Another node of the job may have an srun with the same process id.
    for step in [step for step, its in steps if its.partition(".")[0] == host or len(steps) == 1]:
        call("scancel", f"--signal={number.name.removeprefix('SIG')}", step, environment=environment, timeout_s=10)
    return bool(steps)


@functools.cache
def _host_names(node_list: str) -> list[str]:
    return call("scontrol", "show", "hostnames", node_list).split()
