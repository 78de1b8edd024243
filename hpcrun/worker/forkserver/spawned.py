"""Asking for workers that are not forks of the script. `preloading` is the end that makes them."""

import socket
import subprocess
from collections.abc import Mapping

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import OpenNursery, Shipment
from hpcrun.system import helpers, processes
from hpcrun.system.helpers import python_running


class Spawner:
    """Starts the importer when it is first needed, and has it make a nursery for each pool."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        # The last importer gets the new pools. The others may still serve an earlier one.
        self._importers: list[subprocess.Popen[bytes]] = []
        self._channel: Channel | None = None
        self._reloads = 0  # the script's count of reloaded modules when that importer started

    def open_nursery(self, shipment: Shipment, environment: Mapping[str, str]) -> socket.socket:
        """Have a nursery made for `shipment`, and return the socket that controls it.

        The nursery ends, with all below it, when the socket is closed.
        """
        is_outdated = shipment.reloads != self._reloads
        if not self._channel or is_outdated or self._importers[-1].poll() is not None:
            self._channel = self._start_importer(environment)
            self._reloads = shipment.reloads
        ours, theirs = socket.socketpair()
        self._channel.send_socket(OpenNursery(shipment, dict(environment), self._slots), theirs)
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
        importer = helpers.start(
            python_running("hpcrun.worker.forkserver.preloading", theirs.fileno(), "importer"),
            block_stop_signals=True,
            hand_over=[theirs],
            env=environment,
            stdin=subprocess.DEVNULL,
        )
        self._importers.append(importer)
        return Channel(ours)
