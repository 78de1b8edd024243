"""One of Dask's workers. Unlike `dask worker` it outlives a stop signal, so tries can drain."""

import asyncio
import os
import sys

from hpcrun.system import handlers

_SCHEDULER_WAIT_S = 60


def main() -> None:
    handlers.leave_signals_to_supervisor()
    scheduler, host, threads = sys.argv[1:]
    asyncio.run(_serve(scheduler, host, int(threads)))
    os._exit(0)  # without waiting for an agent's threads


async def _serve(scheduler: str, host: str, threads: int) -> None:
    import distributed

    # Dask has read its credentials by now. Evaluations would inherit them, and might print them.
    for name in [name for name in os.environ if name.startswith("DASK_DISTRIBUTED__COMM__")]:
        del os.environ[name]
    async with distributed.Worker(
        scheduler,
        protocol="tls",
        host=host,
        nthreads=threads,
        memory_limit=0,
        death_timeout=_SCHEDULER_WAIT_S,
        dashboard=False,
        dashboard_address="127.0.0.1:0",
    ) as worker:
        await worker.finished()
