"""Ray: each node gets one actor, which holds the CPUs and GPUs of its seats."""

import contextlib
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hpcrun.backends import nodes
from hpcrun.backends.base import EngineRequest, Mail, NoAnswer
from hpcrun.schedulers import gpus

_SMALL_STORE = 100 << 20  # only messages pass through Ray
_PLACING_S = 20.0  # how long an actor waits for its resources, before it asks for fewer


def connect(request: EngineRequest, cleanup: contextlib.ExitStack) -> "RayEngine":
    count = nodes.count()
    # Ray reads its settings as it is imported.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}
    devices = gpus.variables_for_ray()
    os.environ |= devices
    if not request.address:
        scratch = cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="hpcrun-", dir="/tmp", ignore_cleanup_errors=True)
        )
        # Without this file in its home, Ray asks cloud metadata addresses about the machine.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        # HOME changes below, and Python must still find the packages in the user's own.
        os.environ["PYTHONUSERBASE"] = site.getuserbase()
        os.environ |= {
            "HOME": scratch,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        # Despite its name, 0 here keeps Ray on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1" if count > 1 else "0"
    import ray

    cleanup.callback(ray.shutdown)
    if request.address:
        ray.init(request.address, log_to_driver=False)
        return RayEngine(ray, request, f"Connected to the Ray cluster at {request.address}.", None)
    # With several nodes, this one gets its workers from the command below, as the others do.
    seats_here = nodes.slots(request, 1) if count == 1 else 0
    context: Any = ray.init(
        "local",  # a bare `init` may join a stranger's cluster
        num_cpus=seats_here * request.cpus_per_eval,
        num_gpus=seats_here * request.gpus_per_eval,
        object_store_memory=_SMALL_STORE,
        include_dashboard=False,
        log_to_driver=False,
        _node_ip_address=nodes.address(count),
        _temp_dir=scratch,
    )
    head_address = context.address_info["gcs_address"]
    started = None
    if count > 1:
        command = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--block",
            f"--address={head_address}",
            # `nodes.start` fills in these placeholders on each node.
            "--node-ip-address={address}",
            "--num-cpus={cpus}",
            "--num-gpus={gpus}",
            "--disable-usage-stats",
            # The kernel chooses the ports, since other users' clusters may share the node.
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--dashboard-agent-listen-port=0",
            f"--temp-dir={scratch}/{{node}}",  # nodes that share a /tmp would race for socket names
            f"--object-store-memory={_SMALL_STORE}",
        ]
        started = nodes.start(request, command, cleanup, only_here=devices)
    return RayEngine(ray, request, f"Started a Ray cluster at {head_address}.", started)


class RayEngine:
    """A seat is the resources of one evaluation."""

    mail: Mail | None = None

    def __init__(
        self,
        ray: Any,
        request: EngineRequest,
        description: str,
        started: "subprocess.Popen[bytes] | None",
    ) -> None:
        class Caller:  # local, so that it travels by value, to a worker that may lack hpcrun
            def call(self, function: Callable[..., Any], *args: Any) -> Any:
                return function(*args)

        self.description = description
        self._ray = ray
        self._started = started  # the launcher of the other nodes, if we have started any
        self._is_shared = bool(request.address)
        self._room: dict[str, int] = {}
        self._needs = {"CPU": request.cpus_per_eval, "GPU": request.gpus_per_eval}
        # Ray's own restarts and retries would hide tries from the journal.
        self._caller = ray.remote(max_restarts=0, max_task_retries=0, max_concurrency=4)(Caller)

    def workers(self) -> dict[str, int]:
        nodes.check_alive(self._started)
        room = {
            node["NodeID"]: self._seats_in(node["Resources"])
            for node in self._ray.nodes()
            if node["Alive"]
        }
        self._room = {node: seats for node, seats in room.items() if seats}
        return self._room

    def is_complete(self) -> bool:
        return not self._started or len(self._room) >= nodes.count()

    @contextlib.contextmanager
    def occupy(self, worker: str, seats: int) -> Iterator["RayActor"]:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        while True:
            needs = {"num_cpus": seats * self._needs["CPU"], "num_gpus": seats * self._needs["GPU"]}
            on_that_node = NodeAffinitySchedulingStrategy(worker, soft=False)
            actor = self._caller.options(scheduling_strategy=on_that_node, **needs).remote()
            try:
                # An actor waits until all its resources are free, and others may hold some of a
                # cluster that we joined.
                patience_s = _PLACING_S if seats > 1 and self._is_shared else None
                has_started = actor.call.remote(int)  # a call that does nothing
                if self._ray.wait([has_started], timeout=patience_s)[0]:
                    yield RayActor(self._ray, actor, seats)
                    return
            finally:
                self._ray.kill(actor)
            free_seats = self._seats_in(self._ray.available_resources())
            # It asks for a quarter less at least, since `free_seats` counts the whole cluster.
            seats = max(1, min(seats - 1, free_seats, 3 * seats // 4))

    def _seats_in(self, resources: dict[str, float]) -> int:
        return int(
            min(resources.get(name, 0) // need for name, need in self._needs.items() if need)
        )


class RayActor:
    def __init__(self, ray: Any, actor: Any, seats: int) -> None:
        self.seats = seats
        self._ray = ray
        self._actor = actor

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], is_wanted: Callable[[], bool]
    ) -> Any:
        answer = self._actor.call.remote(function, *args)
        while not self._ray.wait([answer], timeout=1)[0]:
            if not is_wanted():
                raise NoAnswer
        return self._ray.get(answer)

    def is_dead(self, error: Exception) -> bool:
        return isinstance(
            error,
            (self._ray.exceptions.ActorDiedError, self._ray.exceptions.ActorUnschedulableError),
        )
