"""Starting and stopping the launchers of ranks, such as mpirun, srun and torchrun.

At SIGTERM a launcher kills its ranks, so a stop signal goes to the ranks and not to the launcher.
"""

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

import psutil

from hpcrun import schedulers
from hpcrun.model.resources import Grant
from hpcrun.schedulers.base import SchedulerError
from hpcrun.system import process_table, signals

# The whole names of MPI's launchers and of their helpers. A user's `hydra_train.sh` is none.
_MPI_LAUNCHERS = frozenset(
    {
        *("mpirun", "mpirun.openmpi", "mpirun.mpich", "mpirun.hydra", "mpirun_rsh"),
        *("mpiexec", "mpiexec.openmpi", "mpiexec.mpich", "mpiexec.hydra"),
        *("mpiexec.gforker", "mpiexec_mpt"),
        *("orterun", "orted", "prterun", "prted"),
        *("hydra_pmi_proxy", "hydra_bstrap_proxy", "hydra_nameserver", "hydra_persist"),
    }
)
# The launchers that are written in Python, by the name of their file or module.
_PYTHON_LAUNCHERS = frozenset(
    {
        "torchrun",
        "torch.distributed.run",
        "torch.distributed.launch",
        "accelerate",
        "accelerate-launch",
    }
)
# This many words at the start of a command line hold an interpreter, its options and the program.
_FIRST_WORDS = 4
# The variables for a rank's number among all ranks, and among those of its node. Inside a shell's
# `${...}`, each gives Open MPI's variable, or else MPICH's.
_MPI_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK:-$PMI_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID",
)
# The shell command that sets RANK and LOCAL_RANK in each rank, and then becomes the program. It
# tries `./` too, since the launchers find a program in the working directory and a shell does not.
_IN_EACH_RANK = (
    'export RANK="${{{rank}}}" LOCAL_RANK="${{{local_rank}}}"; '
    'command -v "$1" >/dev/null || set -- "./$@"; exec "$@"'
)
_ENDING_S = 3.0  # how long `end` waits for launchers to exit
# Several launches run side by side, so none may bind its ranks to the first cores.
_UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# Open MPI need not check that there are enough CPUs, since hpcrun has already counted them.
_OPEN_MPI = _UNBOUND | {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def keep_mpirun_apart(has_neighbours: bool) -> None:
    """Set variables so that an `mpirun` below this worker does not clash with other workers'.

    Call in a new worker. The user's own variables and options win.
    """
    # All of a user's launches on a node make and remove one folder, and a launch fails if another
    # does so at the same moment.
    session = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"ompi.{os.getuid()}.{os.getpid()}")
    ours = {"OMPI_MCA_orte_top_session_dir": session} | (_UNBOUND if has_neighbours else {})
    for name, value in ours.items():
        os.environ.setdefault(name, value)


def command_for(grant: Grant, argv: list[str], port: int) -> tuple[list[str], dict[str, str]]:
    """The command that launches a program as ranks, and its environment."""
    scheduler = schedulers.find_launcher()
    ranks = grant.need.ranks
    by_scheduler = scheduler.launch_ranks(grant)
    launcher, environment = by_scheduler or (["mpirun", "-n", str(ranks)], _OPEN_MPI | os.environ)
    first_node = grant.shares[0].node if len(grant.shares) > 1 else None
    environment |= variables_of_ranks(ranks, port, first_node)
    if argv[0].startswith("-"):  # these are options for the launcher
        return [*launcher, *argv], environment
    rank, local_rank = (by_scheduler and scheduler.rank_variables) or _MPI_RANK_VARIABLES
    in_each_rank = _IN_EACH_RANK.format(rank=rank, local_rank=local_rank)
    return [*launcher, "/bin/sh", "-c", in_each_rank, "sh", *argv], environment


def variables_of_ranks(size: int, port: int, first_node: int | None) -> dict[str, str]:
    """The variables by which PyTorch's ranks find each other.

    `first_node` is the node of rank 0, or None if all ranks are on one node.
    """
    address = "127.0.0.1"
    if first_node is not None:
        address = schedulers.find_launcher().address_of_node(first_node)
    return {"WORLD_SIZE": str(size), "MASTER_ADDR": address, "MASTER_PORT": str(port)}


def is_launcher(name: str) -> bool:
    return name in _MPI_LAUNCHERS or name == schedulers.find_launcher().program


def _is_python_launcher(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        interpreter, *words = process.cmdline()[:_FIRST_WORDS] or [""]
        if os.path.basename(interpreter).startswith("python"):
            return not _PYTHON_LAUNCHERS.isdisjoint(map(os.path.basename, words))
    return False


def is_named_in(argv: Collection[str]) -> bool:
    """Whether a command names a launcher of MPI or the scheduler, even inside an argument."""
    words = [os.path.basename(word) for argument in argv for word in argument.split()]
    return any(map(is_launcher, words))


def send_stop(
    members: Sequence[psutil.Process], spared: Collection[psutil.Process], number: signal.Signals
) -> None:
    """Signal a program's processes, and in place of a launcher the ranks that it has started."""
    scheduler = schedulers.find_launcher()
    names: dict[psutil.Process, str] = {}
    groups: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    for process in members:
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            names[process] = process.name()
            groups[os.getpgid(process.pid)].append(process)
    for leader, group in groups.items():
        wanted = [
            process
            for process in group
            if not (
                process in spared or is_launcher(names[process]) or _is_python_launcher(process)
            )
        ]
        if wanted == group and leader != os.getpgrp():
            signals.send_to_group(leader, number)  # this also reaches those forked just now
            continue
        for process in wanted:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
    for process, name in names.items():
        with contextlib.suppress(psutil.Error, SchedulerError):
            # The scheduler's launcher has a child of the same name, which is left alone.
            if name != scheduler.program or names.get(psutil.Process(process.ppid())) == name:
                continue
            if not scheduler.signal_tasks(process.pid, number):
                process.terminate()  # it has no tasks yet, and so nothing to save


def below(pid: int) -> list[psutil.Process]:
    """The scheduler's launchers below a process. If one is just killed, its tasks run on."""
    found = []
    if (scheduler := schedulers.find_launcher()).is_in_job():
        for process in process_table.descendants(pid):
            with contextlib.suppress(psutil.Error):
                if process.name() == scheduler.program:
                    found.append(process)
    return found


def end(launchers: list[psutil.Process], wait: bool = True) -> None:
    """Send launchers SIGTERM, at which they kill their tasks on every node and then exit."""
    for process in launchers:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    end_at = time.monotonic() + _ENDING_S
    while wait and any(map(is_alive, launchers)) and time.monotonic() < end_at:
        time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
