"""Workers that are not forked from the script, from the outside. `preloading` is the other end."""

import socket
import subprocess
from collections.abc import Mapping
from typing import Any, NamedTuple

from hpcrun.ipc import processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.launching import python_running
from hpcrun.ipc.messages import OpenNursery
from hpcrun.ipc.signals import signals_held
from hpcrun.model.records import Stored


class Shipment(NamedTuple):
    """Where to find a pool's function, and the script's surroundings."""

    briefing: Any
    function: Stored
    cwd: str
    path: list[str]
    argv: list[str]
    options: dict[str, Any]  # of the libraries
    modules: list[str]  # to import before any worker is forked
    preloads: bool  # whether the function may be loaded before that too
    reloads: int  # how often the script has reloaded modules of its own
    variables: dict[str, str | None]  # that the script has set in its environment, or removed


class Spawner:
    """Starts the importer when it is first needed, and has it make a nursery for each pool."""

    def __init__(self) -> None:
        self._importers: list[subprocess.Popen[bytes]] = []  # the last is in use; others may still serve a pool
        self._channel: Channel | None = None
        self._reloads = 0

    def open_nursery(self, shipment: Shipment, environment: Mapping[str, str]) -> socket.socket:
        """The nursery ends, with all below it, when the socket is closed."""
        if not self._channel or shipment.reloads != self._reloads or self._importers[-1].poll() is not None:
            self._channel, self._reloads = self._start_importer(environment), shipment.reloads
        ours, theirs = socket.socketpair()
        self._channel.send_socket(OpenNursery(shipment, dict(environment)), theirs)
        return ours

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        for importer in self._importers:
            if importer.poll() is None:
                processes.kill_tree(importer.pid)
                importer.wait()

    def _start_importer(self, environment: Mapping[str, str]) -> Channel:
        if self._channel:
            self._channel.close()
        ours, theirs = socket.socketpair()
        with theirs, signals_held():
            command = python_running("hpcrun.worker.preloading", theirs.fileno(), "importer")
            self._importers.append(
                subprocess.Popen(
                    command,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    start_new_session=True,
                )
            )
        return Channel(ours)
