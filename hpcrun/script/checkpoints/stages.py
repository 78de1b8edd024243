"""The script's checkpoints. Each `restore`, `drive`, outermost `loop` or trainer opens a stage."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.randomness import Scope
from hpcrun.model.checkpoints import (
    REPEATS_OF_OWN_WORK,
    ends_own_work,
    holds_own_work,
    starting_points,
)
from hpcrun.model.errors import Damaged, HpcrunError
from hpcrun.model.records import Checkpointed, StageBegan, StartedOver, Stored
from hpcrun.model.settings import RULES
from hpcrun.pickling import pickles, rules
from hpcrun.pickling.rules import Rules
from hpcrun.script.long_job.progress import LongJobProgress
from hpcrun.script.runtime import Runtime
from hpcrun.store import trainer_files
from hpcrun.store.layout import FORMAT, RunDirectory
from hpcrun.worker import offer
from hpcrun.worker.context import NO_STAGE

if TYPE_CHECKING:
    from hpcrun.script.checkpoints.changed_default import ChangedDefault

_FIRST_OUTLINE_NODES = 20_000  # later stages get fewer, since a script may open thousands
_LEAST_OUTLINE_NODES = 200
_START_OVER = (
    "To start this stage over, add --on-divergence recompute: its old checkpoints are then kept."
)
# A stage that has spent this long between its evaluations holds own work. An example is a training
# that validates by `map`.
OWN_WORK_S = 60.0


@dataclass
class Stage:
    """The part of a script from the opening of one stage to that of the next."""

    number: int
    opened_at: int = 0  # the number of submissions before it
    origin: str = ""  # the fingerprint of how it began; only checkpoints with that are its own
    last_saved_at: int = -1  # the number of submissions at its latest checkpoint
    repeats: int = 0  # how many more checkpoints it has made at that same number
    holds_own_work: bool = False
    busy_since: float = 0.0  # by `_busy_clock`, as if all attempts had been one
    # These two are recorded with its first checkpoint, so an attempt that ends before that changes
    # nothing: the outline of its default, and the stages whose checkpoints are to be set aside.
    outline: bytes | None = None
    starting_over: list[int] = field(default_factory=list)


class Restored(NamedTuple):
    """A checkpoint that has been read."""

    checkpoint: Checkpointed
    state: Any
    ours: dict[str, Any]  # what `save` has put beside the state


class UnloadableCheckpoint(HpcrunError):
    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"The checkpoint cannot be loaded: {cause}. Put back what it needs, or resume with "
            "--from-top."
        )
        self.cause = cause


class Stages:
    """Opens stages, and saves and restores their checkpoints.

    Without `randomness` this is plain Python, and nothing is saved.
    """

    def __init__(self, runtime: Runtime, randomness: Scope | None, from_top: bool) -> None:
        self.runtime = runtime
        self.randomness = randomness
        self.long_job = LongJobProgress(runtime)
        self._from_top = from_top
        self.opened = 0  # how many stages
        self._current: Stage | None = None

    @property
    def _submitted(self) -> int:
        return self.runtime.session.place.submitted

    @property
    def has_restored(self) -> bool:
        """Whether the script has called `restore`."""
        return self._current is not None

    def restore(self, default: Any) -> Any:
        """Open a stage for `hpcrun.restore`, and return its saved state or else `default`."""
        self._current, restored = self.begin(default)
        state = self._state_of(restored) if restored else default
        is_from_own_work = restored is not None and not self.runtime.session.replaying
        self.long_job.begin(state, is_from_own_work)
        return state

    def begin(self, default: Any) -> tuple[Stage, Restored | None]:
        """Open a stage, and move to its checkpoint if it has one."""
        stage = self.open(lambda _: default)
        restored = None
        if self.randomness:
            self.randomness.open_stage()
            restored = self._read_for_default(stage, default)
        if restored:
            self._go_on_from(stage, restored)
        return stage, restored

    def checkpoint(self, state: Any) -> None:
        """Save the state for `hpcrun.checkpoint`, and suspend the script if its time is up."""
        stage = self._current
        if stage is None:
            raise HpcrunError(NO_STAGE)
        began = time.monotonic()
        self.keep(stage, state, extra=None, progress=state)
        self.long_job.after_checkpoint(state, stage.repeats + 1, began)

    def keep(
        self, stage: Stage, state: Any, extra: Any, progress: Any, folder: Path | None = None
    ) -> Stored | None:
        """Like `save`, and also note whether the checkpoint holds own work, and how much.

        `progress` stands for how far the script is: it must differ whenever the script has got
        further.
        """
        self.runtime.halt.check()
        self.runtime.diagnostics.check_checkpoint(state, self.runtime.session.replaying)
        stage.repeats = stage.repeats + 1 if stage.last_saved_at == self._submitted else 0
        stage.last_saved_at = self._submitted
        stage.holds_own_work = stage.holds_own_work or self._shows_own_work(stage, progress)
        own_s = functools.partial(self.long_job.seconds_in, progress)
        return self.save(stage, state, extra, own_s=own_s, folder=folder)

    def open(self, beginning: Callable[[Rules], Any]) -> Stage:
        """Make the next `Stage` and find its origin, without reading a checkpoint.

        `beginning` gives what the stage starts from, as it is compared under some rules.
        """
        runtime = self.runtime
        runtime.halt.check()
        self.opened += 1
        stage = Stage(self.opened, self._submitted, busy_since=self._busy_clock())
        if self._from_top:
            stage.starting_over = self._this_and_later(stage)
        if not runtime.session.is_supervised:
            return stage
        # A script with a stage of its own does not let the processes that it starts attach to it.
        offer.withdraw()
        stage.origin = self.origin(beginning, rules.current())
        if self._has_other_origin(stage):
            # A name that has been ignored since must not cost the stage its checkpoints.
            recorded = {checkpoint.origin for checkpoint in self.kept(stage)}
            for earlier_rules in rules.current().earlier():
                origin = self.origin(beginning, earlier_rules)
                if origin in recorded:
                    stage.origin = origin
                    break
        runtime.diagnostics.check_stage(
            stage.number, stage.opened_at, lambda: beginning(rules.current())
        )
        return stage

    def origin(self, beginning: Callable[[Rules], Any], under: Rules) -> str:
        """The fingerprint of the seed, of the script's place, and of what a stage starts from."""
        seed = self.randomness.name if self.randomness else None
        return fingerprint((seed, self._submitted, beginning(under)), under)

    def kept(self, stage: Stage) -> list[Checkpointed]:
        """The stage's recorded checkpoints, of any origin. With `--from-top` there are none."""
        return [] if self._from_top else self.runtime.history.checkpoints.get(stage.number, [])

    def load_search(self, stage: Stage) -> tuple[Any, Any] | None:
        """Move to a checkpoint of a `drive`, and return its search and the extra saved with it."""
        if self._has_other_origin(stage):
            what = "The fresh search, or its function, differs from an earlier attempt's"
            self.runtime.link.notice(f"{what}, so stage {stage.number} replays from its top.")
        restored = self._read(stage, stage.origin)
        if restored is None:
            return None
        self._go_on_from(stage, restored)
        return self._state_of(restored), restored.ours["extra"]

    def _state_of(self, restored: Restored) -> Any:
        """The state for the script to go on with, in place of its own objects."""
        saved_globals = restored.ours["saved_globals"]
        saved_globals.rebind_parts_of(restored.state)
        saved_globals.warn_of_changes(fingerprint, self.runtime.diagnostics.warn)
        return restored.state

    def save(
        self,
        stage: Stage,
        state: Any,
        extra: Any = None,
        label: str = "state",
        own_s: Callable[[], float] = lambda: 0.0,
        folder: Path | None = None,
    ) -> Stored | None:
        """Write a checkpoint, record it, and return where it is. Plain Python and replay make none.

        The files in `folder`, which a trainer has written, become a part of it. `own_s` gives the
        seconds of own work since the last checkpoint.
        """
        runtime = self.runtime
        if not self.randomness:
            return None
        if runtime.session.replaying:
            runtime.failures.commit()
            return None
        runtime.link.flush_files()  # a resume does not write again what came before the checkpoint
        # This is what hpcrun itself needs to go on from here, beside the user's state.
        ours = {
            "randomness": self.randomness.snapshot(),
            "stages": self.opened,
            "idle": runtime.session.place.empty_polls,
            "extra": extra,
            **self.long_job.reports_as_saved(),
            "busy_s": self._busy_clock() - stage.busy_since,
        }
        stored = runtime.link.put_checkpoint(
            lambda file: pickles.dump_checkpoint(state, ours, file, label)
        )
        if folder and runtime.config:
            stored = trainer_files.added_to(stored, RunDirectory.at(runtime.config.root), folder)
        runtime.failures.commit()
        runtime.diagnostics.commit()
        self._record_beginning(stage)
        record = Checkpointed(
            stage=stage.number,
            origin=stage.origin,
            submitted=runtime.session.place.submitted,
            observed=runtime.session.place.observed,
            repeats=stage.repeats,
            state=stored,
            own_s=own_s(),
            format=FORMAT,
            holds_own_work=stage.holds_own_work,
        )
        runtime.link.send(record)
        runtime.link.flush()
        return stored

    def _read_for_default(self, stage: Stage, default: Any) -> Restored | None:
        """Read the checkpoint that a stage with this default goes on from, if there is one.

        If the default has changed, checkpoints are used only if the change is ignored or they hold
        own work.
        """
        if not self._has_other_origin(stage):
            kept = self.kept(stage)
            if not kept or kept[-1].format < 3:
                stage.outline = _outline_of(default, stage)
            return self._read(stage, stage.origin)

        from hpcrun.script.checkpoints.changed_default import ChangedDefault  # few attempts need it

        change = ChangedDefault(self.runtime, self.kept(stage), default, stage.origin)
        if change.is_harmless:
            stage.origin = change.origin
            return self._read(stage, stage.origin)
        if not change.holds_own_work:
            self.runtime.link.notice(change.replay_notice())
            stage.starting_over = [stage.number]
        elif restored := self._read_despite(change, stage):
            stage.origin = change.origin  # so that undoing the edit ends the warning
            return restored
        stage.outline = _outline_of(default, stage)
        return None

    def _read_despite(self, change: "ChangedDefault", stage: Stage) -> Restored | None:
        """Read a checkpoint although the default has changed, since it has the only copy of work.

        If it does not fit the new default, the script diverges or the stage starts over.
        """
        assert self.randomness
        if obstacle := change.obstacle():
            self._diverge_or_start_over(stage, obstacle)
            return None
        before = self.randomness.snapshot()
        try:
            restored = self._read(stage, change.origin)
        except UnloadableCheckpoint as error:
            misfits = [f"it cannot be loaded: {error.cause}"]
        else:
            if restored is None:  # none can be used
                return None
            fit = change.fit(restored.state)
            if not fit.misfits:
                change.go_on(restored.state, fit)
                return restored
            misfits = fit.misfits
        self.randomness.rewind(before)  # a library may have drawn from it to rebuild a model
        self._diverge_or_start_over(stage, change.refusal(misfits))
        return None

    def _shows_own_work(self, stage: Stage, state: Any) -> bool:
        """Whether a replay could come to this state only by doing work again."""
        if not self.randomness:
            return False
        if self._submitted == stage.opened_at:  # a loop may begin by saving its very default
            return self.origin(lambda _: state, rules.current()) != stage.origin
        busy_s = self._busy_clock() - stage.busy_since
        return stage.repeats >= REPEATS_OF_OWN_WORK or busy_s > OWN_WORK_S

    def _busy_clock(self) -> float:
        """A clock that stands still while the script waits for evaluations."""
        return time.monotonic() - self.runtime.inbox.waited_s

    def _this_and_later(self, stage: Stage) -> list[int]:
        return [number for number in self.runtime.history.checkpoints if number >= stage.number]

    def _diverge_or_start_over(self, stage: Stage, why: str) -> None:
        runtime = self.runtime
        if not runtime.session.recompute:
            runtime.halt.diverge(why)
        runtime.link.notice(
            f"Stage {stage.number} cannot go on from its checkpoint, and starts over."
        )
        stage.starting_over = self._this_and_later(stage)
        if runtime.session.replaying:
            self._record_beginning(stage)
            runtime.session.supersede_the_rest()

    def _has_other_origin(self, stage: Stage) -> bool:
        """Whether the stage has checkpoints, and none of them began as the stage does now."""
        kept = self.kept(stage)
        return bool(kept) and all(checkpoint.origin != stage.origin for checkpoint in kept)

    def _read(self, stage: Stage, origin: str) -> Restored | None:
        """Load the best usable checkpoint with that origin, or return None."""
        runtime = self.runtime
        of_origin = [checkpoint for checkpoint in self.kept(stage) if checkpoint.origin == origin]
        if runtime.session.recompute:  # the newest gives up the least, and nothing need be tested
            usable = of_origin[::-1]
        else:
            usable = starting_points(of_origin, stage.opened_at, runtime.history.submitted)
        for checkpoint in usable:
            why = runtime.other_pythons.why_checkpoint_is_unusable(stage.number, checkpoint.state)
            if why and holds_own_work(checkpoint, stage.opened_at):
                self._diverge_or_start_over(stage, f"{why}\n{_START_OVER}")
                return None
            if why:
                runtime.link.notice(
                    f"The checkpoint of stage {stage.number} holds bytecode of another Python, so "
                    "the stage replays from its top."
                )
                return None
            try:
                file = runtime.link.open(checkpoint.state)
            except Damaged as error:
                runtime.link.notice(f"{error}, so the script goes on from an earlier point.")
                continue
            try:
                return Restored(checkpoint, *pickles.load_checkpoint(file))
            except Exception as error:
                raise UnloadableCheckpoint(error) from None
        if any(ends_own_work(checkpoint, stage.opened_at) for checkpoint in usable):
            stage.starting_over = [stage.number]
        return None

    def _go_on_from(self, stage: Stage, restored: Restored) -> None:
        """Set the generators, the counts and the place in the replay to those of the checkpoint."""
        assert self.randomness
        checkpoint, _, ours = restored
        self.randomness.rewind(ours["randomness"])
        self.opened = ours["stages"]
        self.long_job.restore_reports(ours)
        self.runtime.session.skip_to(checkpoint, ours["idle"])
        self.runtime.diagnostics.watch_restored_functions(ours["saved_globals"].functions)
        stage.last_saved_at = checkpoint.submitted
        stage.repeats = checkpoint.repeats
        stage.holds_own_work = holds_own_work(checkpoint, stage.opened_at)
        stage.busy_since = self._busy_clock() - ours.get("busy_s", 0.0)

    def _record_beginning(self, stage: Stage) -> None:
        """Record the stage's outline and the checkpoints that it sets aside, only once."""
        link = self.runtime.link
        set_aside = []
        for number in stage.starting_over:
            set_aside += [old.state for old in self.runtime.history.checkpoints.pop(number, [])]
        if set_aside:
            link.send(StartedOver(set_aside))
        stage.starting_over = []
        if stage.outline is not None:
            link.send(StageBegan(stage.origin, stage.opened_at, link.put(stage.outline)))
            stage.outline = None


def _outline_of(default: Any, stage: Stage) -> bytes:
    """An outline by which a later attempt names a difference.

    Make it before the script changes the default in place.
    """
    from hpcrun.identity import outline

    nodes = max(_LEAST_OUTLINE_NODES, _FIRST_OUTLINE_NODES // stage.number)
    return outline.store(default, Rules(RULES, rules.current().ignored), nodes, elements=False)
