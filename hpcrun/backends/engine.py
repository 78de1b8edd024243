"""Workers on a Dask or Ray cluster, which the supervisor reaches only through the bridge."""

import contextlib
import json
import socket
import subprocess
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from hpcrun.backends.base import EngineRequest, OnBroken, OnMessages, Wiring
from hpcrun.ipc import messages as m
from hpcrun.ipc import wire
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.joining import JobOrder, JobReport, NodeSlots
from hpcrun.model import codec
from hpcrun.model.endings import State
from hpcrun.store import files
from hpcrun.system import helpers, lifeline
from hpcrun.system.helpers import python_running

_CLOSING_S = 8.0  # how long the guard lets the bridge end by itself, before it kills it


class BridgeProcess:
    """A module of this package, in a process below a guard, and the channel to it."""

    def __init__(self, module: str, request: EngineRequest, log: Path) -> None:
        ours, theirs = socket.socketpair()
        bridge = python_running(
            f"hpcrun.backends.{module}", theirs.fileno(), json.dumps(asdict(request))
        )
        self.lifeline, guards = socket.socketpair()
        with guards, open(log, "ab", opener=files.opener) as output:
            self._guard = helpers.start(
                python_running("hpcrun.system.guard", _CLOSING_S, *bridge),
                stdin=guards.fileno(),
                stdout=output,
                stderr=output,
                hand_over=[theirs],
            )
        self.channel = Channel(ours)

    def close(self) -> None:
        lifeline.cut(self.lifeline)

    def wait(self, timeout_s: float) -> bool:
        """Wait for the bridge to end. Returns whether it has, with all that it had started."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guard.wait(max(0.0, min(timeout_s, _CLOSING_S + 2)))
        return self._guard.returncode is not None


class EngineBackend:
    """The supervisor's end of the bridge. Its slots are the seats that the bridge has announced."""

    round_trip_s = 0.05

    def __init__(
        self,
        wiring: Wiring,
        on_messages: OnMessages,
        broken: OnBroken,
        say: Callable[[str], None],
        on_report: Callable[[JobReport], None],
        request: EngineRequest,
        log: Path,
    ) -> None:
        self.slots: list[int] = []
        self.slots_by_node: list[NodeSlots] | None = None
        self._on_report = on_report
        self._wiring = wiring
        self._on_messages = on_messages
        self._broken = broken
        self._say = say
        self._workers: dict[int, int] = {}  # the pool of the worker in each slot
        self._bridge = BridgeProcess("bridge", request, log)
        self._channel = self._bridge.channel
        wiring.watch(
            self._channel,
            self._on_bridge,
            lambda: broken(f"The {request.engine} client ended. See {log}."),
        )

    def tell_job(self, order: JobOrder) -> None:
        self._wiring.send(self._channel, order)

    def open_pool(self, pool: m.OpenPool, nursery: Callable[[], socket.socket]) -> None:
        self._wiring.send(self._channel, pool)

    def close_pool(self, pool: int) -> None:
        self._workers = {slot: its for slot, its in self._workers.items() if its != pool}
        self._wiring.send(self._channel, m.ClosePool(pool))

    def spawn(self, pool: int, slot: int) -> None:
        self._workers[slot] = pool
        self.send(slot, m.Spawn(slot, {}, None))  # its agent knows the rest

    def send(self, slot: int, item: wire.Item) -> None:
        if slot in self._workers:
            self._wiring.send(
                self._channel, m.Relayed(slot, self._workers[slot], codec.encode(item).decode())
            )

    def read_all(self, slot: int) -> bool:
        return False

    def kill(self, slot: int) -> None:
        self.send(slot, m.Kill(slot))

    def renew_lease(self, until: float) -> None:
        """Renew the bridge's lease, without which the bridge is frozen.

        The agents then hear nothing from it, and end their workers.
        """
        lifeline.renew(self._bridge.lifeline, until)

    def stop_programs(self) -> None:
        for slot, pool in list(self._workers.items()):
            self._channel.interject(m.Relayed(slot, pool, codec.encode(m.StopProgram()).decode()))

    def close(self) -> None:
        self._wiring.drop(self._channel)
        self._bridge.close()

    def wait_closed(self, timeout_s: float) -> None:
        self._bridge.wait(timeout_s)

    def _on_bridge(self, messages: list[wire.Item]) -> None:
        for message in messages:
            self._on_bridge_message(message)

    def _on_bridge_message(self, message: wire.Item) -> None:
        match message:
            case m.Relayed(slot, pool, line) if self._workers.get(slot) == pool:
                item = wire.decode(line.encode())
                if isinstance(item, m.Exited):
                    del self._workers[slot]
                self._on_messages(slot, [item])
            case JobReport():
                self._on_report(message)
            case m.Seats(slots):
                self.slots = slots
                self.slots_by_node = message.by_node
                # The workers of slots that are gone count as lost.
                for slot in self._workers.keys() - slots:
                    del self._workers[slot]
                    self._on_messages(slot, [m.Exited(slot, 0, lost=True)])
            case m.Notice(text):
                self._say(text)
            case m.Exiting():
                self._broken(message.detail, is_failure=message.state == State.FAILED)
            case m.LimitReached(text):
                self._broken(text)
