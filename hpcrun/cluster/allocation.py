"""How much of this machine is ours."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def cpus(environment: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """The least of what Slurm gave us, our CPU affinity and the cgroup's quota."""
    limits = [len(os.sched_getaffinity(0)), *_quotas(root)]
    # A batch script owns all of the job's CPUs on its node; a task that srun started, only its own.
    names = ["SLURM_CPUS_PER_TASK"] * ("SLURM_STEP_ID" in environment) + [
        "SLURM_CPUS_ON_NODE",
        "SLURM_CPUS_PER_TASK",
    ]
    limits += [int(environment[name]) for name in names if environment.get(name, "").isdecimal()][:1]
    return max(1, min(limits))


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
