"""A nursery in a fresh interpreter. Its workers load the function from the run directory."""

import os
import socket
import subprocess
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from hpcrun import integrations
from hpcrun.ipc import handlers, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.launching import python_running
from hpcrun.ipc.messages import Briefing, Spawn
from hpcrun.ipc.signals import signals_held
from hpcrun.model.records import Stored
from hpcrun.model.settings import Settings
from hpcrun.pickling import names, randomness, rules, shipping
from hpcrun.store import values
from hpcrun.store.layout import RunDirectory
from hpcrun.worker.nursery import Nursery
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PreparedFunction
from hpcrun.worker.serve import serve


class Shipment(NamedTuple):
    """Where to find a pool's function, and the script's surroundings."""

    briefing: Any
    function: Stored
    cwd: str
    path: list[str]
    argv: list[str]
    options: dict[str, Any]  # of the libraries


def launch(control: socket.socket, environment: Mapping[str, str] | None = None) -> "subprocess.Popen[bytes]":
    """The nursery ends, with all below it, when the other end of `control` is closed."""
    command = python_running(__name__, control.fileno())
    with signals_held():
        return subprocess.Popen(
            command, pass_fds=[control.fileno()], env=environment, stdin=subprocess.DEVNULL, start_new_session=True
        )


def main() -> None:
    processes.spare_users_forks()
    handlers.watch()
    randomness.install()
    Nursery(Channel(socket.socket(fileno=int(sys.argv[1]))), _serve).run()


def _serve(channel: Channel, order: Spawn) -> None:
    shipment = Shipment(*order.shipment)
    briefing = Briefing(*shipment.briefing)
    run = RunDirectory.at(briefing.root)

    def load() -> PreparedFunction:
        os.chdir(shipment.cwd)
        integrations.set_options(shipment.options)
        return PreparedFunction(shipping.unpack(values.load(run, shipment.function)), settings)

    settings = Settings(**briefing.settings)
    names.run_root, rules.current = run.root, rules.Rules(settings.rules, tuple(settings.ignore))
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = briefing.script
    sys.argv, sys.path[:] = shipment.argv, [*dict.fromkeys([*shipment.path, *sys.path]), str(run.sources)]
    serve(briefing, load, OpenFiles(run.bookkeeping), channel, order)
