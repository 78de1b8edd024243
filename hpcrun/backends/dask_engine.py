"""Dask: each of its workers gets one actor, which is pinned to it."""

import asyncio
import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import dask
import distributed

from hpcrun.backends import nodes
from hpcrun.backends.base import EngineRequest, NoAnswer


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
        # Its workers run no tasks of ours, so there is nothing to profile, and idle cores are for evaluations.
        "worker.profile.enabled": "False",
        "admin.tick.interval": "1s",
        "admin.system-monitor.interval": "5s",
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

    def workers(self) -> dict[str, int]:
        nodes.check_alive(self._started)
        self._threads = self._client.nthreads()
        return {worker: max(1, many // self._request.cpus_per_eval) for worker, many in self._threads.items()}

    def is_complete(self) -> bool:
        return not self._started or len(self._threads) >= nodes.count()

    @contextlib.contextmanager
    def occupy(self, worker: str, seats: int) -> Iterator["DaskSeating"]:
        class Caller:  # local, so that it travels by value, to a worker that may lack hpcrun
            async def call(self, request: bytes) -> Any:
                """Dask runs an actor's plain methods one at a time, and looks into arguments that are not bytes."""
                function, args = pickle.loads(request)
                with contextlib.ExitStack() as cleanup:
                    cleanup.callback((thread := ThreadPoolExecutor(1)).shutdown, wait=False)
                    return pickle.dumps(await asyncio.wrap_future(thread.submit(function, *args)))

        future = self._client.submit(Caller, actor=True, workers=[worker], pure=False)
        try:
            while not future.done():
                if worker not in self._threads:
                    raise ConnectionError(f"{worker} has left the cluster")
                time.sleep(0.01)
            yield DaskSeating(self._client, future.result(), seats)
        finally:
            future.cancel()


class DaskSeating:
    def __init__(self, client: Any, actor: Any, seats: int) -> None:
        self.seats = seats
        self._client, self._actor = client, actor

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], is_wanted: Callable[[], bool]) -> Any:
        async def calling() -> Any:
            return await self._actor.call(pickle.dumps((function, args)))

        # Not by Dask's own waiting with a time-out, which can fail under load although the call has not.
        answer = asyncio.run_coroutine_threadsafe(calling(), self._client.loop.asyncio_loop)
        while not wait([answer], timeout=1).done:
            if not is_wanted():
                answer.cancel()
                raise NoAnswer
        return pickle.loads(answer.result())

    def is_dead(self, error: Exception) -> bool:
        return False  # only the scheduler's list tells
