"""The backend that an attempt uses, and keeping everyone told how many workers it has."""

from collections.abc import Callable

from hpcrun.backends.base import Backend, EngineRequest, Hear
from hpcrun.backends.engine import EngineBackend
from hpcrun.backends.local import LocalBackend
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import Seats
from hpcrun.ipc.wire import Item
from hpcrun.model.records import Resized
from hpcrun.planning.drain import Planner
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.launch import Launch

_WORKERLESS_S = 30.0


class Staffing:
    backend: Backend

    def __init__(self, loop: Loop, writer: RunWriter, launch: Launch, say: Callable[[str], None]) -> None:
        self.briefed = False
        self._loop, self._writer, self._launch, self._say = loop, writer, launch, say
        self._complain_at = _WORKERLESS_S

    def open(self, hear: Hear, broken: Callable[[str], None]) -> Backend:
        launch, run, number = self._launch, self._writer.run, self._writer.claim.attempt
        settings, options = launch.settings, launch.options
        if launch.environments:
            self.backend = LocalBackend(self._loop, hear, broken, launch.environments, settings.memory_limit)
        else:
            needs = settings.cpus_per_eval, settings.gpus_per_eval, settings.memory_limit, settings.environment
            request = EngineRequest(settings.backend, options.address, options.workers, *needs, str(run.claim(number)))
            self.backend = EngineBackend(self._loop, hear, broken, self._say, request, run.log(number, request.engine))
        return self.backend

    def follow(self, planner: Planner, tell_script: Callable[[Item], None]) -> None:
        now, slots = self._loop.now(), self.backend.slots
        if not slots:
            if now > self._complain_at:
                self._complain_at = now + max(_WORKERLESS_S, now)
                self._say(f"Warning: the {self._launch.settings.backend} cluster has no workers for this run. Waiting.")
            return
        self._complain_at = now + _WORKERLESS_S
        if not self.briefed:  # the script starts only now, since its loop may be sized by the workers
            self.briefed = True
            tell_script(self._launch.briefing._replace(workers=len(slots)))
        if len(slots) != planner.workers:
            planner.workers = len(slots)
            self._writer.record(Resized(len(slots)))
            tell_script(Seats(list(slots)))
