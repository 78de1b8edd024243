"""The nursery: a copy of the script, frozen at one moment, that forks workers as the supervisor asks."""

import contextlib
import gc
import os
import select
import socket
from collections.abc import Callable

from hpcrun.model.channel import Channel
from hpcrun.model.messages import Exited, Kill, Spawn
from hpcrun.worker import processes

Serve = Callable[[Channel, int], None]


class Nursery:
    def __init__(self, control: Channel, serve: Serve) -> None:
        self._control = control
        self._serve = serve
        self._slots: dict[int, int] = {}  # by pid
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
                poll.poll()
                self._obey()
                for pid, code in self._reaper.reap().items():
                    if pid in self._slots:
                        processes.kill_group(pid)
                        self._control.send(Exited(self._slots.pop(pid), code))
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
                case Spawn(slot):
                    with self._control.take_socket() as sock:
                        self._spawn(slot, sock)
                case Kill(slot):
                    for pid in [pid for pid, its in self._slots.items() if its == slot]:
                        processes.kill_tree(pid)

    def _spawn(self, slot: int, sock: socket.socket) -> None:
        def work() -> None:
            os.setpgid(0, 0)
            self._reaper.close()
            self._control.close()
            self._serve(Channel(sock), slot)

        pid = processes.fork(work)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)  # on both sides, since either may run first
        self._slots[pid] = slot
