"""Opening the backend that an attempt uses."""

import math
from collections.abc import Callable

from hpcrun.backends.base import Backend, EngineRequest, OnBroken, OnMessages
from hpcrun.backends.engine import EngineBackend
from hpcrun.backends.local import LocalBackend
from hpcrun.ipc.joining import JobReport
from hpcrun.ipc.loop import Loop
from hpcrun.model.settings import Options, Settings
from hpcrun.model.units import seconds_in_environment
from hpcrun.store import claim
from hpcrun.store.joining import JoiningFiles
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.driver.inputs import DriverInputs


def open_backend(
    loop: Loop,
    run: RunDirectory,
    inputs: DriverInputs,
    on_messages: OnMessages,
    broken: OnBroken,
    say: Callable[[str], None],
    on_report: Callable[[JobReport], None],
) -> Backend:
    settings, attempt = inputs.settings, inputs.config.attempt
    if inputs.environments:
        environments = dict(enumerate(inputs.environments))
        return LocalBackend(
            loop, on_messages, environments, settings.memory_limit, on_limit=broken, on_lost=broken
        )
    request = engine_request(run, settings, inputs.options, attempt)
    log = run.log(attempt, request.engine)
    return EngineBackend(loop, on_messages, broken, say, on_report, request, log)


def engine_request(
    run: RunDirectory, settings: Settings, options: Options, attempt: int
) -> EngineRequest:
    patience_s = seconds_in_environment("HPCRUN_WORKER_WAIT_SECONDS", 120)
    return EngineRequest(
        engine="dask" if options.join else settings.backend,
        address=options.address,
        workers=options.workers,
        cpus_per_eval=settings.cpus_per_eval,
        # Where evaluations have needs of their own, each try gets its GPUs with its grant.
        gpus_per_eval=0 if settings.has_sizes else settings.gpus_per_eval,
        memory_limit=settings.memory_limit,
        environment=settings.environment,
        proof=str(run.claim(attempt)),
        patience_s=math.inf if options.workers == 0 else patience_s,
        attempt_lease_s=claim.lease_s(),
        credentials=str(JoiningFiles(run, attempt).credentials) if options.join else None,
    )
