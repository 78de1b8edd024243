"""CPU time and memory of evaluations, with the processes that they start."""

import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import psutil

from hpcrun.ipc.messages import Used
from hpcrun.system import accounting, process_table

_BRIEF_S = 0.002  # the least time between two readings


class _Reading(NamedTuple):
    """The kernel's counts for this process, with the children that it has reaped."""

    cpu_s: float
    own_peak_kib: int
    childrens_peak_kib: int

    @classmethod
    def now(cls) -> "_Reading":
        own = accounting.own_usage()
        children = accounting.reaped_childrens_usage()
        cpu_s = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        return cls(cpu_s, own.ru_maxrss, children.ru_maxrss)


class Meter:
    """Measures a worker's CPU time and peak memory, from inside the worker.

    It reads the kernel's counts, which also catch what ends between the nursery's samples.
    """

    def __init__(self) -> None:
        self._last = _Reading.now()
        self._read_at = time.monotonic()

    def lap(self) -> Used | None:
        """What was used since the last lap. None if that was too little to be worth a message."""
        now = time.monotonic()
        if now - self._read_at < _BRIEF_S:
            return None
        self._read_at = now
        before = self._last
        after = self._last = _Reading.now()
        cpu_s = after.cpu_s - before.cpu_s
        if cpu_s < 2 * _BRIEF_S:
            return None
        # A peak is of the process's whole life, and so is this lap's only if it has risen.
        peak_kib = 0
        if after.own_peak_kib > before.own_peak_kib:
            peak_kib = after.own_peak_kib
        if after.childrens_peak_kib > before.childrens_peak_kib:
            peak_kib = max(peak_kib, after.childrens_peak_kib)
        return Used(round(cpu_s, 3), 1024 * peak_kib or self._process.memory_info().rss)

    @functools.cached_property
    def _process(self) -> psutil.Process:
        """Made on first use, since it would add about a tenth to a worker's start-up time."""
        return psutil.Process()


def sample_memory(workers: Collection[int], limit: int | None) -> dict[int, int]:
    """The bytes that each worker holds, with its descendants. Call it in their parent."""
    children = defaultdict(list)  # by their parent's pid; the workers stand under 0
    for process in process_table.descendants(os.getpid()):
        with contextlib.suppress(psutil.Error):
            children[0 if process.pid in workers else process.ppid()].append(process)
    sizes = {}
    for worker in children[0]:
        tree = [worker]
        for process in tree:  # the list grows as descendants are found
            tree += children[process.pid]
        size = _total(tree, lambda process: process.memory_info().rss)
        # Resident sizes count a shared page once for each process, and include the pages shared
        # with the script. That is no ground for a kill, so a size over the limit is measured again:
        # the worker's private pages, and its descendants' proportional shares.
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
