"""The engine's client, in a process of its own: its threads, signal handlers and crashes stay out of the
supervisor. It keeps a host on each seat that the cluster offers, and carries messages both ways."""

import contextlib
import importlib.metadata
import itertools
import json
import os
import platform
import queue
import socket
import sys
import threading
import time
from collections.abc import Hashable

from hpcrun.backends.base import Engine, EngineRequest, RemoteCall
from hpcrun.ipc import messages as m
from hpcrun.ipc import processes, wire
from hpcrun.ipc.channel import Channel
from hpcrun.model import codec
from hpcrun.model.endings import State
from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers import gpus
from hpcrun.worker import host

_LOOK_S = 1.0
_GATHER_S = 20.0  # how long the first workers wait for the others that we expect
_REST_S = 2.0  # before a seat that failed is tried again


def main() -> None:
    channel, request = Channel(socket.socket(fileno=int(sys.argv[1]))), EngineRequest(**json.loads(sys.argv[2]))
    processes.leave_signals_to_supervisor()
    environment = request.environment | {"HOME": os.path.expanduser("~")}
    with contextlib.ExitStack() as cleanup:
        try:
            engine: Engine = importlib.import_module(f"hpcrun.backends.{request.engine}_engine").connect(
                request, cleanup
            )
        except Exception as error:
            channel.send(m.Exiting(State.FAILED, None, f"{request.engine} could not be reached or started: {error}"))
            channel.flush()
            raise
        processes.leave_signals_to_supervisor()  # again, since Ray takes them over
        Bridge(channel, engine, request, environment).run()
    os._exit(0)  # without waiting for the engine's threads


class Bridge:
    """Has a thread for each seat of the cluster, which opens a host there and carries its messages."""

    def __init__(self, channel: Channel, engine: Engine, request: EngineRequest, environment: dict[str, str]) -> None:
        self._channel, self._engine, self._request, self._environment = channel, engine, request, environment
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._seats: dict[Hashable, threading.Thread] = {}
        self._inboxes: dict[int, queue.SimpleQueue[tuple[int, str]]] = {}  # of the slots that are ready
        self._devices: set[tuple[str, str]] = set()  # in use, by node
        self._announced = False
        self._closing = threading.Event()

    def run(self) -> None:
        self._tell(m.Notice(self._engine.description))
        threading.Thread(target=self._follow_seats, daemon=True).start()
        while (message := self._channel.receive()) is not None:
            if isinstance(message, m.Relayed) and (inbox := self._inboxes.get(message.slot)):
                inbox.put((message.pool, message.line))
        self._closing.set()
        end = time.monotonic() + 3
        for thread in list(self._seats.values()):
            thread.join(max(0.0, end - time.monotonic()))

    def _follow_seats(self) -> None:
        first_ready = None
        while not self._closing.wait(_LOOK_S if self._announced else _LOOK_S / 10):
            self._seats = {seat: thread for seat, thread in self._seats.items() if thread.is_alive()}
            try:
                offered = self._engine.seats()
            except Exception as error:
                self._tell(m.Exiting(State.CRASHED, None, f"The {self._request.engine} cluster is gone: {error}"))
                return
            for seat in offered:
                if seat not in self._seats and len(self._seats) < (self._request.workers or sys.maxsize):
                    self._seats[seat] = threading.Thread(target=self._occupy, args=(seat,), daemon=True)
                    self._seats[seat].start()
            if self._inboxes and not self._announced:
                first_ready = first_ready or time.monotonic()
                complete = len(self._inboxes) == len(self._seats) and self._engine.is_complete()
                self._announced = complete or time.monotonic() > first_ready + _GATHER_S
                self._announce()

    def _occupy(self, seat: Hashable) -> None:
        slot, key = next(self._numbers), os.urandom(8).hex()
        try:
            with contextlib.ExitStack() as cleanup:
                call = cleanup.enter_context(self._engine.take(seat))
                variables = self._open_host(call, key, cleanup)
                inbox = self._inboxes[slot] = queue.SimpleQueue()
                self._announce()
                try:
                    self._carry(call, key, slot, inbox, variables)
                finally:
                    del self._inboxes[slot]
                    self._announce()
        except HpcrunError as error:  # this seat will never do
            self._tell(m.Notice(f"Warning: {error}") if self._announced else m.Exiting(State.FAILED, None, str(error)))
            self._closing.wait()
        except Exception as error:
            if not self._closing.is_set():
                self._tell(m.Notice(f"Lost a worker ({' '.join(str(error).split())[:200] or type(error).__name__})."))
            self._closing.wait(_REST_S)

    def _open_host(self, call: RemoteCall, key: str, cleanup: contextlib.ExitStack) -> dict[str, str]:
        """Returns the variables that give the slot its GPUs."""
        theirs, ours = call(platform.python_version), platform.python_version()
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise HpcrunError(f"A worker runs Python {theirs}, and this is {ours}. Use one environment on all nodes.")
        try:
            call(importlib.metadata.version, "hpcrun-checkpoint")
        except ImportError:
            raise HpcrunError("A worker does not have hpcrun. Use one environment on all nodes.") from None
        node, shares_files, variables = call(host.open_host, key, self._request.proof, self._environment)
        cleanup.callback(call, host.close_host, key)
        if not shares_files:
            raise HpcrunError(
                f"The node {node} does not see the run's directory, where evaluations keep their folders, "
                "checkpoints and logs. Put --dir on a file system that all nodes share."
            )
        with self._lock:
            free = [(node, device) for device in gpus.visible(variables) if (node, device) not in self._devices]
            if len(taken := free[: self._request.gpus_per_eval]) < self._request.gpus_per_eval:
                raise HpcrunError(f"The node {node} has too few GPUs for its workers. Lower --workers.")
            self._devices.update(taken)
        cleanup.callback(self._devices.difference_update, taken)
        return gpus.variables_for([device for _, device in taken], variables)

    def _carry(
        self,
        call: RemoteCall,
        key: str,
        slot: int,
        inbox: "queue.SimpleQueue[tuple[int, str]]",
        variables: dict[str, str],
    ) -> None:
        working = False
        while not self._closing.is_set():
            mail = []
            with contextlib.suppress(queue.Empty):
                mail.append(inbox.get(block=not working, timeout=_LOOK_S))
                while True:
                    mail.append(inbox.get_nowait())
            said, working = call(host.exchange, key, [(pool, _with(variables, line)) for pool, line in mail])
            self._tell(*(m.Relayed(slot, pool, line) for pool, line in said))

    def _announce(self) -> None:
        with self._lock:
            if self._announced:
                self._tell(m.Seats(sorted(self._inboxes)))

    def _tell(self, *messages: m.Message) -> None:
        with self._lock:
            for message in messages:
                self._channel.send(message)
            self._channel.flush()


def _with(variables: dict[str, str], line: str) -> str:
    if variables and isinstance(item := wire.decode(line.encode()), m.Spawn):
        return codec.encode(item._replace(environment=variables)).decode()
    return line
