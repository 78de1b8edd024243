"""What attached processes work for: one try of an evaluation, or the script itself."""

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.supervisor.core.dispatcher import Dispatcher
from hpcrun.supervisor.core.evaluations import Evaluations
from hpcrun.supervisor.core.instructions import Instruct, Recorder, SyncJournal
from hpcrun.supervisor.core.phases import InFlight
from hpcrun.supervisor.core.stop_state import ScriptStatus


class Tally:
    """What is known of all the groups that one owner has had in this try or attempt."""

    def __init__(self) -> None:
        self.begun: Counter[str] = Counter()  # how many groups have begun, by name
        self.opened: set[int] = set()  # the ids of the stages that they have opened


class Owner(Protocol):
    """What a group needs from the try or the script that has started it."""

    evaluation: InFlight | None
    tally: Tally

    def is_running(self) -> bool: ...

    def checkpoints(self) -> list[tuple[int, r.Stored]]:
        """The checkpoints of its attached processes, each with its stage, the oldest first."""

    def save(self, stage: int, stored: r.Stored, worked_s: float, now: float) -> None: ...

    def count_savers(self, change: int) -> None:
        """Add `change` to the number of groups that can pause at a checkpoint.

        While there is such a group, the owner gets no stop signal.
        """

    def should_pause(self, interval_s: float, save_s: float, now: float) -> bool: ...

    def begin_pause(self) -> None:
        """A rank has been told to pause. From here on the owner is unfinished, however it ends."""

    def end_pause(self, now: float) -> None:
        """All ranks have paused, so kill the owner, with all that it has started."""


class TryOwner:
    def __init__(
        self,
        evaluation: InFlight,
        dispatcher: Dispatcher,
        evaluations: Evaluations,
        recorder: Recorder,
    ) -> None:
        self.evaluation: InFlight | None = evaluation
        self.tally = Tally()
        self._evaluation = evaluation
        self._job = evaluation.place.job
        self._try = self._job.planner.tries[evaluation.id]
        self._dispatcher = dispatcher
        self._evaluations = evaluations
        self._begun = recorder.state.begun[evaluation.id]

    def is_running(self) -> bool:
        return self._job.planner.tries.get(self._evaluation.id) is self._try

    def checkpoints(self) -> list[tuple[int, r.Stored]]:
        # The stages of attached processes are negative: see `Group._stage_id`.
        return [(save.stage, save.state) for save in self._begun.saves if save.stage < 0]

    def save(self, stage: int, stored: r.Stored, worked_s: float, now: float) -> None:
        save = m.Save(stage, self._begun.highest_save + 1, stored, took_s=0.0)
        self._evaluations.save(self._evaluation, save, now)

    def count_savers(self, change: int) -> None:
        self._evaluation.attached_savers += change

    def should_pause(self, interval_s: float, save_s: float, now: float) -> bool:
        at_once = self._job.pause_at_once
        return self._job.planner.should_pause(self._evaluation.id, now, save_s, at_once)

    def begin_pause(self) -> None:
        self._evaluation.has_paused_ranks = True

    def end_pause(self, now: float) -> None:
        self._dispatcher.end_with_worker(self._evaluation, m.Paused(False, None), now)


class ScriptOwner:
    evaluation: InFlight | None = None

    def __init__(
        self,
        script: ScriptStatus,
        recorder: Recorder,
        instruct: Instruct,
        from_top: bool,
        may_pause: Callable[[m.MayPause, float], bool],
        kill_script: Callable[[], None],
    ) -> None:
        self.tally = Tally()
        self._script = script
        self._recorder = recorder
        self._instruct = instruct
        self._may_pause = may_pause
        self._kill_script = kill_script
        self._starts_over = from_top  # the old checkpoints are set aside at the first new one

    def is_running(self) -> bool:
        return self._script.code is None

    def checkpoints(self) -> list[tuple[int, r.Stored]]:
        if self._starts_over:
            return []
        return [(save.stage, save.state) for save in self._recorder.state.attached]

    def save(self, stage: int, stored: r.Stored, worked_s: float, now: float) -> None:
        if self._starts_over and (old := self._recorder.state.attached):
            self._recorder.record(r.StartedOver([save.state for save in old]))
        self._starts_over = False
        self._recorder.record(r.AttachedSaved(stage, r.stamp(now), r.stamp(worked_s), stored))
        self._instruct(SyncJournal())

    def count_savers(self, change: int) -> None:
        self._script.attached_savers += change

    def should_pause(self, interval_s: float, save_s: float, now: float) -> bool:
        return self._may_pause(m.MayPause(interval_s, save_s), now)

    def begin_pause(self) -> None:
        self._script.has_paused_ranks = True

    def end_pause(self, now: float) -> None:
        self._kill_script()
