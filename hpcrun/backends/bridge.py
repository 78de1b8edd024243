"""The bridge: the engine's client, in a process of its own.

That keeps its threads, signal handlers and crashes out of the supervisor. It keeps an agent on each
of the cluster's workers, and carries messages both ways.
"""

import contextlib
import dataclasses
import importlib
import itertools
import json
import math
import os
import socket
import sys
import threading
import time
from collections import Counter, defaultdict

from hpcrun.backends.agent import NodeFacts
from hpcrun.backends.agent_link import AgentLink, WorkerLost
from hpcrun.backends.base import Engine, EngineRequest
from hpcrun.ipc import messages as m
from hpcrun.ipc import wire
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.joining import LEADERS_KEY, LEADERS_TOPIC, JobOrder, NodeSlots
from hpcrun.model import codec
from hpcrun.model.endings import State
from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import error_text
from hpcrun.model.units import format_duration
from hpcrun.system import handlers

_LOOK_S = 1.0  # between looks at the engine's list of workers
_GATHER_S = 20.0  # how long the first workers wait for the others that we expect
_REST_S = 2.0  # a worker that was lost is tried again after this long
_GONE_S = 20.0  # the engine may fail to list its workers for this long
_BRIEF_S = 10.0  # an agent that ends sooner than this has had a brief life
_MOST_BRIEF = 5  # after so many brief lives in a row, the engine's worker is left out


def main() -> None:
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    request = EngineRequest(**json.loads(sys.argv[2]))
    handlers.leave_signals_to_supervisor()
    # Ray is given another home, and evaluations must get the real one back.
    environment = request.environment | {"HOME": os.path.expanduser("~")}
    for_agents = dataclasses.replace(request, environment=environment)
    with contextlib.ExitStack() as cleanup:
        try:
            module = importlib.import_module(f"hpcrun.backends.{request.engine}_engine")
            engine: Engine = module.connect(request, cleanup)
        except Exception as error:
            why = f"{request.engine} could not be reached or started: {error}"
            channel.send(m.Exiting(State.FAILED, None, why))
            channel.flush()
            raise
        handlers.leave_signals_to_supervisor()  # again, since Ray sets handlers of its own
        Bridge(channel, engine, for_agents).run()
    os._exit(0)  # without waiting for the engine's threads


class Bridge:
    """Has a thread for each of the cluster's workers, which starts an agent there and listens."""

    def __init__(self, channel: Channel, engine: Engine, request: EngineRequest) -> None:
        self._channel = channel
        self._engine = engine
        self._request = request
        self._lock = threading.RLock()
        self._numbers = itertools.count()  # gives slots their numbers
        # These four are keyed by the names of the engine's workers.
        self._listed: dict[str, int] = {}  # the seats of each, at the last look
        self._occupied: dict[str, int] = {}  # the seats that we use or ask for, if it has a thread
        self._left_out: set[str] = set()  # those that are never tried again
        self._brief_lives: Counter[str] = Counter()  # of its agents, in a row
        self._links: dict[int, AgentLink] = {}  # by slot
        self._pools: dict[int, bytes] = {}  # each open pool's `OpenPool`, for later agents
        self._devices: set[tuple[str, str]] = set()  # the GPUs in use, each with its `_owner`
        self._mail = engine.mail
        self._seats: dict[str, NodeSlots] = {}  # by worker
        self._lent: set[str] = set()  # the workers of other jobs
        # Whether the supervisor is told of the slots yet. At first the bridge waits for all the
        # workers that it expects, except with `--join`.
        self._announced = self._mail is not None
        self._trouble = "none with room for an evaluation has joined it"  # why there is no worker
        self._closing = threading.Event()

    def run(self) -> None:
        """Carry messages until the supervisor closes the channel, and then stop the agents."""
        self._tell(m.Notice(self._engine.description))
        if self._mail:
            self._mail.listen(LEADERS_TOPIC, lambda line: self._pass_on([line]))
            self._announce()
        threading.Thread(target=self._follow_workers, daemon=True).start()
        while (first := self._channel.receive()) is not None:
            self._route([first, *self._channel.arrived()])
        self._closing.set()
        closers = [
            threading.Thread(target=link.close, daemon=True)
            for link in set(self._links.copy().values())
        ]
        for closer in closers:
            closer.start()
        end = time.monotonic() + 3
        for closer in closers:
            closer.join(max(0.0, end - time.monotonic()))

    def _route(self, messages: list[wire.Item]) -> None:
        """Send each of the supervisor's messages to one agent, to all agents, or to a job."""
        mail: defaultdict[AgentLink, list[bytes]] = defaultdict(list)
        orders = {order.key: order for order in messages if isinstance(order, JobOrder)}
        with self._lock:
            for message in messages:
                if isinstance(message, JobOrder):
                    continue
                line = codec.encode(message)
                if isinstance(message, m.Relayed):
                    links = {self._links[message.slot]} if message.slot in self._links else set()
                else:
                    links = set(self._links.values())
                    if isinstance(message, m.OpenPool):
                        self._pools[message.pool] = line
                    elif isinstance(message, m.ClosePool):
                        del self._pools[message.pool]
                for link in links:
                    mail[link].append(line)
            for link, lines in mail.items():
                link.send(lines)
        # Orders are posted without the lock, since the engine's own thread takes it to pass a job's
        # report on.
        for key, order in orders.items():
            assert self._mail
            self._mail.post(key, codec.encode(order))

    def _follow_workers(self) -> None:
        """Watch the engine's list of workers, occupy new ones, and announce the first slots.

        This ends the attempt if the cluster is gone, or has had no usable worker for too long.
        """
        name = self._request.engine
        first_ready = math.inf
        listed_at = had_workers_at = time.monotonic()
        while not self._closing.wait(_LOOK_S if self._announced and self._links else _LOOK_S / 10):
            now = time.monotonic()
            try:
                self._listed = self._engine.workers()
                listed_at = time.monotonic()
            except Exception as error:
                if isinstance(error, ChildProcessError) or time.monotonic() > listed_at + _GONE_S:
                    self._tell(
                        m.Exiting(State.CRASHED, None, f"The {name} cluster is gone: {error}")
                    )
                    return
            self._occupy_new_workers()
            if self._links:
                had_workers_at = now
                first_ready = min(first_ready, now)
            elif now > had_workers_at + self._request.patience_s:
                waited = format_duration(self._request.patience_s)
                why = (
                    f"The {name} cluster has given no usable worker for {waited}: {self._trouble}. "
                    "See its log in the run's logs folder. To wait longer, set "
                    "HPCRUN_WORKER_WAIT_SECONDS."
                )
                self._tell(m.Exiting(State.FAILED, None, why))
                return
            if self._links and not self._announced:
                agents = set(self._links.copy().values())
                are_ready = len(agents) == len(self._occupied) and self._engine.is_complete()
                self._announced = are_ready or now > first_ready + _GATHER_S
                self._announce()

    def _occupy_new_workers(self) -> None:
        """Start a thread for each new worker of the engine, sharing `--workers` evenly among them.

        With `--join` no limit applies here, since each job has a `--workers` of its own.
        """
        most = self._request.workers if self._mail is None else None
        with self._lock:
            known = self._occupied.keys() | self._left_out
            new = {one: seats for one, seats in self._listed.items() if one not in known}
            for position, worker in enumerate(sorted(new, key=new.__getitem__)):
                room = (most or sys.maxsize) - sum(self._occupied.values())
                if seats := min(new[worker], math.ceil(room / (len(new) - position))):
                    self._occupied[worker] = seats
                    threading.Thread(target=self._occupy, args=(worker, seats), daemon=True).start()

    def _occupy(self, worker: str, seats: int) -> None:
        """The thread for one worker of the engine: keep an agent there until either is lost."""
        began = time.monotonic()
        try:
            self._trouble = f"its worker {worker} has no room, or does not answer"
            with self._engine.occupy(worker, seats) as actor:
                link = AgentLink(actor, lambda: worker in self._listed, self._request)
                self._serve(worker, link, actor.seats)
        except HpcrunError as error:  # this worker will never do
            self._left_out.add(worker)
            self._trouble = str(error).rstrip(".")
            if self._announced:
                self._tell(m.Notice(f"Warning: {error}"))
            else:
                self._tell(m.Exiting(State.FAILED, None, str(error)))
        except Exception as error:
            if not self._closing.is_set():
                self._on_loss(worker, error, time.monotonic() - began)
        finally:
            with self._lock:
                del self._occupied[worker]

    def _on_loss(self, worker: str, error: Exception, lived_s: float) -> None:
        """Tell the user that a worker was lost, and leave it out if its agents keep failing."""
        why = error_text(error)[:200]
        if worker in self._lent and worker not in self._listed:
            return  # the supervisor tells of a job that has left
        if isinstance(error, WorkerLost):
            self._trouble = f"the last was lost ({why})"
            self._tell(m.Notice(f"Lost a worker ({why})."))
        else:
            self._trouble = f"the last failed ({why})"
            self._tell(m.Notice(f"Could not use a worker ({why})."))
        if lived_s < _BRIEF_S:
            self._brief_lives[worker] += 1
        else:
            self._brief_lives[worker] = 0
        if self._brief_lives[worker] >= _MOST_BRIEF:
            self._left_out.add(worker)
            text = f"Warning: {worker} has failed {_MOST_BRIEF} times in a row, and is left out."
            self._tell(m.Notice(text))
        self._closing.wait(_REST_S)

    def _serve(self, worker: str, link: AgentLink, seats: int) -> None:
        """Start the agent, offer its slots and pass its lines on. Withdraw the slots at its end."""
        node = link.check_node(seats)
        if node.job_key != LEADERS_KEY:
            self._lent.add(worker)
        devices = self._take_devices(node, seats)
        try:
            link.start(devices)
            with self._lock:
                self._occupied[worker] = len(devices)
                link.send(list(self._pools.values()))
                self._links |= dict.fromkeys(devices, link)
                self._seats[worker] = NodeSlots(node.job_key, list(devices), node.room)
                self._announce()
            link.listen(self._pass_on)
        finally:
            # The agent is stopped before its slots are withdrawn, so that no evaluation runs there
            # and elsewhere at once.
            link.close(may_wait=not self._closing.is_set())
            with self._lock:
                self._links = {slot: its for slot, its in self._links.items() if its is not link}
                self._seats.pop(worker, None)
                self._devices -= {
                    (self._owner(node), one) for its in devices.values() for one in its
                }
                self._announce()

    def _take_devices(self, node: NodeFacts, seats: int) -> dict[int, list[str]]:
        """Number new slots and reserve GPUs for each. Several Dask workers may share one node."""
        each = self._request.gpus_per_eval
        with self._lock:
            free = [
                device for device in node.gpus if (self._owner(node), device) not in self._devices
            ]
            if each:
                seats = min(seats, len(free) // each)
            if not seats:
                raise HpcrunError(
                    f"The node {node.name} has too few GPUs for its workers. Lower --workers."
                )
            self._devices.update((self._owner(node), device) for device in free[: seats * each])
            return {
                next(self._numbers): free[seat * each : (seat + 1) * each] for seat in range(seats)
            }

    def _owner(self, node: NodeFacts) -> str:
        """Whose GPUs these are. Two jobs that join on one node may each call their own GPU 0."""
        return f"{node.name} {node.job_id}" if self._mail else node.name

    def _announce(self) -> None:
        """Tell the supervisor which slots there are, unless the first are still being gathered."""
        with self._lock:
            if self._announced:
                by_node = list(self._seats.values()) if self._mail else None
                self._tell(m.Seats(sorted(self._links), by_node))

    def _tell(self, message: m.Message) -> None:
        self._pass_on([codec.encode(message)])

    def _pass_on(self, lines: list[bytes]) -> None:
        with self._lock:
            self._channel.unsent += b"".join(line + b"\n" for line in lines)
            self._channel.flush()
