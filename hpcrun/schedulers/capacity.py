"""How much of this machine is ours."""

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Node
from hpcrun.model.units import plural
from hpcrun.schedulers import gpus
from hpcrun.schedulers.base import SchedulerError
from hpcrun.system import accounting, machine

_OTHER_DESCRIPTORS = 32  # what the supervisor holds open, beside one for each worker
_OTHER_PROCESSES = 8  # hpcrun's processes and threads, beside the workers


def cpus(environment: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """The least of what the scheduler gave us, our CPU affinity and the cgroup's quota."""
    limits = [
        machine.usable_cpus(root),
        schedulers.find_allocation(environment).cpus(),
    ]
    return max(1, min(limit for limit in limits if limit is not None))


def slot_environments(workers: int | None, cpus_each: int, gpus_each: int) -> list[dict[str, str]]:
    """The variables of each worker's slot, which give it GPUs of its own.

    There are as many slots as `workers`, or else as fit.
    """
    devices = gpus.visible() if gpus_each else []
    room = len(devices) // gpus_each if gpus_each else math.inf
    if (workers or 1) > room:
        raise HpcrunError(
            f"{plural(workers or 1, 'worker')} with --gpus-per-eval {gpus_each} cannot share the "
            f"{plural(len(devices), 'GPU')} in sight. Ask the scheduler for more, or set "
            "CUDA_VISIBLE_DEVICES."
        )
    fit_on_cpus = max(1, cpus() // cpus_each)
    count = workers or int(min(room, fit_on_cpus))
    _allow_descriptors(count)
    _check_processes(count)
    return [
        gpus.variables_for(devices[slot * gpus_each : (slot + 1) * gpus_each])
        for slot in range(count)
    ]


def nodes(at_least_cpus: int = 0) -> list[Node]:
    """The job's nodes, this one first.

    The others are taken to have as many GPUs as this one, and as much memory if the job has no
    limit. Outside a job the one node gets `at_least_cpus`, so that `--workers` can ask for more
    than it has.
    """
    devices = gpus.visible()
    launcher = schedulers.find_launcher()
    counts = launcher.cpus_of_nodes()
    found = []
    for number, count in enumerate(counts or [max(cpus(), at_least_cpus)]):
        memory = launcher.memory_of_node(count) or machine.usable_memory()
        name = ""
        if counts and len(counts) > 1:
            with contextlib.suppress(SchedulerError):  # a name serves only messages
                name = launcher.name_of_node(number)
        found.append(Node(count, devices, memory, name))
    return found


def make_room_for(workers: int) -> None:
    """Raises the limit on open files for that many workers, as far as the hard limit goes.

    A hard limit that is too low is no error, since that many workers run only if every evaluation
    asks for the fewest CPUs.
    """
    _allow_descriptors(min(workers, accounting.open_files_limit().hard - _OTHER_DESCRIPTORS))


def _allow_descriptors(workers: int) -> None:
    """Raises this process's own limit as far as that many workers need."""
    needed = workers + _OTHER_DESCRIPTORS
    soft, hard = accounting.open_files_limit()
    if needed > hard:
        raise HpcrunError(
            f"{plural(workers, 'worker')} need {needed:,} open files, and the limit is {hard:,} "
            "(ulimit -Hn). Lower --workers."
        )
    if 2 * needed > soft:  # a new worker takes two descriptors for a moment
        accounting.set_open_files_limit(accounting.Limit(min(2 * needed, hard), hard))


def _check_processes(workers: int) -> None:
    needed = workers + _OTHER_PROCESSES
    limit = accounting.processes_limit().soft
    if 0 <= limit < needed:
        raise HpcrunError(
            f"{plural(workers, 'worker')} need {needed:,} processes, and the limit is {limit:,} "
            "(ulimit -u). Raise it, or lower --workers."
        )
