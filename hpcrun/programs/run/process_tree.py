"""All the processes of one program, also those whose parent has died."""

import contextlib
import os
import signal
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from hpcrun.system import process_table, processes, signals, waiting
from hpcrun.system.process_state import process_state
from hpcrun.worker import launchers


class Member(NamedTuple):
    process: psutil.Process
    is_detached: bool  # it has a session of its own and has lost its parent, as a daemon has


class ProcessTree:
    """Finds a program's processes among the worker's descendants.

    Make it just before the program starts.

    The program leads a session of its own, and the worker adopts orphans. So its processes are
    those of that session, the orphans in sessions that have appeared since it started, and all that
    descend from either.
    """

    def __init__(self) -> None:
        self._leader = 0  # the id of the program's first process, and so of its session
        self._last_found: list[Member] = []
        self._earlier_sessions = {os.getsid(0)}
        for process in _descendants():
            with contextlib.suppress(ProcessLookupError):
                self._earlier_sessions.add(os.getsid(process.pid))

    def set_leader(self, pid: int) -> None:
        self._leader = pid
        process_state.programs[pid] = self

    def living(self, with_detached: bool = True) -> list[psutil.Process]:
        """The program's processes that are alive, with parents before their children."""
        seen_dead: set[Member] = set()
        while True:
            members = self._members()
            dead = {member for member in members if not launchers.is_alive(member.process)}
            alive = [member for member in members if member not in dead]
            # A process that ended during the search may have started one that the search has
            # missed. So a search that finds none alive is repeated until it finds no new dead.
            if alive or dead <= seen_dead:
                self._last_found = alive
                return _chosen(alive, with_detached)
            seen_dead |= dead

    def is_running(self, with_detached: bool) -> bool:
        """Whether any of the program's processes is alive.

        A search reads all of /proc, so none is made until those found last have all ended.
        """
        if any(map(launchers.is_alive, _chosen(self._last_found, with_detached))):
            return True
        return bool(self.living(with_detached))

    def kill(self, with_detached: bool) -> set[int]:
        """Kill the program's processes.

        Returns their process groups, which the caller is to reap after the first process.
        """
        doomed = self.living(with_detached)
        if doomed:
            launchers.end(
                [process for process in launchers.below(os.getpid()) if process in doomed]
            )
        groups = {self._leader}
        for process in doomed:
            with contextlib.suppress(ProcessLookupError):
                groups.add(os.getpgid(process.pid))
        for group in groups:
            signals.send_to_group(group, signal.SIGKILL)
        return groups

    def _members(self) -> list[Member]:
        found: dict[int, Member] = {}
        for process in _descendants():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                session = os.getsid(process.pid)
                parent = process.ppid()
                if session == self._leader:
                    found[process.pid] = Member(process, is_detached=False)
                elif parent in found:
                    found[process.pid] = Member(process, found[parent].is_detached)
                elif parent == os.getpid() and self._is_new(session):
                    found[process.pid] = Member(process, is_detached=True)
        return list(found.values())

    def _is_new(self, session: int) -> bool:
        """Whether a session has appeared since this program started, and is no other program's."""
        return session not in self._earlier_sessions and session not in process_state.programs


class LeadersTree:
    """Has the methods of `ProcessTree`, on systems where orphans cannot be adopted.

    It knows only the program's first process and what is below that, so what a program leaves
    behind runs on.
    """

    def set_leader(self, pid: int) -> None:
        self._leader = pid

    def living(self, with_detached: bool = True) -> list[psutil.Process]:
        return []

    def is_running(self, with_detached: bool) -> bool:
        return False

    def kill(self, with_detached: bool) -> set[int]:
        """Kill the first process and all below it, but only `with_detached`.

        Otherwise that process has been reaped already, and its id may be another's.
        """
        if with_detached:
            processes.kill_tree(self._leader)
        return set()


def _descendants() -> list[psutil.Process]:
    """This process's descendants. Most programs leave none, which one system call shows."""
    return process_table.descendants(os.getpid()) if waiting.has_children() else []


def _chosen(members: Iterable[Member], with_detached: bool) -> list[psutil.Process]:
    return [member.process for member in members if with_detached or not member.is_detached]
