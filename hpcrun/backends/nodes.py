"""Starting an engine's worker on each node of the allocation."""

import contextlib
import json
import math
import os
import random
import select
import socket
import subprocess
import sys
from collections.abc import Collection
from dataclasses import asdict

import psutil

from hpcrun import schedulers
from hpcrun.backends.base import EngineRequest
from hpcrun.ipc import guard
from hpcrun.ipc.launching import python_running
from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers import allocation, gpus

_STARTS = 5


def count() -> int:
    return schedulers.find().nodes()


def address(nodes: int) -> str:
    """Where this node listens: on loopback, unless other nodes must reach it."""
    if nodes == 1:
        return "127.0.0.1"
    if not (interface := os.environ.get("HPCRUN_INTERFACE")):
        return socket.gethostbyname(socket.gethostname())
    for found in psutil.net_if_addrs().get(interface, ()):
        if found.family == socket.AF_INET:
            return found.address
    raise HpcrunError(f"HPCRUN_INTERFACE is {interface}, which has no IPv4 address here. See `ip address`.")


def slots(request: EngineRequest, nodes: int) -> int:
    """How many evaluations this node takes."""
    share = request.workers and math.ceil(request.workers / nodes)
    return len(allocation.slot_environments(share, request.cpus_per_eval, request.gpus_per_eval))


def start(
    request: EngineRequest, command: list[str], cleanup: contextlib.ExitStack, only_here: Collection[str] = ()
) -> "subprocess.Popen[bytes]":
    """Run `command` on every node, with its {node} number, {address}, {cpus} and {gpus}, until `cleanup`.

    The variables named in `only_here` describe this node, and are not passed on.
    """
    each = python_running(__name__, json.dumps(asdict(request)), count(), *command)
    launcher, environment = schedulers.find().launch_on_each_node(each)
    environment = {name: value for name, value in environment.items() if name not in only_here}
    process = subprocess.Popen(launcher, stdin=subprocess.PIPE, env=environment | request.environment)

    @cleanup.callback
    def end() -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=4)  # the launcher passes the end of input on to every node's guard

    return process


def check_alive(started: "subprocess.Popen[bytes] | None") -> None:
    if started and started.poll() is not None:
        raise ChildProcessError("its workers have all ended. The run's logs folder says why.")


def main() -> None:
    request, nodes = EngineRequest(**json.loads(sys.argv[1])), int(sys.argv[2])
    share = slots(request, nodes)
    here = {"address": address(nodes), "cpus": share * request.cpus_per_eval, "gpus": share * request.gpus_per_eval}
    here["node"] = schedulers.find().this_node()[1]
    if request.engine == "ray":
        os.environ |= gpus.variables_for_ray()
    for _ in range(_STARTS):  # Ray's nodes do not come back by themselves, and can race for ports as they start
        code = guard.run([word.format(**here) for word in sys.argv[3:]])
        if select.select([sys.stdin], [], [], random.uniform(0, 2))[0]:
            return
    sys.exit(code)
