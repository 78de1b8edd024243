"""The agent: all the slots of one worker of a Dask or Ray cluster.

It is a thread of the engine's own worker, and only passes messages on. Evaluations run in processes below it, as on the
local backend, so they can be timed out, measured and killed, and their crashes are not the engine's.

The bridge calls the functions here through the engine. Any call may be made twice, since the bridge repeats one that
fails. So lines are numbered in both directions.
"""

import os
import socket
import threading
import time
from pathlib import Path
from typing import NamedTuple

from hpcrun import schedulers
from hpcrun.backends.base import EngineRequest
from hpcrun.backends.local import LocalBackend
from hpcrun.ipc import batches, wire
from hpcrun.ipc import messages as m
from hpcrun.ipc.loop import Loop
from hpcrun.model import codec
from hpcrun.schedulers import gpus
from hpcrun.worker.spawned import Shipment, Spawner

# An engine that we joined outlives us, so an agent that hears nothing for this long ends. With the 30 s after which a
# silent supervisor's bridge is frozen, it must stay under the 60 s after which its run can be taken over.
LEASE_S = 25.0
LOOK_S = 1.0  # between looks at the lease
_WAIT_S = 5.0  # the longest that `receive` waits, and so how often an idle agent is called

_agents: dict[str, "Agent"] = {}


class NodeFacts(NamedTuple):
    name: str
    sees_run: bool
    gpus: list[str]


class Mail(NamedTuple):
    lines: list[bytes]
    ended: str | None  # why no more will come


def describe_node(proof: str) -> NodeFacts:
    end = time.monotonic() + 5
    while not (seen := Path(proof).exists()) and time.monotonic() < end:  # a network file system can take a moment
        time.sleep(0.25)
    return NodeFacts(schedulers.find().this_node()[0] or socket.gethostname(), seen, gpus.visible())


def start(key: str, request: EngineRequest, devices: dict[int, list[str]]) -> None:
    """`devices` has the GPUs of each slot."""
    if key not in _agents:
        _agents[key] = Agent(key, request, devices)


def send(key: str, first: int, lines: list[bytes]) -> None:
    if agent := _agents.get(key):
        agent.take(first, lines)


def receive(key: str, first: int) -> Mail:
    """The lines from number `first` on, as soon as there is one."""
    return agent.give(first) if (agent := _agents.get(key)) else Mail([], "its agent has ended")


def stop(key: str) -> None:
    if agent := _agents.get(key):
        agent.stop()


class Agent:
    """Stands to its node's workers as the supervisor's driver does to local ones."""

    def __init__(self, key: str, request: EngineRequest, devices: dict[int, list[str]]) -> None:
        self._key, self._environment = key, os.environ | request.environment
        self._loop, self._spawner = Loop(), Spawner()
        environments = {slot: gpus.variables_for(its) for slot, its in devices.items()}
        self._backend = LocalBackend(
            self._loop, self._on_worker, environments, request.memory_limit, self._on_limit, self._on_lost
        )
        self._pools: dict[int, m.OpenPool] = {}  # that are open
        self._nurseries: set[int] = set()  # of those, the ones that have had a worker here
        self._workers: dict[int, tuple[int, batches.Owed]] = {}  # by slot, each with its pool
        self._batched: set[int] = set()  # the slots whose batches may have to be taken back
        self._said: list[bytes] = []  # since the loop last waited
        # The rest is shared with the threads on which the engine calls us.
        self._changed = threading.Condition()
        self._outbox: list[bytes] = []
        self._given = self._taken = 0  # the numbers of the outbox's first line, and of the next line to come
        self._heard_at = time.monotonic()
        self._ended: str | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take(self, first: int, lines: list[bytes]) -> None:
        with self._changed:
            if (new := lines[self._taken - first :]) and not self._ended:
                self._taken += len(new)
                self._loop.post(lambda: self._obey(wire.decode_lines(b"\n".join(new))))

    def give(self, first: int) -> Mail:
        with self._changed:
            del self._outbox[: max(0, first - self._given)]
            self._given, self._heard_at = max(first, self._given), time.monotonic()
            self._changed.wait_for(lambda: self._outbox or self._key not in _agents, _WAIT_S)
            return Mail(list(self._outbox), None if self._key in _agents else self._ended)

    def stop(self) -> None:
        self._end("it was stopped")
        self._thread.join(_WAIT_S)

    def _end(self, why: str) -> None:
        with self._changed:
            if not self._ended:
                self._ended = why
                self._loop.post(lambda: None)

    def _run(self) -> None:
        try:
            while not self._ended:
                self._loop.wait(batches.LONGEST_S / 2 if self._batched else LOOK_S)
                self._take_back_batches()
                self._loop.flush()
                if self._said:
                    with self._changed:
                        self._outbox += self._said
                        self._changed.notify_all()
                    self._said = []
                if time.monotonic() > self._heard_at + LEASE_S:
                    self._end(f"its agent heard nothing for {LEASE_S:.0f} s")
        finally:
            self._end("its agent failed; see the engine's log")
            self._close()

    def _close(self) -> None:
        """The bridge hears of the end only when no worker is left, since their evaluations then run elsewhere."""
        try:
            self._spawner.close()
            for pool in self._nurseries:
                self._backend.close_pool(pool)
            self._loop.close()
        finally:
            with self._changed:
                del _agents[self._key]
                self._changed.notify_all()

    def _obey(self, orders: list[wire.Item]) -> None:
        for order in orders:
            match order:
                case m.OpenPool():
                    self._pools[order.pool] = order
                case m.ClosePool(pool):
                    self._close_pool(pool)
                case m.Relayed(slot, pool, line):
                    self._pass_on(slot, pool, wire.decode(line.encode()))

    def _close_pool(self, pool: int) -> None:
        del self._pools[pool]
        if pool in self._nurseries:
            self._nurseries.remove(pool)
            self._backend.close_pool(pool)
            self._workers = {slot: worker for slot, worker in self._workers.items() if worker[0] != pool}

    def _pass_on(self, slot: int, pool: int, item: wire.Item) -> None:
        if isinstance(item, m.Spawn):
            if pool not in self._nurseries:
                shipment = Shipment(*self._pools[pool].shipment)
                changed = self._environment | shipment.variables
                environment = {name: value for name, value in changed.items() if value is not None}
                self._backend.open_pool(self._pools[pool], lambda: self._spawner.open_nursery(shipment, environment))
                self._nurseries.add(pool)
            self._backend.spawn(pool, slot)
            self._workers[slot] = pool, batches.Owed()
        elif isinstance(item, m.Kill):
            self._backend.kill(slot)
        elif slot in self._workers:
            self._backend.send(slot, self._workers[slot][1].on_order(item))
            if isinstance(item, m.Batch):
                self._batched.add(slot)

    def _on_worker(self, slot: int, items: list[wire.Item]) -> None:
        pool, owed = self._workers[slot]
        for item in items:
            owed.on_message(item)
            if isinstance(item, m.Exited):
                del self._workers[slot]
                item = item._replace(lost=item.code < 0)
            self._say(slot, pool, item)

    def _take_back_batches(self) -> None:
        self._batched = {
            slot for slot in self._batched if slot in self._workers and self._workers[slot][1].has_unstarted
        }
        for slot in self._batched:
            if (owed := self._workers[slot][1]).is_overdue():
                self._backend.read_all(slot)
                if owed.has_unstarted:
                    self._on_worker(slot, [m.Overdue()])

    def _on_limit(self, text: str) -> None:
        self._said.append(codec.encode(m.LimitReached(text)))

    def _on_lost(self, _: str) -> None:
        self._end("the process that forks its workers was killed")

    def _say(self, slot: int, pool: int, item: wire.Item) -> None:
        self._said.append(codec.encode(m.Relayed(slot, pool, codec.encode(item).decode())))
