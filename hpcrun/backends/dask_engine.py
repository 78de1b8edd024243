"""Dask: each seat is a thread of one worker, and each call a task pinned to that worker."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import dask
import distributed

from hpcrun.backends import nodes
from hpcrun.backends.base import EngineRequest, RemoteCall


def connect(request: EngineRequest, cleanup: contextlib.ExitStack) -> "DaskEngine":
    if request.address:
        client = cleanup.enter_context(distributed.Client(request.address, timeout=30))
        return DaskEngine(client, request, f"Joined the Dask cluster at {request.address}.", None)
    security = distributed.Security.temporary()
    settings = {
        "comm.require-encryption": "True",
        "comm.tls.ca-file": security.tls_ca_file,
        "comm.tls.worker.cert": security.tls_worker_cert,
        "comm.tls.worker.key": security.tls_worker_key,
        # Dask cannot be kept from serving HTTP, which has no credentials. It can be left nothing to serve.
        "scheduler.http.routes": "[]",
        "worker.http.routes": "[]",
    }
    for name, value in settings.items():  # by the environment, which no other user can read
        os.environ["DASK_DISTRIBUTED__" + name.upper().replace(".", "__").replace("-", "_")] = value
    dask.config.refresh()
    options = {"host": nodes.address(nodes.count()), "port": 0, "protocol": "tls", "security": security}
    options |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.SpecCluster(scheduler={"cls": distributed.Scheduler, "options": options}, security=security)
    client = distributed.Client(cluster.scheduler_address, security=security)
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--protocol=tls"]
    command += ["--host={address}", "--nthreads={cpus}", "--memory-limit=0", "--death-timeout=60"]
    started = nodes.start(request, [*command, "--no-dashboard", "--dashboard-address=127.0.0.1:0"], cleanup)
    return DaskEngine(client, request, f"Started a Dask cluster at {cluster.scheduler_address}.", started)


class DaskEngine:
    """A seat is a thread of one of Dask's workers."""

    def __init__(
        self, client: Any, request: EngineRequest, description: str, started: "subprocess.Popen[bytes] | None"
    ) -> None:
        self.description = description
        self._client, self._request, self._started = client, request, started
        self._threads: dict[str, int] = {}

    def seats(self) -> list[Hashable]:
        nodes.check_alive(self._started)
        self._threads = self._client.nthreads()
        seats = [
            (n, worker)
            for worker, many in self._threads.items()
            for n in range(max(1, many // self._request.cpus_per_eval))
        ]
        return [*sorted(seats)]  # across the workers first, in case --workers takes only some

    def is_complete(self) -> bool:
        return not self._started or len(self._threads) >= nodes.count()

    @contextlib.contextmanager
    def take(self, seat: Any) -> Iterator[RemoteCall]:
        _, worker = seat

        def call(function: Callable[..., Any], *args: Any) -> Any:
            if worker in self._threads:
                # Pinned, so that Dask cannot try it elsewhere behind the journal's back; impure, so that equal
                # calls are not merged; and in a closure, so that Dask does not read the arguments as a graph.
                future = self._client.submit(lambda: function(*args), workers=[worker], pure=False)
                while worker in self._threads:
                    with contextlib.suppress(distributed.TimeoutError):
                        return future.result(timeout=1)
                future.cancel()
            raise ConnectionError(f"{worker} has left the cluster")

        yield call
