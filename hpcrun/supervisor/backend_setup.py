"""Opening the backend that an attempt uses."""

from collections.abc import Callable

from hpcrun.backends.base import Backend, EngineRequest, OnBroken, OnMessages
from hpcrun.backends.engine import EngineBackend
from hpcrun.backends.local import LocalBackend
from hpcrun.ipc.loop import Loop
from hpcrun.model.units import seconds_in_environment
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.launch import Launch


def open_backend(
    loop: Loop,
    run: RunDirectory,
    launch: Launch,
    on_messages: OnMessages,
    broken: OnBroken,
    say: Callable[[str], None],
) -> Backend:
    settings, attempt = launch.settings, launch.briefing.attempt
    if launch.environments:
        environments = dict(enumerate(launch.environments))
        return LocalBackend(loop, on_messages, environments, settings.memory_limit, on_limit=broken, on_lost=broken)
    request = EngineRequest(
        engine=settings.backend,
        address=launch.options.address,
        workers=launch.options.workers,
        cpus_per_eval=settings.cpus_per_eval,
        gpus_per_eval=settings.gpus_per_eval,
        memory_limit=settings.memory_limit,
        environment=settings.environment,
        proof=str(run.claim(attempt)),
        patience_s=seconds_in_environment("HPCRUN_WORKER_WAIT_SECONDS", 120),
    )
    return EngineBackend(loop, on_messages, broken, say, request, run.log(attempt, request.engine))
