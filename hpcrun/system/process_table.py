"""Finding processes, also where /proc is mounted with `hidepid`.

There a user cannot read the entries of other users' processes, and psutil's own searches give up at
the first of them. Some of the user's own processes are hidden too: those that are setuid or guard
their memory, as `ssh-agent` does.
"""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from hpcrun.system import IS_LINUX

_PARENT_FIELD = 1  # its place in /proc/PID/stat, counted from the one after the name
_STARTED_FIELD = 19


class _Table(NamedTuple):
    """The processes that can be read."""

    children: defaultdict[int, list[int]]  # by their parent's id
    started: dict[int, int]  # by pid, when it started, in clock ticks since boot


def child_ids(pid: int) -> list[int]:
    return _children_in(_read_table(), pid)


def has_thread(native_id: int) -> bool:
    """Whether this process has that thread."""
    return os.path.exists(f"/proc/self/task/{native_id}")


def descendant_ids(pid: int, without_trees: Collection[int] = ()) -> list[int]:
    """The ids of all processes below `pid`, parents before their children.

    The processes in `without_trees` are left out, with all below them. A process that is hidden is
    found unless its parent is hidden too.
    """
    table = _read_table()
    found = [pid]
    seen = {pid, *without_trees}
    for parent in found:  # the list grows as it is gone through
        new = [child for child in _children_in(table, parent) if child not in seen]
        found += new
        seen.update(new)
    return found[1:]


def descendants(pid: int) -> list[psutil.Process]:
    """All processes below `pid`, parents before their children.

    Asking about one that is hidden raises `psutil.Error`.
    """
    if not IS_LINUX:
        return psutil.Process(pid).children(recursive=True)
    return list(_opened(descendant_ids(pid)))


def ancestors() -> Iterator[psutil.Process]:
    """This process's ancestors, from its parent up to the first that is hidden."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process().parent()
        while process:
            yield process
            process = process.parent()


def session_identity() -> str | None:
    """Tells this process's session from the others since boot, which its id alone does not.

    None if it is hidden.
    """
    leader = os.getsid(0)
    started = _read_table().started.get(leader)
    return None if started is None else f"{leader}@{started}"


def is_another_users(pid: int) -> bool:
    """Whether the process is another user's.

    With `hidepid=2` such a one looks in /proc as if it had ended.
    """
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _opened(pids: Iterable[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)


def _read_table() -> _Table:
    table = _Table(defaultdict(list), {})
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with (
            contextlib.suppress(OSError, IndexError),
            open(f"/proc/{name}/stat", "rb", buffering=0) as file,
        ):
            fields = file.read().rpartition(b")")[2].split()
            table.started[int(name)] = int(fields[_STARTED_FIELD])
            table.children[int(fields[_PARENT_FIELD])].append(int(name))
    return table


def _children_in(table: _Table, parent: int) -> list[int]:
    # A child that seems older than its parent had another parent, whose id was used again while the
    # table was read.
    earliest = table.started.get(parent, 0)
    children = [child for child in table.children[parent] if table.started[child] >= earliest]
    if _has_hidepid():
        children += [child for child in _listed_children(parent) if child not in table.started]
    return children


def _listed_children(parent: int) -> list[int]:
    """The children that the kernel lists for each of the parent's threads.

    These lists name hidden children too. They can miss a child, and not every kernel has them.
    """
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{parent}/task"):
            with contextlib.suppress(OSError):
                children += map(
                    int, Path(f"/proc/{parent}/task/{thread}/children").read_bytes().split()
                )
    return children


@functools.cache
def _has_hidepid() -> bool:
    return b"hidepid=" in Path("/proc/self/mounts").read_bytes()
