"""Which machine this is, and how much of it the kernel lets us use."""

import contextlib
import functools
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path


@functools.cache
def identity() -> str:
    """A text that is equal for processes among which process ids mean the same.

    A host name is not enough: containers share theirs. If /proc cannot tell, the text equals no
    other process's, so that only a claim's heartbeat shows whether the claim is held.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return f"unknown/{os.urandom(8).hex()}"


def cpu_model() -> str | None:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        models = (line.partition(":")[2].strip() for line in info if line.startswith("model name"))
        return next(models, platform.machine())
    return None


def usable_cpus(root: Path = Path("/")) -> int:
    """The least of our CPU affinity and the cgroup's quotas."""
    return min([len(os.sched_getaffinity(0)), *_quotas(root)])


def usable_memory(root: Path = Path("/")) -> int:
    """The least of the machine's bytes and the cgroup's limits."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _cgroup_numbers(root, "memory", ["memory.limit_in_bytes"], "memory.max")
    return min([whole, *(limit for (limit,) in limits)])


def _quotas(root: Path) -> Iterator[int]:
    """Each CPU quota of our cgroup and its ancestors, rounded up to whole CPUs."""
    for quota, period in _cgroup_numbers(
        root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max"
    ):
        if quota > 0:
            yield math.ceil(quota / period)


def _cgroup_numbers(
    root: Path, controller: str, v1_names: list[str], name: str
) -> Iterator[list[int]]:
    """The numbers in these files of our cgroup and of each ancestor, any of which may set a limit.

    The files are `v1_names` in the first version of cgroups, and `name` in the second.
    """
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            names = v1_names if controllers else [name]
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    mount = root / "sys/fs/cgroup" / controllers / folder
                    words = " ".join((mount / one).read_text() for one in names).split()
                    if words:
                        yield list(map(int, words))
