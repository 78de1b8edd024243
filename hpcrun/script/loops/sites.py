"""Where a loop's checkpoints go: to a stage of the script, of an evaluation or of its ranks."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypedDict

from hpcrun.identity.randomness import Scope
from hpcrun.ipc.messages import MayPause
from hpcrun.model.errors import HpcrunError, Suspended
from hpcrun.model.facts import OWN_WORK_LEFT_S
from hpcrun.model.records import Stored
from hpcrun.script.checkpoints.stages import Stage, Stages
from hpcrun.script.loops.schedule import AgreedSchedule, RehearsedSchedule, Schedule
from hpcrun.system.process_state import process_state
from hpcrun.worker.supervised import SupervisedContext

if TYPE_CHECKING:
    from hpcrun.worker.attached.context import AttachedContext

# Gives a checkpoint's pickle in blocks. It must first be called while that one is the latest.
ReadPickle = Callable[[], list[bytes]]


class LoopRecord(TypedDict):
    """What a loop's checkpoint holds beside its state. The keys are part of the disk format."""

    address: tuple[int, ...]  # which loop of its nest has made it
    done: int  # the number of items
    has_ended: bool
    items: dict[str, Any]  # as `items.position_marker` gives it
    in_place: dict[str, Any]  # as `InPlace.details` gives it
    earlier: list[bytes] | None  # the checkpoint before it in its chain
    rehearsed_items: int  # the count by which `check` has it save


class Loaded(NamedTuple):
    """A loop's checkpoint that has been read."""

    state: dict[str, Any]
    ours: dict[str, Any]  # what hpcrun keeps beside the state; its "extra" is a `LoopRecord`
    read_pickle: ReadPickle
    stored: Stored = ""  # empty for one that lies inside another

    @property
    def record(self) -> LoopRecord:
        record: LoopRecord = self.ours["extra"]
        return record


class Site(Protocol):
    """One stage, which an outermost loop opens, and which the loops inside it share."""

    always_saves_end: bool  # else a loop that has been brief leaves no checkpoint
    randomness: Scope

    def new_schedule(self) -> Schedule: ...

    def open(self, default: dict[str, Any]) -> Loaded | None:
        """Open the stage, and return the checkpoint to go on from, if it has one.

        This leaves the generators as they are.
        """

    def restore_generators_and_reports(self, ours: dict[str, Any]) -> None:
        """Set the generators and the count of reports to those in a checkpoint's `ours`."""

    def place(self) -> object:
        """The counts of submissions, observations and stages. A chain is made at one place."""

    def can_save(self) -> bool: ...

    def save(
        self, state: dict[str, Any], extra: LoopRecord, folder: Path | None = None
    ) -> ReadPickle:
        """Write a checkpoint, and return a function that reads its pickle back.

        `folder` has a trainer's files. This may raise `Suspended` after it has saved.
        """

    def note_time_left(self, seconds: float) -> None:
        """Record how long the loop has yet to run, for `status`, if this is a long job."""

    def suspend(self) -> NoReturn: ...

    def warn(self, text: str) -> None: ...

    def refuse(self, why: str) -> NoReturn:
        """End the script or the try, since the checkpoint cannot be used and must stay as it is."""


def _progress_of(extra: LoopRecord) -> object:
    """A value that stands for how far the loop is. Its state cannot, since a loop may have none."""
    return extra["address"], extra["done"], extra["has_ended"]


def _is_of_loop(ours: dict[str, Any]) -> bool:
    return isinstance(ours.get("extra"), dict) and "address" in ours["extra"]


class InScript:
    """The `Site` of a loop in the script itself."""

    always_saves_end = True
    _stage: Stage

    def __init__(self, stages: Stages) -> None:
        config = stages.runtime.config
        assert stages.randomness and config
        self._config = config
        self._stages = stages
        self._runtime = stages.runtime
        self.randomness = stages.randomness

    def new_schedule(self) -> Schedule:
        kind = RehearsedSchedule if self._config.rehearsal else Schedule
        return kind(self._config.settings.checkpoint_every_s, time.monotonic(), self._should_stop)

    def open(self, default: dict[str, Any]) -> Loaded | None:
        long_job = self._stages.long_job
        self.randomness.open_stage(is_loop=True)
        before = {"randomness": self.randomness.snapshot(), **long_job.reports_as_saved()}
        self._stage, restored = self._stages.begin(default)
        if restored is None:
            long_job.begin(None, is_from_own_work=False)
            return None
        if not _is_of_loop(restored.ours):
            self.refuse("it was made by restore() and checkpoint(), and not by a loop")
        # `begin` has set these to the checkpoint's. That is undone, since the loop first draws its
        # done items again from the state at its start, and restores them itself afterwards.
        self.restore_generators_and_reports(before)
        long_job.begin(_progress_of(restored.ours["extra"]), not self._runtime.session.replaying)
        stored = restored.checkpoint.state
        return Loaded(restored.state, restored.ours, self._reader(stored), stored)

    def restore_generators_and_reports(self, ours: dict[str, Any]) -> None:
        self.randomness.rewind(ours["randomness"])
        self._stages.long_job.restore_reports(ours)

    def place(self) -> object:
        return self._runtime.session.place, self._stages.opened

    def can_save(self) -> bool:
        """Whether the script is past its replay and has no unsettled futures."""
        self._runtime.halt.check()
        return not (process_state.futures or self._runtime.session.replaying)

    def save(
        self, state: dict[str, Any], extra: LoopRecord, folder: Path | None = None
    ) -> ReadPickle:
        stored = self._stages.keep(self._stage, state, extra, _progress_of(extra), folder)
        assert stored
        if self._stages.long_job.after_loops_checkpoint(state, self._stage.repeats + 1):
            self.suspend()
        return self._reader(stored)

    def note_time_left(self, seconds: float) -> None:
        self._runtime.link.send(OWN_WORK_LEFT_S.record(seconds))

    def _reader(self, stored: Stored) -> ReadPickle:
        return functools.cache(lambda: [self._runtime.link.get(stored)])

    def _should_stop(self, interval_s: float, save_s: float) -> bool:
        return bool(self._runtime.inbox.ask(MayPause(interval_s, save_s)))

    def suspend(self) -> NoReturn:
        self._runtime.halt.suspend()

    def warn(self, text: str) -> None:
        self._runtime.diagnostics.warn(text)
        self._runtime.link.flush()

    def refuse(self, why: str) -> NoReturn:
        self._runtime.halt.diverge(
            f"The loop cannot go on from the checkpoint of stage {self._stage.number}: {why}.\n"
            "To go on from it, undo that change. To start over, resume with --from-top: the old "
            "checkpoints are then kept."
        )


class InEvaluation:
    """The `Site` of a loop in an evaluation."""

    def __init__(self, context: SupervisedContext) -> None:
        # If no checkpoints are kept, the evaluation's result follows and replaces them.
        self.always_saves_end = context.settings.keep_checkpoints != "none"
        self.randomness = context.randomness
        self._context = context
        self._stage = 0

    def new_schedule(self) -> Schedule:
        context = self._context
        kind = RehearsedSchedule if context.interrupts_itself else Schedule
        every_s = context.settings.checkpoint_every_s
        return kind(every_s, time.monotonic(), lambda gap_s, save_s: context.should_stop())

    def open(self, default: dict[str, Any]) -> Loaded | None:
        context = self._context
        self._stage = context.open_stage(is_loop=True)
        found = context.read_checkpoint(self._stage, default)
        if found is None:
            return None
        state, ours, stored = found
        if not _is_of_loop(ours):
            self.refuse("it was made by restore() and checkpoint(), and not by a loop")
        context.stages_opened = ours["stages"]
        return Loaded(state, ours, self._reader(stored), stored)

    def restore_generators_and_reports(self, ours: dict[str, Any]) -> None:
        self._context.restore_generators_and_reports(ours)

    def place(self) -> object:
        return self._context.stages_opened

    def can_save(self) -> bool:
        return True

    def save(
        self, state: dict[str, Any], extra: LoopRecord, folder: Path | None = None
    ) -> ReadPickle:
        return self._reader(self._context.save(self._stage, state, extra, folder))

    def note_time_left(self, seconds: float) -> None:
        pass

    def _reader(self, stored: Stored) -> ReadPickle:
        return functools.cache(functools.partial(self._context.read_pickle, stored))

    def suspend(self) -> NoReturn:
        raise Suspended

    def warn(self, text: str) -> None:
        self._context.warn(text)

    def refuse(self, why: str) -> NoReturn:
        raise HpcrunError(
            f"The loop cannot go on from this evaluation's checkpoint: {why}. Undo that change, or "
            "resume with --errored restart."
        )


class InAttached(InEvaluation):
    """The `Site` of a loop in an attached process."""

    def __init__(self, context: "AttachedContext") -> None:
        super().__init__(context)
        self.always_saves_end = True  # whatever has started it may be stopped before its own end
        self._rank = context

    def new_schedule(self) -> Schedule:
        return AgreedSchedule(self._rank.settings.checkpoint_every_s, time.monotonic(), self._rank)

    def note_time_left(self, seconds: float) -> None:
        self._rank.note_time_left(seconds)

    def suspend(self) -> NoReturn:
        self._rank.pause()

    def refuse(self, why: str) -> NoReturn:
        restart = "--from-top" if self._rank.is_of_script else "--errored restart"
        raise HpcrunError(
            f"The loop cannot go on from its checkpoint: {why}. Undo that change, or resume with "
            f"{restart}."
        )
