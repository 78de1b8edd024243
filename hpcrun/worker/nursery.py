"""The nursery: a copy of the script, frozen at one moment, that forks workers as the supervisor asks."""

import contextlib
import gc
import os
import select
import socket
import time
from collections.abc import Callable

import psutil

from hpcrun.ipc import processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Exited, Holds, Kill, LimitReached, Spawn
from hpcrun.worker import launchers, usage

Serve = Callable[[Channel, Spawn], None]


class Nursery:
    """Forks, kills and reaps the workers of one pool, and samples their memory."""

    def __init__(self, control: Channel, serve: Serve) -> None:
        self._control = control
        self._serve = serve
        self._slots: dict[int, int] = {}  # by pid
        self._memory_limit: int | None = None
        self._sample_due = time.monotonic()
        processes.leave_signals_to_supervisor()  # again: a library may have taken one over
        processes.adopt_orphans()
        self._reaper = processes.Reaper()

    def run(self) -> None:
        gc.freeze()  # or each worker's collector would touch, and so copy, the script's whole heap
        poll = select.poll()
        poll.register(self._control.socket, select.POLLIN)
        poll.register(self._reaper, select.POLLIN)
        try:
            while not self._control.ended:
                poll.poll(self._sample_s * 1000 if self._slots else None)
                self._obey()
                self._sample()
                for pid, code in self._reaper.reap().items():
                    if pid in self._slots:
                        slot = self._slots.pop(pid)
                        self._kill_orphans()  # or its program would run on beside the next try
                        self._control.send(Exited(slot, code))
                self._control.flush()
        finally:
            for pid in self._slots:
                processes.kill_group(pid)
            for pid in self._slots:
                os.waitpid(pid, 0)
            processes.end_descendants()

    def _obey(self) -> None:
        while (message := self._control.receive(0)) is not None:
            match message:
                case Spawn():
                    with self._control.take_socket() as sock:
                        self._spawn(message, sock)
                case Kill(slot):
                    for pid in [pid for pid, its in self._slots.items() if its == slot]:
                        processes.kill_tree(pid, spared=(spared := launchers.below(pid)))
                        launchers.end(spared, wait=False)  # which `_kill_orphans` does, for all of them at once

    def _kill_orphans(self) -> None:
        if any(child.pid not in self._slots for child in psutil.Process().children()):
            living = {launcher for pid in self._slots for launcher in launchers.below(pid)}
            launchers.end([launcher for launcher in launchers.below(os.getpid()) if launcher not in living])
            processes.kill_children(spared=self._slots)

    @property
    def _sample_s(self) -> float:
        return 0.1 if self._memory_limit else 0.5

    def _sample(self) -> None:
        if self._slots and (began := time.monotonic()) > self._sample_due + self._sample_s:
            for pid, size in usage.sample_memory(self._slots, self._memory_limit).items():
                self._control.send(Holds(self._slots[pid], size))
            # A node may have thousands of processes. Without a limit, a sample only adds to the kernel's own peaks.
            self._sample_due = began + (20 if self._memory_limit else 200) * (time.monotonic() - began)

    def _spawn(self, order: Spawn, sock: socket.socket) -> None:
        def work() -> None:
            os.setpgid(0, 0)
            self._reaper.close()
            self._control.close()
            os.environ.update(order.environment)
            self._serve(Channel(sock), order)

        try:
            pid = processes.fork(work)
        except OSError as error:
            self._control.send(LimitReached(processes.describe_limit(error)))
            return
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)  # on both sides, since either may run first
        self._slots[pid], self._memory_limit = order.slot, order.memory_limit
