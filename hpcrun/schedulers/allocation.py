"""How much of this machine is ours."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator, Mapping
from pathlib import Path

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Node
from hpcrun.model.units import plural
from hpcrun.schedulers import gpus, others

_OTHER_DESCRIPTORS = 32  # the supervisor's, beside one for each worker
_OTHER_PROCESSES = 8  # and threads, beside the workers


def cpus(environment: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """The least of what the scheduler gave us, our CPU affinity and the cgroup's quota."""
    limits = [
        len(os.sched_getaffinity(0)),
        *_quotas(root),
        schedulers.find(environment).cpus(),
        others.cpus(environment),
    ]
    return max(1, min(limit for limit in limits if limit is not None))


def _quotas(root: Path) -> Iterator[int]:
    """A limit may be set on any ancestor of our cgroup."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    mount = root / "sys/fs/cgroup" / controllers / folder
                    quota, period = map(int, " ".join((mount / name).read_text() for name in names).split())
                    if quota > 0:
                        yield math.ceil(quota / period)


def slot_environments(workers: int | None, cpus_each: int, gpus_each: int) -> list[dict[str, str]]:
    """A slot for each worker that was asked for, or that fits, with GPUs of its own."""
    devices = gpus.visible() if gpus_each else []
    room = len(devices) // gpus_each if gpus_each else math.inf
    if (workers or 1) > room:
        raise HpcrunError(
            f"{plural(workers or 1, 'worker')} with --gpus-per-eval {gpus_each} cannot share the "
            f"{plural(len(devices), 'GPU')} in sight. Ask Slurm for more with --gres, or set CUDA_VISIBLE_DEVICES."
        )
    count = workers or int(min(room, max(1, cpus() // cpus_each)))
    _allow_descriptors(count)
    _check_processes(count)
    return [gpus.variables_for(devices[slot * gpus_each : (slot + 1) * gpus_each]) for slot in range(count)]


def nodes(at_least_cpus: int = 0) -> list[Node]:
    """This one first. The others are taken to have as many GPUs. Outside a job, `--workers` may ask for more CPUs."""
    devices = gpus.visible()
    return [Node(count, devices) for count in schedulers.find().cpus_of_nodes() or [max(cpus(), at_least_cpus)]]


def make_room_for(workers: int) -> None:
    """As far as the limit allows: so many run at once only if all are of the smallest size."""
    _allow_descriptors(min(workers, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - _OTHER_DESCRIPTORS))


def _allow_descriptors(workers: int) -> None:
    """Raises this process's own limit as far as that many workers need."""
    needed, (soft, hard) = workers + _OTHER_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        raise HpcrunError(
            f"{plural(workers, 'worker')} need {needed:,} open files, and the limit is {hard:,} (ulimit -Hn). "
            "Lower --workers."
        )
    if 2 * needed > soft:  # a new worker has two for a moment
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * needed, hard), hard))


def _check_processes(workers: int) -> None:
    needed, limit = workers + _OTHER_PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if 0 <= limit < needed:
        raise HpcrunError(
            f"{plural(workers, 'worker')} need {needed:,} processes, and the limit is {limit:,} (ulimit -u). "
            "Raise it, or lower --workers."
        )
