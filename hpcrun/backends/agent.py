"""The agent: all the slots of one worker of a Dask or Ray cluster.

It is a thread of the engine's own worker, and only passes messages on. Evaluations run in processes
below it, as on the local backend, so they can be timed out, measured and killed, and their crashes
are not the engine's.

The bridge calls the functions here through the engine. Any call may be made twice, since the bridge
repeats one that fails. So lines are numbered in both directions.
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
from hpcrun.ipc.joining import KEY_VARIABLE, LEADERS_KEY
from hpcrun.ipc.loop import Loop
from hpcrun.model import codec
from hpcrun.model.resources import Node
from hpcrun.model.units import format_duration
from hpcrun.schedulers import capacity, gpus
from hpcrun.system.process_state import process_state
from hpcrun.worker.forkserver.spawned import Spawner

_STOPPING_S = 5.0  # `stop` waits this long for the agent's workers to end


class Lease(NamedTuple):
    """How long an agent may go without a call from the bridge before it ends its workers.

    This is needed because a cluster that hpcrun has joined outlives hpcrun.
    """

    seconds: float
    look_s: float  # between the agent's looks at the clock
    renew_s: float  # the longest that `receive` waits, and so how often an idle agent is called

    @classmethod
    def of(cls, request: EngineRequest) -> "Lease":
        """The agent's lease, which is a little shorter than the attempt's own.

        When the supervisor falls silent, its bridge goes on calling until the attempt's lease ends.
        After as long again the run can be taken over, and the agent's workers must be gone by then.
        """
        seconds = request.attempt_lease_s * 5 / 6
        return cls(seconds, look_s=min(1.0, seconds / 25), renew_s=min(5.0, seconds / 5))


class NodeFacts(NamedTuple):
    name: str
    sees_run: bool
    gpus: list[str]
    # These three matter only with `--join`.
    job_key: str
    job_id: str | None  # the scheduler's
    room: Node


class Lines(NamedTuple):
    lines: list[bytes]
    ended: str | None  # why no more will come


class _Worker(NamedTuple):
    pool: int
    batch: batches.BatchProgress


def describe_node(proof: str, least_cpus: int) -> NodeFacts:
    """Describe the node that this runs on. It sees the run if it sees the file `proof`.

    This waits a few seconds for that file, since a network file system may be slow to show it.
    """
    give_up_at = time.monotonic() + 5
    while not Path(proof).exists() and time.monotonic() < give_up_at:
        time.sleep(0.25)
    name, _ = schedulers.find_launcher().this_node()
    job = schedulers.find_allocation().this_job()
    return NodeFacts(
        name=name or socket.gethostname(),
        sees_run=Path(proof).exists(),
        gpus=gpus.visible(),
        job_key=os.environ.get(KEY_VARIABLE, LEADERS_KEY),
        job_id=job.id if job else None,
        room=capacity.nodes(least_cpus)[0],
    )


def start(key: str, request: EngineRequest, devices: dict[int, list[str]]) -> None:
    """Start an agent under `key`, unless there is one. `devices` has the GPUs of each slot."""
    if key not in process_state.agents:
        process_state.agents[key] = Agent(key, request, devices)


def send(key: str, first: int, lines: list[bytes]) -> None:
    """Give the agent the bridge's lines. `first` is the number of the first of them."""
    if agent := process_state.agents.get(key):
        agent.take(first, lines)


def receive(key: str, first: int) -> Lines:
    """The agent's lines from number `first` on, as soon as there is one."""
    if agent := process_state.agents.get(key):
        return agent.give(first)
    return Lines([], "its agent has ended")


def stop(key: str) -> None:
    if agent := process_state.agents.get(key):
        agent.stop()


class Agent:
    """Stands to its node's workers as the supervisor's driver does to local ones."""

    def __init__(self, key: str, request: EngineRequest, devices: dict[int, list[str]]) -> None:
        self._key = key
        self._environment = os.environ | request.environment
        self._lease = Lease.of(request)
        self._loop = Loop()
        self._spawner = Spawner(len(devices))
        environments = {slot: gpus.variables_for(its) for slot, its in devices.items()}
        self._backend = LocalBackend(
            self._loop,
            self._on_worker,
            environments,
            request.memory_limit,
            self._on_limit,
            self._on_lost,
        )
        self._pools: dict[int, m.OpenPool] = {}  # the open pools, by number
        self._nurseries: set[int] = set()  # the open pools that have had a worker here
        self._workers: dict[int, _Worker] = {}  # by slot
        self._batched: set[int] = set()  # the slots whose batches may have to be taken back
        self._said: list[bytes] = []  # lines for the bridge that are not yet in the outbox
        # The rest is shared with the threads on which the engine calls us.
        self._changed = threading.Condition()
        self._outbox: list[bytes] = []
        self._given = 0  # the number of the outbox's first line
        self._taken = 0  # the number of the next line to come from the bridge
        self._heard_at = time.monotonic()
        self._ended: str | None = None  # why the agent ends
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take(self, first: int, lines: list[bytes]) -> None:
        """Have the agent's thread obey the bridge's lines, apart from those that came before."""
        with self._changed:
            new = lines[self._taken - first :]
            if new and not self._ended:
                self._taken += len(new)
                self._loop.post(lambda: self._obey(wire.decode_lines(b"\n".join(new))))

    def give(self, first: int) -> Lines:
        """Wait for lines for the bridge, and return them. Each call renews the lease.

        The lines before number `first` are dropped, since the bridge has shown that it has them.
        """
        with self._changed:
            del self._outbox[: max(0, first - self._given)]
            self._given = max(first, self._given)
            self._heard_at = time.monotonic()
            self._changed.wait_for(
                lambda: self._outbox or self._key not in process_state.agents, self._lease.renew_s
            )
            return Lines(
                list(self._outbox), None if self._key in process_state.agents else self._ended
            )

    def stop(self) -> None:
        self._end("it was stopped")
        self._thread.join(_STOPPING_S)

    def _end(self, why: str) -> None:
        with self._changed:
            if not self._ended:
                self._ended = why
                self._loop.post(lambda: None)  # wakes the agent's thread

    def _run(self) -> None:
        try:
            while not self._ended:
                self._loop.wait(batches.LONGEST_S / 2 if self._batched else self._lease.look_s)
                self._report_overdue_batches()
                self._loop.flush()
                if self._said:
                    with self._changed:
                        self._outbox += self._said
                        self._changed.notify_all()
                    self._said = []
                if time.monotonic() > self._heard_at + self._lease.seconds:
                    self._end(f"its agent heard nothing for {format_duration(self._lease.seconds)}")
        finally:
            self._end("its agent failed; see the engine's log")
            self._close()

    def _close(self) -> None:
        """End the workers, and then let the bridge hear that the agent has ended.

        The order matters, since their evaluations move to other workers once the bridge has heard.
        """
        try:
            self._spawner.close()
            for pool in self._nurseries:
                self._backend.close_pool(pool)
            self._loop.close()
        finally:
            with self._changed:
                del process_state.agents[self._key]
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
            self._workers = {
                slot: worker for slot, worker in self._workers.items() if worker.pool != pool
            }

    def _pass_on(self, slot: int, pool: int, item: wire.Item) -> None:
        if isinstance(item, m.Spawn):
            if pool not in self._nurseries:
                self._open_nursery(self._pools[pool])
            self._backend.spawn(pool, slot)
            self._workers[slot] = _Worker(pool, batches.BatchProgress())
        elif isinstance(item, m.Kill):
            self._backend.kill(slot)
        elif slot in self._workers:
            self._backend.send(slot, self._workers[slot].batch.on_order(item))
            if isinstance(item, m.Batch):
                self._batched.add(slot)

    def _open_nursery(self, opened: m.OpenPool) -> None:
        shipment = opened.shipment
        assert shipment, "on an engine every pool has one"
        variables = self._environment | shipment.variables
        environment = {name: value for name, value in variables.items() if value is not None}
        self._backend.open_pool(opened, lambda: self._spawner.open_nursery(shipment, environment))
        self._nurseries.add(opened.pool)

    def _on_worker(self, slot: int, items: list[wire.Item]) -> None:
        pool, batch = self._workers[slot]
        for item in items:
            batch.on_message(item)
            if isinstance(item, m.Exited):
                del self._workers[slot]
                # A worker that a signal has killed counts as lost, since its evaluation need not be
                # the cause.
                item = item._replace(lost=item.code < 0)
            self._say(slot, pool, item)

    def _report_overdue_batches(self) -> None:
        """Report each batch whose time has passed while some of its evaluations have not begun.

        The supervisor then takes those evaluations back.
        """
        for slot in list(self._batched):
            worker = self._workers.get(slot)
            if worker is None or not worker.batch.has_unstarted:
                self._batched.remove(slot)
            elif worker.batch.is_overdue():
                self._backend.read_all(slot)
                if worker.batch.has_unstarted:
                    self._on_worker(slot, [m.Overdue()])

    def _on_limit(self, text: str) -> None:
        self._said.append(codec.encode(m.LimitReached(text)))

    def _on_lost(self, _: str) -> None:
        self._end("the process that forks its workers was killed")

    def _say(self, slot: int, pool: int, item: wire.Item) -> None:
        """Queue a message from the worker in that slot, for the supervisor."""
        self._said.append(codec.encode(m.Relayed(slot, pool, codec.encode(item).decode())))
