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
from collections.abc import Collection, Mapping
from dataclasses import asdict

import psutil

from hpcrun import schedulers
from hpcrun.backends.base import EngineRequest
from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers import capacity, gpus
from hpcrun.system import guard, helpers
from hpcrun.system.helpers import python_running

_STARTS = 5  # the most times that the engine's worker is started on one node


def count() -> int:
    return schedulers.find_launcher().nodes()


def address(nodes: int, has_other_jobs: bool = False) -> str:
    """Where this node listens: on loopback, unless other nodes must reach it."""
    if nodes == 1 and not has_other_jobs:
        return "127.0.0.1"
    if not (interface := os.environ.get("HPCRUN_INTERFACE")):
        return socket.gethostbyname(socket.gethostname())
    for found in psutil.net_if_addrs().get(interface, ()):
        if found.family == socket.AF_INET:
            return found.address
    raise HpcrunError(
        f"HPCRUN_INTERFACE is {interface}, which has no IPv4 address here. See `ip address`."
    )


def slots(request: EngineRequest, nodes: int) -> int:
    """How many evaluations this node takes."""
    share = request.workers and math.ceil(request.workers / nodes)
    return len(capacity.slot_environments(share, request.cpus_per_eval, request.gpus_per_eval))


def start(
    request: EngineRequest,
    command: list[str],
    cleanup: contextlib.ExitStack,
    only_here: Collection[str] = (),
) -> "subprocess.Popen[bytes]":
    """Run `command` on every node, until `cleanup` is closed.

    Each node puts its own values in place of {node}, {address}, {cpus} and {gpus} in the command.
    The variables named in `only_here` describe this node, and are not passed on.
    """
    each = python_running(__name__, json.dumps(asdict(request)), count(), *command)
    launcher, environment = schedulers.find_launcher().launch_on_each_node(each)
    environment = {name: value for name, value in environment.items() if name not in only_here}
    process = helpers.start(
        launcher, own_session=False, stdin=subprocess.PIPE, env=environment | request.environment
    )

    @cleanup.callback
    def end() -> None:
        # The launcher passes the end of its input on to every node's guard.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=4)

    return process


def check_alive(started: "subprocess.Popen[bytes] | None") -> None:
    if started and started.poll() is not None:
        raise ChildProcessError("its workers have all ended. The run's logs folder says why.")


def _fill(word: str, values: Mapping[str, object]) -> str:
    """Put each value in place of its {name}. `format` would trip on a path that has braces."""
    for name, value in values.items():
        word = word.replace(f"{{{name}}}", str(value))
    return word


def main() -> None:
    """On each node: run the engine's worker, until the standard input ends."""
    request = EngineRequest(**json.loads(sys.argv[1]))
    nodes = int(sys.argv[2])
    share = slots(request, nodes)
    _, node_number = schedulers.find_launcher().this_node()
    here = {
        "node": node_number,
        "address": address(nodes, request.credentials is not None),
        "cpus": share * request.cpus_per_eval,
        "gpus": share * request.gpus_per_eval,
    }
    if request.engine == "ray":
        os.environ |= gpus.variables_for_ray()
    # Ray's nodes do not come back by themselves, and can race for ports as they start.
    for _start in range(_STARTS):
        code = guard.run([_fill(word, here) for word in sys.argv[3:]])
        has_input_ended, _, _ = select.select([sys.stdin], [], [], random.uniform(0, 2))
        if has_input_ended:
            return
    sys.exit(code)
