"""The nursery: a copy of the script, frozen at one moment, that forks workers on request."""

import contextlib
import gc
import os
import select
import signal
import socket
import time
from collections.abc import Callable

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Exited, Kill, LimitReached, MemorySample, Spawn
from hpcrun.system import handlers, process_table, processes, signals
from hpcrun.system.time_budget import TimeBudget
from hpcrun.worker import launchers, usage
from hpcrun.worker.forkserver.spares import LINGER_S, Spare, await_order

# What a worker runs until its channel ends. It returns True if nothing is left open or running.
Serve = Callable[[Channel, Spawn], bool]

# The shares of the time for sampling memory, which is slow on a node with thousands of processes.
# Without a limit to enforce, a sample only adds to the kernel's own peaks.
_SAMPLING_SHARE = 0.005
_SAMPLING_SHARE_WITH_LIMIT = 0.05


class Nursery:
    """Forks, kills and reaps the workers of one pool, and samples their memory."""

    def __init__(self, control: Channel, serve: Serve) -> None:
        self._control = control
        self._serve = serve
        self._slots: dict[int, int] = {}  # by pid
        self._spares: dict[int, Spare] = {}  # by pid
        self._memory_limit: int | None = None
        self._is_spare = False
        self._sampling = TimeBudget(_SAMPLING_SHARE)
        handlers.leave_signals_to_supervisor()  # again, since a library may have set a handler
        processes.become_subreaper()
        self._reaper = processes.Reaper()

    def fork_spares(self, count: int) -> None:
        """Fork workers ahead, in a nursery that is itself a spare."""
        self._is_spare = True

        def wait(channel: Channel) -> None:
            if found := await_order(channel):
                order, sock = found
                assert isinstance(order, Spawn)
                self._work(order, sock)

        with contextlib.suppress(OSError):  # at a limit, they are forked when they are needed
            for _ in range(count):
                spare = Spare()
                self._spares[spare.start(self._fork, wait)] = spare

    def run_when_ordered(self) -> None:
        """In a spare nursery, wait for the socket that is to control it, and then `run`."""
        if found := await_order(self._control):
            self._control = Channel(found[1])
        self.run()

    def run(self) -> None:
        """Obey orders and report workers' exits until the channel ends. Then kill all below."""
        gc.freeze()  # or each worker's collector would touch, and so copy, the script's whole heap
        poll = select.poll()
        if not self._control.ended:
            poll.register(self._control.socket, select.POLLIN)
        poll.register(self._reaper, select.POLLIN)
        try:
            while not self._control.ended:
                poll.poll(self._sample_s * 1000 if self._slots else None)
                self._obey()
                self._sample()
                for pid, code in self._reaper.reap().items():
                    self._spares.pop(pid, None)
                    if pid in self._slots:
                        slot = self._slots.pop(pid)
                        self._kill_orphans()  # or its program would run on beside the next try
                        self._control.send(Exited(slot, code))
                self._control.flush()
            if self._is_spare and self._slots:
                time.sleep(LINGER_S)  # the supervisor closes a pool only when its workers are idle
        finally:
            for pid in self._workers:
                signals.send_to_group(pid, signal.SIGKILL)
            for pid in self._workers:
                processes.reap(pid, wait=True)
            processes.end_descendants()

    @property
    def _workers(self) -> set[int]:
        return self._slots.keys() | self._spares.keys()

    def _obey(self) -> None:
        while (message := self._control.receive(0)) is not None:
            match message:
                case Spawn():
                    with self._control.take_socket() as sock:
                        self._spawn(message, sock)
                case Kill(slot):
                    for pid, its_slot in self._slots.items():
                        if its_slot == slot:
                            self._kill(pid)

    def _kill(self, pid: int) -> None:
        """Kill a worker and all below it. The scheduler's launchers get SIGTERM instead.

        If such a launcher were just killed, its tasks would run on.
        """
        spared = launchers.below(pid)
        processes.kill_tree(pid, spared=[launcher.pid for launcher in spared])
        launchers.end(spared, wait=False)  # `_kill_orphans` waits, for all of them at once

    def _kill_orphans(self) -> None:
        """End the processes that dead workers have left behind, which this process has adopted."""
        if any(child not in self._workers for child in process_table.child_ids(os.getpid())):
            living = {launcher for pid in self._slots for launcher in launchers.below(pid)}
            launchers.end(
                [launcher for launcher in launchers.below(os.getpid()) if launcher not in living]
            )
            processes.kill_tree(os.getpid(), with_root=False, spared_trees=self._workers)

    @property
    def _sample_s(self) -> float:
        return 0.1 if self._memory_limit else 0.5

    def _sample(self) -> None:
        began = time.monotonic()
        if self._slots and began > self._sampling.due_at + self._sample_s:
            for pid, size in usage.sample_memory(self._slots, self._memory_limit).items():
                self._control.send(MemorySample(self._slots[pid], size))
            if self._memory_limit:
                self._sampling.share = _SAMPLING_SHARE_WITH_LIMIT
            self._sampling.spend(time.monotonic() - began)

    def _spawn(self, order: Spawn, sock: socket.socket) -> None:
        if self._spares:
            pid, spare = self._spares.popitem()
            spare.hand_over(order, sock)
        else:
            try:
                pid = self._fork(lambda: self._work(order, sock))
            except OSError as error:
                self._control.send(LimitReached(processes.describe_limit(error)))
                return
        self._slots[pid] = order.slot
        self._memory_limit = order.memory_limit

    def _fork(self, work: Callable[[], None]) -> int:
        def child() -> None:
            os.setpgid(0, 0)
            self._reaper.close()
            self._control.close()
            for spare in self._spares.values():
                spare.close()
            work()

        pid = processes.fork(child)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)  # on both sides, since either may run first
        return pid

    def _work(self, order: Spawn, sock: socket.socket) -> None:
        os.environ.update(order.environment)
        holds_nothing = self._serve(Channel(sock), order)
        # The next call may need a lock, a port or a GPU that an evaluation has left open.
        if self._is_spare and holds_nothing:
            time.sleep(LINGER_S)
