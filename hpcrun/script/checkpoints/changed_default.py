"""A `restore` whose default is not the one that its checkpoints began with."""

import contextlib
from typing import Any

from hpcrun.identity.difference import Difference, differences
from hpcrun.identity.outline import LiveNode, StoredNode
from hpcrun.identity.paths import IgnoredPaths, steps_of
from hpcrun.model.checkpoints import holds_own_work
from hpcrun.model.errors import Damaged
from hpcrun.model.records import Checkpointed
from hpcrun.model.settings import RULES
from hpcrun.model.units import plural
from hpcrun.pickling import rules
from hpcrun.script.checkpoints.fitting import Fit
from hpcrun.script.replay import difference_report
from hpcrun.script.runtime import Runtime

_MOST_NAMED = 5
_WAYS_ON = (
    "To go on from the checkpoint, undo that. To start this stage over, add --on-divergence "
    "recompute: its old checkpoints are then kept."
)


class ChangedDefault:
    """Finds how a default has changed, and whether the stage's checkpoints can still be used.

    It also makes the messages that say so.
    """

    def __init__(
        self, runtime: Runtime, kept: list[Checkpointed], default: Any, new_origin: str
    ) -> None:
        self.origin = kept[-1].origin
        self._runtime = runtime
        self._stage = kept[-1].stage
        self._checkpoints = [checkpoint for checkpoint in kept if checkpoint.origin == self.origin]
        self._default = default
        self._new_origin = new_origin
        self._ignored = IgnoredPaths(rules.current().ignored)
        began = runtime.history.beginning(self.origin)
        if began:
            self._opened_at = began.submitted
        else:  # the stage is from before format 3
            self._opened_at = min(runtime.session.place.submitted, self._checkpoints[0].submitted)
        # How this default differs from the earlier one. None if that one is not on record.
        self._differences: list[Difference] | None = None
        with contextlib.suppress(Damaged):
            if began:
                earlier = StoredNode.load(runtime.link.get(began.default))
                found = differences(earlier, _node(default), "state", self._ignored)
                self._differences = difference_report.collected(found)

    @property
    def is_harmless(self) -> bool:
        """Whether nothing differs but what the user ignores."""
        return self._differences == [] and not self.obstacle()

    @property
    def holds_own_work(self) -> bool:
        """Whether the checkpoints hold work of the script's own, which a replay must do again."""
        return any(holds_own_work(one, self._opened_at) for one in self._checkpoints)

    def obstacle(self) -> str | None:
        """A message if the checkpoints belong to another history, or else None.

        They do if the seed, the order of the stages or the number of evaluations before this one
        has changed.
        """
        if self._runtime.has_other_seed:
            return (
                f"The checkpoint of stage {self._stage} was made with another seed. Leave --seed "
                "out to go on from it. To start over with this seed, add --on-divergence "
                "recompute: the old checkpoints are then kept."
            )
        for stage, kept in self._runtime.history.checkpoints.items():
            if any(checkpoint.origin == self._new_origin for checkpoint in kept):
                return (
                    f"Stage {self._stage} now has the very default that stage {stage} had, so a "
                    "restore() or loop() seems to have been added, removed or moved. Stages are "
                    f"known by their order alone.\n{_WAYS_ON}"
                )
        submitted = self._runtime.session.place.submitted
        if self._opened_at != submitted:
            return (
                f"Stage {self._stage} now begins after {plural(submitted, 'evaluation')}, and its "
                f"checkpoint began after {self._opened_at:,}.\n{_WAYS_ON}"
            )
        return None

    def fit(self, state: Any) -> Fit:
        """Compare the shape of a checkpoint's `state` with that of the new default."""
        reshaped = None
        if self._differences is not None:
            reshaped = [one.path for one in self._differences if one.reshapes]
        return Fit(_node(state), _node(self._default), reshaped, self._ignored)

    def refusal(self, misfits: list[str]) -> str:
        lines = [
            f"The checkpoint of stage {self._stage} does not fit the default that restore() or "
            "loop() is now given:"
        ]
        lines += [f"  {misfit}" for misfit in misfits[:_MOST_NAMED]]
        if len(misfits) > _MOST_NAMED:
            lines.append(f"  and {len(misfits) - _MOST_NAMED:,} more")
        lines += ["With restore(), a new part can be added after that call instead.", _WAYS_ON]
        return "\n".join(lines)

    def go_on(self, state: Any, fit: Fit) -> None:
        """Warn, and give the restored objects the attributes that edited code will look for."""
        for new in fit.new_attributes:
            vars(new.owner)[new.name] = new.value
        found = self._differences or []
        paths = [difference.path for difference in found]
        if not paths:
            paths = [new.path for new in fit.new_attributes]
        where = f", in {_some_of(paths)}" if paths else ""
        sentences = [
            f"The default given to restore() or loop() differs from the one that stage "
            f"{self._stage} began with{where}.",
            "The script goes on from its checkpoint, with the values that are in there.",
            "To start from the new default, resume with --from-top.",
        ]
        if options := self._ignoring_options():
            sentences.append(f"To turn this warning off, add {options}")
        if self._differences is None:
            details = self._differences_from(state)
        else:
            details = difference_report.listed(found)
        details += [
            f"{new.path} is not in the checkpoint, and is taken from the default"
            for new in fit.new_attributes
        ]
        self._runtime.diagnostics.warn(" ".join(sentences), details)

    def replay_notice(self) -> str:
        what = "The default given to restore() or loop() differs from an earlier attempt's"
        lines = [f"{what}, so stage {self._stage} replays from its top."]
        lines += [f"  {line}" for line in difference_report.listed(self._differences or [])]
        if options := self._ignoring_options():
            lines.append(f"If that does not matter, go on from its checkpoints by adding {options}")
        return "\n".join(lines)

    def _differences_from(self, state: Any) -> list[str]:
        """Where the default differs from the restored state: the edit, and all the work too."""
        found = difference_report.collected(
            differences(_node(state), _node(self._default), "state", self._ignored)
        )
        single = [
            difference for difference in found if difference.is_single and not difference.reshapes
        ]
        return difference_report.listed(single, "in the checkpoint is", "in the default")

    def _ignoring_options(self) -> str:
        """The options that would turn the warning off.

        There are none for a new part: once ignored, it would no longer be taken from the default.
        """
        found = self._differences or []
        paths = difference_report.paths_to_ignore(found)
        is_whole_state = any(len(steps_of(path)) == 1 for path in paths)
        if is_whole_state or any(one.reshapes for one in found):
            return ""
        return difference_report.as_options(paths)


def _node(value: Any) -> LiveNode:
    """The value's outline under the newest rules, whichever rules the run has.

    The outline in `StageBegan` is made in the same way, since no fingerprint depends on it.
    """
    return LiveNode.of(value, rules.Rules(RULES, rules.current().ignored))


def _some_of(paths: list[str]) -> str:
    others = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + others
