"""CPU time and memory of evaluations, with the processes that they start."""

import contextlib
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Collection

import psutil

from hpcrun.ipc.messages import Used

_BRIEF_S = 0.002


class Meter:
    """In a worker. The kernel's own counts catch what ends between two samples."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._last, self._read_at = self._read(), time.monotonic()

    def lap(self) -> Used | None:
        """Since the last lap; None if that was too little to be worth a message."""
        if (now := time.monotonic()) - self._read_at < _BRIEF_S:
            return None
        self._read_at = now
        (cpu_before, *peaks_before), (cpu_s, *peaks) = self._last, self._read()
        self._last = cpu_s, *peaks
        if cpu_s - cpu_before < 2 * _BRIEF_S:
            return None
        risen = [1024 * int(peak) for peak, before in zip(peaks, peaks_before, strict=True) if peak > before]
        return Used(round(cpu_s - cpu_before, 3), max(risen) if risen else self._process.memory_info().rss)

    @staticmethod
    def _read() -> tuple[float, ...]:
        own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        return own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, own.ru_maxrss, children.ru_maxrss


def sample_memory(workers: Collection[int], limit: int | None) -> dict[int, int]:
    """In their parent: the bytes that each worker holds, with its descendants."""
    children = defaultdict(list)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            children[0 if process.pid in workers else process.ppid()].append(process)
    sizes = {}
    for worker in children[0]:
        tree = [worker]
        for process in tree:  # which grows
            tree += children[process.pid]
        size = _total(tree, lambda process: process.memory_info().rss)
        # Resident sizes count shared pages again and again, the script's among them. That is no ground for a kill.
        if limit and size > limit:
            size = _total(tree[:1], lambda process: process.memory_full_info().uss)
            size += _total(tree[1:], lambda process: process.memory_full_info().pss)
        sizes[worker.pid] = size
    return sizes


def _total(processes: list[psutil.Process], size_of: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += size_of(process)
    return total
