"""What a task finds of Dask in one of hpcrun's workers."""

import os
import tempfile
from typing import Any

import dask
import distributed.client
import distributed.worker


class Worker:
    """What `get_worker` gives. Scripts keep things on it, and read its name."""

    nthreads = 1

    def __init__(self) -> None:
        self.id = self.name = f"Worker-{os.getpid()}"
        self.address = self.worker_address = f"hpcrun://{os.getpid()}"
        self.local_directory = tempfile.gettempdir()
        self.data: dict[Any, Any] = {}
        self.plugins: dict[str, Any] = {}

    def log_event(self, topic: object, message: object) -> None:
        print(topic, message)


def prepare(plugins: dict[str, Any]) -> None:
    """Run once in each worker, to make it look like one of Dask's and to set the plugins up."""
    # A fork has a copy of the script's client without its thread, so `compute` must not find that.
    distributed.client._global_clients.clear()
    dask.config.set(scheduler="synchronous")
    worker = Worker()
    if hasattr(distributed.worker, "_worker_cvar"):
        distributed.worker._worker_cvar.set(worker)
    else:  # where `get_worker` looks in older versions
        distributed.worker.thread_state.execution_state = {"worker": worker}
    for name, plugin in plugins.items():
        worker.plugins[name] = plugin
        if hasattr(plugin, "setup"):
            plugin.setup(worker=worker)
