"""The programs that start MPI ranks. They answer SIGTERM by killing the ranks, so a stop has to go around them."""

import contextlib
import os
import signal
import time
from collections.abc import Collection

import psutil

from hpcrun import schedulers
from hpcrun.ipc import processes
from hpcrun.model.resources import Grant
from hpcrun.schedulers.base import SchedulerError

_MPIRUN = ("mpirun", "mpiexec", "orterun", "prterun", "orted", "prted", "hydra_")  # how their process names begin
_ENDING_S = 3.0
# Several run side by side, so none may bind to the first cores, and hpcrun has already counted the CPUs.
_OPEN_MPI = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def command_for(grant: Grant | None) -> tuple[list[str], dict[str, str] | None]:
    """What goes before a program's command, and its environment if that is not ours."""
    if grant is None or not grant.need.ranks:
        return [], None
    by_mpirun = ["mpirun", "-n", str(grant.need.ranks)], _OPEN_MPI | dict(os.environ)
    return schedulers.find().launch_ranks(grant) or by_mpirun


def is_named_in(argv: Collection[str]) -> bool:
    words = [os.path.basename(word) for argument in argv for word in argument.split()]
    return any(word.startswith(_MPIRUN) or word == schedulers.find().launcher for word in words)


def signal_groups(groups: Collection[int], number: signal.Signals) -> None:
    """Every process in these process groups, and every rank that one of them has launched."""
    scheduler, members = schedulers.find(), _members(groups)
    launchers = [process for process, name in members.items() if name.startswith(_MPIRUN) or name == scheduler.launcher]
    if not launchers:
        for group in groups:
            processes.kill_group(group, number)
        return
    for process, name in members.items():
        with contextlib.suppress(psutil.Error, SchedulerError):
            if name != scheduler.launcher:
                if process not in launchers:
                    process.send_signal(number)
            # One that has no tasks yet has nothing to save. It has a helper of its own name, which is left alone.
            elif members.get(psutil.Process(process.ppid())) != name and not scheduler.signal_tasks(
                process.pid, number
            ):
                process.terminate()


def below(pid: int) -> list[psutil.Process]:
    """The scheduler's launchers. If one is simply killed, its tasks run on and keep their CPUs."""
    found = []
    if (scheduler := schedulers.find()).this_job():
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.name() == scheduler.launcher:
                        found.append(process)
    return found


def end(launchers: list[psutil.Process], wait: bool = True) -> None:
    """On SIGTERM they kill their tasks on every node, and then exit."""
    for process in launchers:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    end_at = time.monotonic() + _ENDING_S * wait
    while any(map(_is_alive, launchers)) and time.monotonic() < end_at:
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _members(groups: Collection[int]) -> dict[psutil.Process, str]:
    """With their names. This process has adopted any whose parents are gone."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) in groups:
                found[process] = process.name()
    return found
