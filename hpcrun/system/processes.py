"""A process's children: forking them, reaping them, and ending the trees below them.

`helpers` starts programs, and `process_table` finds processes.
"""

import contextlib
import errno
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection
from typing import NamedTuple

import psutil

from hpcrun.system import IS_LINUX, accounting, handlers, libc, process_table, signals, waiting
from hpcrun.system.process_state import process_state

ANY_CHILD = -1
# What a failure to start a process means, by its error number.
LIMITS = {
    errno.EAGAIN: "the limit on processes (ulimit -u, or the job's pids.max)",
    errno.EMFILE: "the limit on open files (ulimit -n)",
    errno.ENFILE: "this machine's limit on open files",
    errno.ENOMEM: "the limit on memory",
}
_QUICKEST_FORK_S = 50e-6  # no Python process starts a child faster
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


# Forking


def fork(work: Callable[[], None]) -> int:
    """Run `work` in a new process, which never returns into the caller's code or exit handlers."""
    flush_output()
    process_state.is_forking_ours = True
    try:
        pid = os.fork()
    finally:
        process_state.is_forking_ours = False
    if pid:
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def flush_output() -> None:
    """Flush the standard streams, which the user's code may have closed or replaced."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - this runs for every evaluation, and `suppress` is slow
            stream.flush()
        except (OSError, ValueError, AttributeError):
            pass


def describe_limit(error: OSError) -> str:
    """What to tell the user when `error` has kept a process from starting."""
    limit = LIMITS.get(error.errno or 0, f"a limit ({error})")
    return f"No more processes can be started: {limit} is reached. Raise it, or lower --workers."


def become_subreaper() -> None:
    """From here on a descendant whose parent dies becomes our child, even after `setsid`."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that forked it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    # An emulator or a sandbox may refuse. No result depends on it, but a process may then outlive
    # hpcrun.
    with contextlib.suppress(OSError):
        libc.call("prctl", option, value, 0, 0, 0)


# Reaping


class Reaped(NamedTuple):
    codes: dict[int, int]  # by process id; negative for a signal
    some_still_run: bool  # some of the children that were asked for have not ended


def reap(which: int = ANY_CHILD, *, wait: bool = False) -> Reaped:
    """Collect the children that have ended. With `wait`, first wait until all have.

    `which` is a child's id, or minus the id of a process group. It is no error if no such child is
    left: the user's code may reap all children, or ignore SIGCHLD.
    """
    codes: dict[int, int] = {}
    options = 0 if wait else os.WNOHANG
    while True:
        try:
            pid, status = os.waitpid(which, options)
        except ChildProcessError:
            return Reaped(codes, some_still_run=False)
        if pid == 0:
            return Reaped(codes, some_still_run=True)
        codes[pid] = os.waitstatus_to_exitcode(status)


class Reaper:
    """Lets a loop wait for children beside its sockets: it becomes readable when one has ended."""

    def __init__(self) -> None:
        self._read_end, self._write_end = waiting.wakeup_pipe()
        # Python writes to the pipe only for a signal that has a handler.
        self._earlier_handler = signal.signal(signal.SIGCHLD, handlers.only_count)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read_end

    def reap(self) -> dict[int, int]:
        """The exit code of each child that has ended, by its id."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._read_end, 4096)
        return reap().codes

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._earlier_handler or signal.SIG_DFL)
        os.close(self._read_end)
        os.close(self._write_end)


class Children:
    """Tells whether this process has had children in each of a series of spans of time."""

    def __init__(self) -> None:
        self._had_some = False  # there were children at the end of the last span
        # A child that has come and gone shows in the usage of reaped children. No single count of
        # that will do: a child that a signal ends between `vfork` and `exec` has had no page fault.
        self._reaped_usage = accounting.reaped_childrens_usage()

    def any_since(self, began: float) -> bool:
        """Whether this process has had a child in the span. Call it at the end of each span.

        `began` is the span's start, on the monotonic clock.
        """
        if not self._had_some and time.monotonic() - began < _QUICKEST_FORK_S:
            return False  # looking would take as long as such a span does
        usage_before = self._reaped_usage
        self._reaped_usage = accounting.reaped_childrens_usage()
        self._had_some = waiting.has_children()
        return self._had_some or self._reaped_usage != usage_before


class ChangesInChildren:
    """Like `Children`, for a process with lasting children: it tells whether any came or went."""

    def __init__(self) -> None:
        self._before: object = None

    def begin(self) -> None:
        self._before = self._look()

    def any_since(self, began: float) -> bool:
        """Whether any has come or gone since `begin`."""
        return self._look() != self._before

    @staticmethod
    def _look() -> object:
        children = process_table.child_ids(os.getpid()) if waiting.has_children() else []
        running = {pid for pid in children if not waiting.has_exited(pid)}
        return running, accounting.reaped_childrens_usage()


# Ending


def signal_tree(
    root: int,
    number: int,
    *,
    with_root: bool = True,
    spared: Collection[int] = (),
    spared_trees: Collection[int] = (),
) -> None:
    """Signal `root` and all its descendants, parents first, in whatever group or session they are.

    The processes in `spared` are left out, and those in `spared_trees` with all below them.
    """
    # A process can fork between the search and its signal, so the search is repeated until it finds
    # nothing new. That ends only if the signal keeps processes from forking, and it finds something
    # only if the root lives on to adopt the orphans.
    repeats = not with_root and number in (signal.SIGSTOP, signal.SIGKILL)
    passed = set(spared)
    while True:
        tree = process_table.descendant_ids(root, without_trees=spared_trees)
        if with_root:
            tree.insert(0, root)
        new = [pid for pid in tree if pid not in passed]
        for pid in new:
            signals.send(pid, number)
        passed.update(new)
        if not (new and repeats):
            return


def kill_tree(
    root: int,
    *,
    with_root: bool = True,
    spared: Collection[int] = (),
    spared_trees: Collection[int] = (),
) -> None:
    """`signal_tree` with SIGKILL. On other systems than Linux psutil kills, and spares nothing."""
    if IS_LINUX:
        signal_tree(
            root, signal.SIGKILL, with_root=with_root, spared=spared, spared_trees=spared_trees
        )
        return
    with contextlib.suppress(psutil.Error):
        tree = process_table.descendants(root)
        if with_root:
            tree.insert(0, psutil.Process(root))
        for process in tree:
            with contextlib.suppress(psutil.Error):
                process.kill()


def end_descendants() -> None:
    """Kill and reap until this process has no child left. It must have become a subreaper."""
    while reap().some_still_run:
        kill_tree(os.getpid(), with_root=False)
        waiting.await_any_child()
