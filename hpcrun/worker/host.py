"""One slot on a node of a Dask or Ray cluster.

The engine's own worker only passes messages on. The evaluation runs in a process below it, as on the local
backend, so it can be timed out, measured and killed, and its crash is not the engine's.
"""

import os
import select
import socket
import threading
import time
from pathlib import Path
from typing import Any

from hpcrun import schedulers
from hpcrun.ipc import batches, wire
from hpcrun.ipc import messages as m
from hpcrun.ipc.channel import Channel
from hpcrun.model import codec
from hpcrun.schedulers import gpus
from hpcrun.worker import spawned

# An engine that we joined outlives us, so a host that hears nothing for this long ends. With the 30 s after which a
# silent supervisor's bridge is frozen, it must stay under the 60 s after which its run can be taken over.
_LEASE_S = 25.0
_WAIT_S = 0.25
_GATHER_S = 0.05

_hosts: dict[str, "Host"] = {}

Mail = list[tuple[int, str]]  # encoded messages, each with the pool whose worker it is for or from


def open_host(key: str, proof: str, environment: dict[str, str]) -> tuple[str, bool, dict[str, str]]:
    """Returns this node's name, whether it sees the file `proof`, and its variables that list devices."""
    for _ in range(20):  # a network file system can take a moment
        if seen := Path(proof).exists():
            _hosts[key] = Host(key, environment)
            break
        time.sleep(0.25)
    devices = {name: value for name, value in os.environ.items() if name in gpus.VARIABLES}
    return schedulers.find().this_node()[0] or socket.gethostname(), seen, devices


def exchange(key: str, mail: Mail) -> tuple[Mail, bool]:
    """Returns what the worker has said, and whether more is to be expected without a word from us."""
    return _hosts[key].exchange(mail)


def close_host(key: str) -> None:
    if host := _hosts.pop(key, None):
        host.close()


class Host:
    """Runs a nursery and one worker on a node, and gathers what they say until the bridge calls for it."""

    def __init__(self, key: str, environment: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = spawned.launch(theirs, os.environ | environment)
        self._nursery = Channel(ours)
        self._worker: Channel | None = None
        self._pool = 0
        self._owed = batches.Owed()
        self._asking = False  # the worker waits for the supervisor's answer
        self._heard_at = time.monotonic()
        threading.Thread(target=self._expire, args=(key,), daemon=True).start()

    def exchange(self, mail: Mail) -> tuple[Mail, bool]:
        self._heard_at = time.monotonic()
        for pool, line in mail:
            self._deliver(pool, wire.decode(line.encode()))
        said, end = self._collect(), time.monotonic() + _WAIT_S
        while self._working and (left_s := end - time.monotonic()) > 0:
            select.select([c.socket for c in (self._nursery, self._worker) if c and not c.ended], [], [], left_s)
            said += self._collect()
            if said:
                end = min(end, time.monotonic() + _GATHER_S)
        if self._nursery.ended:
            raise ChildProcessError("the process that forks workers was killed")
        return [(self._pool, codec.encode(item).decode()) for item in said], self._working

    def close(self) -> None:
        self._nursery.close()
        self._process.wait()

    @property
    def _working(self) -> bool:
        return self._worker is not None and self._owed.outcomes > 0 and not self._asking and not self._nursery.ended

    def _deliver(self, pool: int, item: Any) -> None:
        if isinstance(item, m.Spawn):
            while self._worker and not self._nursery.ended:  # the last pool's, which has been killed
                select.select([self._nursery.socket], [], [], _WAIT_S)
                self._collect()
            ours, theirs = socket.socketpair()
            self._nursery.send_socket(item, theirs)
            self._worker, self._pool, self._owed, self._asking = Channel(ours), pool, batches.Owed(), False
        elif isinstance(item, m.Kill) and self._worker:
            self._owed.outcomes, self._asking = 1, False  # its exit
            self._nursery.send(item)
            self._nursery.flush()
        elif self._worker:
            item = self._owed.on_order(item)
            self._asking = self._asking and not isinstance(item, m.Answer)
            self._worker.send(item)
            self._worker.flush()

    def _collect(self) -> list[wire.Item]:
        overdue = self._owed.is_overdue()
        from_nursery, said = self._nursery.arrived(), []
        while self._worker and (items := self._worker.arrived()):
            said += [item for item in items if self._owed.on_message(item)]
            self._asking |= any(map(_is_question, items))
        said += self._owed.decline_rest() if overdue else []
        for item in from_nursery:
            if isinstance(item, m.Exited) and self._worker:
                self._worker.close()
                self._worker, item = None, item._replace(lost=item.code < 0)
            said.append(item)
        return said

    def _expire(self, key: str) -> None:
        while key in _hosts or time.monotonic() < self._heard_at + 1:
            time.sleep(1)
            if time.monotonic() > self._heard_at + _LEASE_S:
                close_host(key)


def _is_question(item: wire.Item) -> bool:
    return isinstance(item, (m.Save, m.ShouldStop, m.Ask)) or (isinstance(item, m.Report) and item.waits)
