"""Job steps: starting an MPI program on chosen nodes, and signalling its ranks."""

import functools
import re
import socket
from signal import Signals

from hpcrun.model.resources import Grant
from hpcrun.schedulers.base import Environment
from hpcrun.schedulers.slurm.commands import call, quick_call

# srun reads these variables as its own options, although they describe the job as a whole.
_SHAPE_OF_THE_JOB = re.compile(
    r"SLURM_(NTASKS.*|NPROCS|NNODES|TRES_.*|GPUS|GPUS_PER_.*|CPUS_PER_GPU|DISTRIBUTION)"
    r"|(SLURM|SRUN)_CPUS_PER_TASK"
)
_LAUNCH_FAILED = re.compile(
    rb"^srun: error: (task \d+ launch failed|Task launch for \S+ failed).*", re.MULTILINE
)
_OUT_OF_MEMORY = re.compile(rb"oom[-_]kill event|: Out Of Memory|exceeded memory limit")


def environment_for_step(environment: Environment) -> dict[str, str]:
    return {
        name: value for name, value in environment.items() if not _SHAPE_OF_THE_JOB.fullmatch(name)
    }


def cpus_of_nodes(text: str) -> list[int]:
    """Reads a list such as `4(x2),2`."""
    counts = []
    for cpus, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts += [int(cpus)] * int(times or 1)
    return counts


def launch_ranks(grant: Grant, environment: Environment) -> list[str]:
    """The srun command that starts an MPI program's ranks where `grant` has placed them."""
    need = grant.need
    names = host_names(environment["SLURM_JOB_NODELIST"])
    command = ["srun", "--exact", "--export=ALL"]
    command += [f"--ntasks={need.ranks}", f"--cpus-per-task={need.cpus}"]
    if len(grant.shares) == 1:
        [share] = grant.shares
        command += ["--nodes=1", f"--nodelist={names[share.node]}"]
    else:
        host_of_each_rank = []
        for share in grant.shares:
            host_of_each_rank += [names[share.node]] * share.ranks
        command += ["--distribution=arbitrary", "--nodelist=" + ",".join(host_of_each_rank)]
    # Unless told otherwise, a step reserves all of the job's memory and GPUs, and the next step
    # waits for them. With --mem=0 a step may use the job's memory without reserving any.
    if need.memory:
        on_fullest_node = need.memory_of(max(share.ranks for share in grant.shares))
        command.append(f"--mem={max(1, on_fullest_node >> 20)}M")
    elif "SLURM_MEM_PER_NODE" in environment:
        command.append("--mem=0")
    command.append(f"--gpus={need.gpus}" if need.gpus else "--gres=none")
    return command


def gpu_options(job: str, environment: Environment) -> list[str]:
    """The option that gives GPUs to a step of one task on each node.

    Without it the step inherits the job's GPUs for each task, or fails where the nodes have
    different numbers. Slurm cannot give each node its own number, so all get the fewest.
    """
    if "SLURM_JOB_GPUS" not in environment:
        return []
    shown = quick_call("scontrol", "--details", "show", "job", job, environment=environment)
    counts = []
    # A line reads: Nodes=n1 CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0-1)
    for devices in re.findall(r"^[ \t]*Nodes=.* GRES=(.*)", shown, re.MULTILINE):
        of_each_type = re.findall(r"\bgpu[^(,]{0,200}[:=](\d+)\(", devices)
        counts.append(sum(map(int, of_each_type)))
    fewest = min(counts, default=0)
    return [f"--gpus-per-node={fewest}"] if fewest else []


def launch_failure(errors: bytes) -> str | None:
    """The line in which srun says that it could not start a task. It may exit with 0 after that."""
    found = _LAUNCH_FAILED.search(errors)
    return found[0].decode(errors="replace") if found else None


def says_out_of_memory(errors: bytes) -> bool:
    return bool(_OUT_OF_MEMORY.search(errors))


def signal_tasks(job: str, srun_pid: int, number: Signals, environment: Environment) -> bool:
    """Signals an srun's tasks through the controller: srun answers SIGTERM by killing them.

    Returns whether Slurm knows a step of an srun with that pid.
    """
    this_host = socket.gethostname().partition(".")[0]
    listed = quick_call("scontrol", "--oneliner", "show", "step", job, environment=environment)
    steps = re.findall(rf"^StepId=(\S+) .* SrunHost:Pid=(\S*):{srun_pid}\b", listed, re.MULTILINE)
    name = number.name.removeprefix("SIG")
    for step, host in steps:
        # Another node of the job may have an srun with the same process id.
        if len(steps) == 1 or host.partition(".")[0] == this_host:
            quick_call("scancel", f"--signal={name}", step, environment=environment)
    return bool(steps)


@functools.cache
def address_of_node(node_list: str, number: int) -> str:
    """The address that Slurm has for a node of the list, or else the node's name.

    The name is Slurm's own, and need not be one that resolves.
    """
    name = host_names(node_list)[number]
    found = re.search(r"\bNodeAddr=(\S+)", call("scontrol", "--oneliner", "show", "node", name))
    return found[1] if found else name


@functools.cache
def host_names(node_list: str) -> list[str]:
    return call("scontrol", "show", "hostnames", node_list).split()
