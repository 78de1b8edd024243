"""Ray: each seat is an actor that holds an evaluation's CPUs and GPUs."""

import contextlib
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

from hpcrun.backends import nodes
from hpcrun.backends.base import EngineRequest, RemoteCall
from hpcrun.schedulers import gpus

_SMALL_STORE = 100 << 20  # only messages pass through Ray


def connect(request: EngineRequest, cleanup: contextlib.ExitStack) -> "RayEngine":
    count = nodes.count()
    # Ray reads its settings as it is imported.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}
    os.environ |= gpus.variables_for_ray()
    if not request.address:
        scratch = cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="hpcrun-", dir="/tmp", ignore_cleanup_errors=True)
        )
        # Without this file in its home, Ray asks cloud metadata addresses about the machine.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["PYTHONUSERBASE"] = site.getuserbase()
        os.environ |= {"HOME": scratch, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(count > 1))  # 0 keeps it on loopback, on Linux too
    import ray

    cleanup.callback(ray.shutdown)
    if request.address:
        ray.init(request.address, log_to_driver=False)
        return RayEngine(ray, request, f"Joined the Ray cluster at {request.address}.", None)
    share = nodes.slots(request, 1) if count == 1 else 0
    context: Any = ray.init(
        "local",  # a bare `init` may join a stranger's cluster
        num_cpus=share * request.cpus_per_eval,
        num_gpus=share * request.gpus_per_eval,
        object_store_memory=_SMALL_STORE,
        include_dashboard=False,
        log_to_driver=False,
        _node_ip_address=nodes.address(count),
        _temp_dir=scratch,
    )
    address = context.address_info["gcs_address"]
    started = None
    if count > 1:
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--address={address}"]
        command += ["--node-ip-address={address}", "--num-cpus={cpus}", "--num-gpus={gpus}", "--disable-usage-stats"]
        # Ports of the kernel's choosing, since other users' clusters may share the node.
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        command.append(f"--temp-dir={scratch}/{{node}}")  # nodes that share a /tmp would race for socket names
        started = nodes.start(request, [*command, f"--object-store-memory={_SMALL_STORE}"], cleanup)
    return RayEngine(ray, request, f"Started a Ray cluster at {address}.", started)


class RayEngine:
    """A seat is an actor with the resources of one evaluation."""

    def __init__(
        self, ray: Any, request: EngineRequest, description: str, started: "subprocess.Popen[bytes] | None"
    ) -> None:
        class Seat:  # local, so that it travels by value, to a worker that may lack hpcrun
            def call(self, function: Callable[..., Any], *args: Any) -> Any:
                return function(*args)

        self.description = description
        self._ray, self._started, self._nodes = ray, started, 0
        self._needs = {"CPU": request.cpus_per_eval, "GPU": request.gpus_per_eval}
        # Ray's own restarts and retries would hide tries from the journal.
        self._seat = ray.remote(
            num_cpus=request.cpus_per_eval, num_gpus=request.gpus_per_eval, max_restarts=0, max_task_retries=0
        )(Seat)

    def seats(self) -> list[Hashable]:
        nodes.check_alive(self._started)
        resources = (node["Resources"] for node in self._ray.nodes() if node["Alive"])
        room = [int(min(has.get(name, 0) // need for name, need in self._needs.items() if need)) for has in resources]
        self._nodes = sum(map(bool, room))
        return [*range(sum(room))]

    def is_complete(self) -> bool:
        return not self._started or self._nodes >= nodes.count()

    @contextlib.contextmanager
    def take(self, seat: Hashable) -> Iterator[RemoteCall]:
        actor = self._seat.options(scheduling_strategy="SPREAD").remote()
        try:
            yield lambda function, *args: self._ray.get(actor.call.remote(function, *args))
        finally:
            self._ray.kill(actor)
