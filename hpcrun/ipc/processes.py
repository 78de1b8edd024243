"""Forking, signals and clean-up, for the processes under the supervisor."""

import contextlib
import ctypes
import errno
import functools
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection

import psutil

from hpcrun.ipc.signals import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_QUICKEST_FORK_S = 50e-6  # no Python process starts a child faster
LIMITS = {
    errno.EAGAIN: "the limit on processes (ulimit -u, or the job's pids.max)",
    errno.EMFILE: "the limit on open files (ulimit -n)",
    errno.ENFILE: "this machine's limit on open files",
    errno.ENOMEM: "the limit on memory",
}
_forking_ours = False
_signals = 0
_mask: set[int | signal.Signals] = set()


def _only_count(number: int, frame: object) -> None:
    """Not SIG_IGN, which programs that the user starts would inherit."""
    global _signals
    _signals += number in STOP_SIGNALS


def stop_signals_received() -> int:
    """Only a change means anything: a forked process starts with its parent's count."""
    return _signals


def leave_signals_to_supervisor() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _only_count)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def is_our_handler(handler: object) -> bool:
    return handler is _only_count


def spare_users_forks() -> None:
    """Let signals end the children that the user forks: `multiprocessing` relies on SIGTERM."""

    def block() -> None:
        global _mask
        _mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _mask)

    def in_child() -> None:
        for number in STOP_SIGNALS:
            if not _forking_ours and signal.getsignal(number) is _only_count:
                signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)


def fork(child: Callable[[], None]) -> int:
    """Run `child` in a new process, which never returns into the caller's frames or exit handlers."""
    global _forking_ours
    flush_output()
    _forking_ours = True
    try:
        pid = os.fork()
    finally:
        _forking_ours = False
    if pid:
        return pid
    try:
        child()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def describe_limit(error: OSError) -> str:
    limit = LIMITS.get(error.errno or 0, f"a limit ({error})")
    return f"No more processes can be started: {limit} is reached. Raise it, or lower --workers."


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - this runs for every evaluation, and `suppress` is slow
            stream.flush()
        except (OSError, ValueError, AttributeError):
            pass


@functools.cache
def _prctl() -> Callable[..., int]:
    return ctypes.CDLL(None).prctl


def adopt_orphans() -> None:
    """Descendants stay ours when their parents die, even after `setsid`."""
    _prctl()(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl()(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def groups_below(pid: int) -> set[int]:
    groups = set()
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(ProcessLookupError):
                groups.add(os.getpgid(process.pid))
    return groups


def kill_group(leader: int, number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def reap_group(leader: int) -> None:
    """The members that we adopted, once they have been killed."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-leader, 0)


def kill_tree(pid: int, with_root: bool = True, spared: Collection[psutil.Process] = ()) -> None:
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root] * with_root + root.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process not in spared:
                    process.kill()


def kill_children(spared: Collection[int]) -> None:
    for child in psutil.Process().children():
        if child.pid not in spared:
            kill_tree(child.pid)


def signal_descendants(number: int) -> None:
    """SIGSTOP and SIGKILL also reach those that are forked while this goes on."""
    reached: set[psutil.Process] = set()
    while found := set(psutil.Process().children(recursive=True)) - reached:
        reached |= found
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        if number not in (signal.SIGSTOP, signal.SIGKILL):  # after any other, they may fork for ever
            return


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def end_descendants() -> None:
    """Kill and reap until nothing is left. The caller has adopted its orphans."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_tree(os.getpid(), with_root=False)
                os.waitpid(-1, 0)


class Children:
    """Tells whether this process has had children in some span of time."""

    def __init__(self) -> None:
        self._lasting = False  # it had some at the last look
        self._reaped = self._reaped_so_far()

    def any_since(self, began: float) -> bool:
        """Call at the end of each span. `began` is on the monotonic clock."""
        if not self._lasting and time.monotonic() - began < _QUICKEST_FORK_S:
            return False  # looking would take as long as such a span does
        before, self._reaped, self._lasting = self._reaped, self._reaped_so_far(), has_children()
        return self._lasting or self._reaped != before

    @staticmethod
    def _reaped_so_far() -> resource.struct_rusage:
        """All that the reaped children have used.

        No single count will do: a child that a signal ends between `vfork` and `exec` has had no page fault.
        """
        return resource.getrusage(resource.RUSAGE_CHILDREN)


class Reaper:
    """Becomes readable when a child has ended."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._before = signal.signal(signal.SIGCHLD, _only_count)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read

    def reap(self) -> dict[int, int]:
        """The exit code of each child that has ended."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._read, 4096)
        codes = {}
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return codes

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._before or signal.SIG_DFL)
        os.close(self._read)
        os.close(self._write)
