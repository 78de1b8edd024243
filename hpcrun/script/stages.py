"""The script's checkpoints. Each `restore` or `drive` opens a stage, which has checkpoints of its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpcrun.ipc.messages import Notice
from hpcrun.model.errors import Damaged, HpcrunError
from hpcrun.model.records import Checkpointed
from hpcrun.pickling import pickles, rules
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.randomness import Scope
from hpcrun.pickling.rules import Rules
from hpcrun.script.own_work import OwnWork
from hpcrun.script.session import Session
from hpcrun.worker.context import NO_STAGE


@dataclass
class Stage:
    """The part of a script from one `restore` or `drive` to the next."""

    number: int
    origin: str = ""  # the fingerprint of how it began; only checkpoints with the same one are its own
    last_saved_at: int = -1  # the number of submissions at its latest checkpoint
    repeats: int = 0  # of checkpoints at that same number


def starting_points(kept: list[Checkpointed], opened_at: int, recorded: int) -> list[Checkpointed]:
    """The checkpoints to resume from, best first.

    Not the newest: replay must cross a whole interval and see the submissions after it match. From the
    newest, a generator that was left out of the state would silently repeat its draws.
    """
    tested = [checkpoint for checkpoint in kept if checkpoint.submitted < recorded][:-1]
    # These hold work that the script did by itself, between submissions. Replay could only redo it.
    own_work = [checkpoint for checkpoint in kept if checkpoint.submitted == opened_at or checkpoint.repeats >= 2]
    return [checkpoint for checkpoint in reversed(kept) if checkpoint in tested + own_work]


class Stages:
    """Without `randomness` this is plain Python, and nothing is kept."""

    def __init__(self, session: Session, randomness: Scope | None, from_top: bool) -> None:
        self.session = session
        self.randomness = randomness
        self.own_work = OwnWork(session)
        self._from_top = from_top
        self._opened = 0
        self._current: Stage | None = None

    def restore(self, default: Any) -> Any:
        self._current = self.open(lambda _: default)
        if self.randomness:
            self.randomness.open_stage()
        restored = self.load(self._current, "The default given to restore()")
        state = default if restored is None else restored[0]
        self.own_work.begin(state, is_from_own_work=restored is not None and not self.session.replaying)
        return state

    def checkpoint(self, state: Any) -> None:
        session, stage = self.session, self._current
        if stage is None:
            raise HpcrunError(NO_STAGE)
        session.check()
        stage.repeats = stage.repeats + 1 if stage.last_saved_at == session.place.submitted else 0
        stage.last_saved_at = session.place.submitted
        began = time.monotonic()
        self.save(stage, state, may_be_own_work=True)
        self.own_work.after_checkpoint(state, stage.repeats + 1, began)

    def open(self, beginning: Callable[[Rules], Any]) -> Stage:
        """`beginning` gives what the stage starts from, as it is compared under some rules."""
        self.session.check()
        self._opened += 1
        if not self.randomness:
            return Stage(self._opened)
        stage = Stage(self._opened, self.origin(beginning, rules.current))
        if (recorded := {checkpoint.origin for checkpoint in self.kept(stage)}) and stage.origin not in recorded:
            # A name that has been ignored since must not cost the stage its checkpoints.
            earlier = (self.origin(beginning, then) for then in rules.current.earlier())
            stage.origin = next(filter(recorded.__contains__, earlier), stage.origin)
        return stage

    def origin(self, beginning: Callable[[Rules], Any], under: Rules) -> str:
        return fingerprint(
            (self.randomness and self.randomness.name, self.session.place.submitted, beginning(under)), under
        )

    def kept(self, stage: Stage) -> list[Checkpointed]:
        return [] if self._from_top else self.session.history.checkpoints.get(stage.number, [])

    def load(self, stage: Stage, beginning: str) -> tuple[Any, Any] | None:
        """Move the session to a checkpoint of `stage`, and return its state and the extra saved with it."""
        session, kept = self.session, self.kept(stage)
        if not self.randomness:
            return None
        if session.changes:
            session.changes.look_around(session.place.submitted)
        ours = [checkpoint for checkpoint in kept if checkpoint.origin == stage.origin]
        if kept and not ours:
            notice = f"{beginning} differs from an earlier attempt's, so stage {stage.number} replays from its top."
            session.link.send(Notice(notice))
        recorded = session.history.submitted
        for checkpoint in ours[::-1] if session.recompute else starting_points(ours, session.place.submitted, recorded):
            try:
                state, kept_with = self._unpickle(session.link.get(checkpoint.state))
            except Damaged as error:
                session.link.send(Notice(f"{error}, so the script goes on from an earlier point."))
                continue
            self.randomness.rewind(kept_with["randomness"])
            self._opened, self.own_work.reports = kept_with["stages"], kept_with.get("reports", 0)
            session.skip_to(checkpoint, kept_with["idle"])
            stage.last_saved_at, stage.repeats = checkpoint.submitted, checkpoint.repeats
            return state, kept_with["extra"]
        return None

    def save(
        self, stage: Stage, state: Any, extra: Any = None, label: str = "state", may_be_own_work: bool = False
    ) -> None:
        session = self.session
        if not self.randomness:
            return
        if session.replaying:
            session.errors.commit()
            return
        kept_with = {
            "randomness": self.randomness.snapshot(),
            "stages": self._opened,
            "idle": session.place.idle,
            "extra": extra,
            "reports": self.own_work.reports,
        }
        stored = session.link.put_checkpoint(pickles.dumps_checkpoint(state, kept_with, label))
        session.errors.commit()
        submitted, observed, _ = session.place
        own_s = self.own_work.seconds_in(state) if may_be_own_work else 0.0
        if session.changes:
            session.changes.commit()
        session.link.send(Checkpointed(stage.number, stage.origin, submitted, observed, stage.repeats, stored, own_s))
        session.link.flush()

    @staticmethod
    def _unpickle(data: bytes) -> Any:
        try:
            return pickles.loads(data)
        except Exception as error:
            raise HpcrunError(
                f"The checkpoint cannot be loaded: {error}. Put back what it needs, or resume with --from-top."
            ) from None
