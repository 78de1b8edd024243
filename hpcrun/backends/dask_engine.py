"""Dask: each of its workers gets one actor, which is pinned to it."""

import asyncio
import contextlib
import os
import pickle
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import dask
import distributed

from hpcrun.backends import nodes
from hpcrun.backends.base import EngineRequest, Mail, NoAnswer
from hpcrun.store import joining
from hpcrun.system.helpers import python_running


def connect(request: EngineRequest, cleanup: contextlib.ExitStack) -> "DaskEngine":
    """Join the cluster at the request's address, or else start one that uses TLS."""
    if request.address:
        client = cleanup.enter_context(distributed.Client(request.address, timeout=30))
        return DaskEngine(
            client, request, f"Connected to the Dask cluster at {request.address}.", None
        )
    security = distributed.Security.temporary()
    variables = _variables_for(security)
    # The variables hold the cluster's keys. No other user can read the environment.
    os.environ |= variables
    dask.config.refresh()
    options = {
        "host": nodes.address(nodes.count(), request.credentials is not None),
        "port": 0,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    cluster = distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": options}, security=security
    )
    address = cluster.scheduler_address
    if request.credentials:
        joining.write_credentials(
            Path(request.credentials), joining.Credentials(address, variables)
        )
    started = None if request.workers == 0 else start_workers(request, address, cleanup)
    client = distributed.Client(address, security=security)
    return DaskEngine(client, request, f"Started a Dask cluster at {address}.", started)


def _variables_for(security: Any) -> dict[str, str]:
    """Dask's settings, for all processes of a cluster that hpcrun starts."""
    settings = {
        "comm.require-encryption": "True",
        "comm.tls.ca-file": security.tls_ca_file,
        "comm.tls.worker.cert": security.tls_worker_cert,
        "comm.tls.worker.key": security.tls_worker_key,
        "comm.tls.client.cert": security.tls_client_cert,
        "comm.tls.client.key": security.tls_client_key,
        # Dask always serves HTTP, which asks for no credentials. With no routes it has nothing to
        # serve.
        "scheduler.http.routes": "[]",
        "worker.http.routes": "[]",
        # Dask's workers run no tasks of ours, so there is nothing to profile, and idle cores are
        # for evaluations.
        "worker.profile.enabled": "False",
        "admin.tick.interval": "1s",
        "admin.system-monitor.interval": "5s",
    }
    return {
        "DASK_DISTRIBUTED__" + name.upper().replace(".", "__").replace("-", "_"): value
        for name, value in settings.items()
    }


def start_workers(
    request: EngineRequest, scheduler: str, cleanup: contextlib.ExitStack
) -> "subprocess.Popen[bytes]":
    """Start one of Dask's workers on each node of this job."""
    command = python_running("hpcrun.backends.dask_worker", scheduler, "{address}", "{cpus}")
    return nodes.start(request, command, cleanup)


class DaskMail:
    """A `Mail` made of Dask's events."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @classmethod
    def at(cls, scheduler: str) -> "DaskMail":
        return cls(distributed.Client(scheduler, timeout=30))

    def listen(self, topic: str, on_line: Callable[[bytes], None]) -> None:
        self._client.subscribe_topic(topic, lambda event: on_line(event[1].encode()))

    def post(self, topic: str, line: bytes) -> None:
        self._client.log_event(topic, line.decode())


class DaskEngine:
    """A seat is a thread of one of Dask's workers."""

    def __init__(
        self,
        client: Any,
        request: EngineRequest,
        description: str,
        started: "subprocess.Popen[bytes] | None",
    ) -> None:
        self.description = description
        self.mail: Mail | None = DaskMail(client) if request.credentials else None
        self._client = client
        self._request = request
        self._started = started  # the launcher of the workers, unless the cluster was joined
        self._threads: dict[str, int] = {}

    def workers(self) -> dict[str, int]:
        nodes.check_alive(self._started)
        self._threads = self._client.nthreads()
        return {
            worker: max(1, many // self._request.cpus_per_eval)
            for worker, many in self._threads.items()
        }

    def is_complete(self) -> bool:
        return not self._started or len(self._threads) >= nodes.count()

    @contextlib.contextmanager
    def occupy(self, worker: str, seats: int) -> Iterator["DaskActor"]:
        class Caller:  # local, so that it travels by value, to a worker that may lack hpcrun
            async def call(self, request: bytes) -> Any:
                # Dask runs an actor's plain methods one at a time, so this one is asynchronous. The
                # request comes pickled, since Dask looks into any argument but bytes.
                function, args = pickle.loads(request)
                thread = ThreadPoolExecutor(1)
                try:
                    return pickle.dumps(await asyncio.wrap_future(thread.submit(function, *args)))
                finally:
                    thread.shutdown(wait=False)

        future = self._client.submit(Caller, actor=True, workers=[worker], pure=False)
        try:
            while not future.done():
                if worker not in self._threads:
                    raise ConnectionError(f"{worker} has left the cluster")
                time.sleep(0.01)
            yield DaskActor(self._client, future.result(), seats)
        finally:
            future.cancel()


class DaskActor:
    def __init__(self, client: Any, actor: Any, seats: int) -> None:
        self.seats = seats
        self._client = client
        self._actor = actor

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], is_wanted: Callable[[], bool]
    ) -> Any:
        async def calling() -> Any:
            return await self._actor.call(pickle.dumps((function, args)))

        # Dask's own wait with a time-out is not used, since under load it can fail although the
        # call has not.
        answer = asyncio.run_coroutine_threadsafe(calling(), self._client.loop.asyncio_loop)
        while not wait([answer], timeout=1).done:
            if not is_wanted():
                answer.cancel()
                raise NoAnswer
        return pickle.loads(answer.result())

    def is_dead(self, error: Exception) -> bool:
        return False  # only the scheduler's list of workers shows that one is gone
