"""The script's place in the history of its run, and every decision of replay.

A script does two things that are recorded. It submits evaluations, which get their ids in order.
And it makes observations: whatever timing decided, such as which evaluation ended next, or whether
a cancel was in time. A resumed script runs from its top, or from a checkpoint, and the cursor says
of each such call which `Course` it takes.

The cursor is pure: it has no clock, sends nothing and unpickles nothing. `Session` acts on what it
decides, and the simulator drives it in the same way.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple, Protocol

from hpcrun.model.records import Checkpointed, Observed, Rewound, Stored, Submitted

# A poll is a look that does not wait, and it is empty if it finds nothing. An observation is
# recorded with the number of empty polls before it, but a submission is not. So replay allows this
# many before any submission. A script that made more gets an observation of the kind `MANY_POLLS`,
# which is there only to hold their number.
UNRECORDED_POLLS = 100
MANY_POLLS = "idle"  # as the journal spells it


class RecordedHistory(Protocol):
    """What the cursor needs to know of the earlier attempts."""

    submitted: int
    observed: int
    checkpoints: dict[int, list[Checkpointed]]  # by stage

    def observation(self, number: int) -> Observed | None:
        """The observation with this number. None beyond the last one, or if its record is lost."""

    def was_cancelled(self, id: int) -> bool: ...

    def cut_back(self, submitted: int, observed: int, dropped: list[Stored]) -> None: ...


class Place(NamedTuple):
    """How far the script has got. A replay passes through the places of the earlier attempts."""

    submitted: int
    observed: int
    empty_polls: int  # the polls that have found nothing since the last submission or observation


class Signature(NamedTuple):
    """What a call is known by, in the words of its `Submitted` record."""

    function: str  # its name
    bound: str  # the fingerprint of the data that is bound to the function
    fingerprint: str  # the candidate's fingerprint


class Course(Enum):
    FOLLOW = "follow"  # the call is the recorded one, and gets the recorded answer
    EXTEND = "extend"  # the record has no answer, so the call is made live and recorded
    DIVERGE = "diverge"  # the call contradicts the record, so the attempt must end
    SUPERSEDE = "supersede"  # it contradicts a record that may be given up: `cut`, and then extend


class Decision(NamedTuple):
    course: Course
    # With FOLLOW, what an observation saw. None for a poll that found nothing.
    seen: Any = None
    # With DIVERGE and SUPERSEDE, how a submission differs. None if it is the seed that differs.
    mismatch: Any = None


_FOLLOW = Decision(Course.FOLLOW)
_EXTEND = Decision(Course.EXTEND)


class Cursor:
    """Moves through the recorded history as the script makes its calls. Nothing else moves it."""

    def __init__(
        self, history: RecordedHistory, recompute: bool = False, has_other_seed: bool = False
    ) -> None:
        self._history = history
        # The user allows what the script contradicts to be superseded, in place of a divergence.
        self.recompute = recompute
        # The record was made with another seed, so none of its submissions is this script's.
        self._has_other_seed = has_other_seed
        # The three parts of `place`. The number of submissions is also the id of the next one.
        self.submitted = 0
        self.observed = 0
        self.empty_polls = 0
        # The checkpoints from which this attempt has gone on, in that order.
        self.restored: list[Checkpointed] = []
        self.has_left_out = False  # the script has passed over some recorded evaluations
        # The history has been cut at the script's place, and grows from there.
        self._has_cut = False

    @property
    def place(self) -> Place:
        return Place(self.submitted, self.observed, self.empty_polls)

    @property
    def replaying(self) -> bool:
        """Whether the record holds any submission or observation beyond this place."""
        history = self._history
        return self.submitted < history.submitted or self.observed < history.observed

    @property
    def has_submissions_left(self) -> bool:
        return self.submitted < self._history.submitted

    # A submission is `begin_submission` and `decide_submission`, then for a new one `extend` and
    # `record_many_polls`, and at last `count_submission`.

    def begin_submission(self) -> Observed | None:
        """Account for the empty polls before a submission. Returns their record, if one is due."""
        if not self.replaying:
            return self.record_many_polls()
        upcoming = self._history.observation(self.observed)
        if upcoming and upcoming.kind == MANY_POLLS and upcoming.submitted <= self.submitted:
            self._count_observation()
        return None

    def record_many_polls(self) -> Observed | None:
        """The record of the empty polls before a new submission, if replay would not allow so many.

        Those polls may have been replayed, from a record that this very submission has cut off.
        """
        if self.empty_polls > UNRECORDED_POLLS and not self.replaying:
            return self.record_observation(MANY_POLLS, None)
        return None

    def decide_submission(
        self,
        recorded: Submitted | None,
        signature: Signature,
        compare_parts: Callable[[Submitted], object | None],
    ) -> Decision:
        """Compare a call with the record, and say which course it takes.

        `recorded` is the submission that has the next id, or None if there is no usable one.

        Signatures may differ in what does not count, such as a part that the user ignores. So where
        they do, `compare_parts` has the last word: it returns the mismatch, or None.
        """
        if recorded is None:
            return _EXTEND
        if self._has_other_seed:
            return Decision(self._course_at_contradiction())
        if signature == (recorded.function, recorded.bound, recorded.fingerprint):
            return _FOLLOW
        mismatch = compare_parts(recorded)
        if mismatch is None:
            return _FOLLOW
        return Decision(self._course_at_contradiction(), mismatch=mismatch)

    def extend(self, id: int) -> Rewound | None:
        """Cut the history, if need be, for a new submission. Returns the record of that `cut`.

        The first submission beyond the recorded ones ends the replay, since an observation or a
        checkpoint that is still on record beyond this place was made without it. A submission that
        only stands in for a damaged record ends nothing.
        """
        if self._has_cut or id < self._history.submitted:
            return None
        return self.cut()

    def count_submission(self) -> None:
        self.submitted += 1
        self.empty_polls = 0

    def skip_id(self) -> None:
        self.submitted += 1

    def leave_out_until(self, id: int) -> None:
        """Move on to `id`, past recorded evaluations that the script has left out.

        The observations that are still on record are mostly of those evaluations, so they are given
        up.
        """
        self.submitted = id
        self.has_left_out = True
        self._history.cut_back(self._history.submitted, self.observed, [])

    def may_run(self, id: int) -> bool:
        """Whether an unfinished evaluation may start. It may not if replay is yet to cancel it."""
        return not (self.replaying and self._history.was_cancelled(id))

    # An observation is `decide_observation`, and unless that follows the record, a live look and
    # then `count_look`.

    def decide_observation(
        self, kind: str, blocking: bool, fits: Callable[[Any], bool]
    ) -> Decision:
        """Say which course an observation takes, and move past it if it follows the record.

        A `blocking` one waits for something, and so takes the next recorded one however early it
        comes. Any other is a poll, which finds nothing as often as it did in the record. `fits`
        says whether a recorded value makes sense to the caller.
        """
        upcoming = self._history.observation(self.observed)
        if upcoming and upcoming.kind == kind:
            is_due = blocking or self._has_reached(upcoming)
            if is_due and fits(upcoming.value):
                self._count_observation()
                return Decision(Course.FOLLOW, seen=upcoming.value)
        if not self.replaying:
            return _EXTEND
        if not blocking and self.empty_polls < self._empty_polls_allowed(upcoming):
            self.empty_polls += 1
            return _FOLLOW
        if upcoming is None:  # its record is lost, or the script has never waited here before
            return _EXTEND
        return Decision(self._course_at_contradiction())

    def count_look(self, kind: str, blocking: bool, seen: Any) -> Observed | None:
        """Take in what a live look has seen. Returns its record, unless it saw nothing.

        A blocking look that sees nothing has set aside what it waited for, and is no poll.
        """
        if seen is not None:
            return self.record_observation(kind, seen)
        if not blocking:
            self.empty_polls += 1
        return None

    def record_observation(self, kind: str, seen: Any) -> Observed:
        record = Observed(self.observed, self.submitted, self.empty_polls, kind, seen)
        self._count_observation()
        return record

    def count_empty_poll(self) -> None:
        self.empty_polls += 1

    def is_before_next_observation(self) -> bool | None:
        """Whether the record has more submissions or empty polls before its next observation.

        None if it has no next one.
        """
        upcoming = self._history.observation(self.observed)
        if upcoming is None:
            return None
        return not self._has_reached(upcoming)

    def skip_to(self, checkpoint: Checkpointed, empty_polls: int) -> None:
        """Move on to the place of a checkpoint whose state the script has restored."""
        self.submitted = checkpoint.submitted
        self.observed = checkpoint.observed
        self.empty_polls = empty_polls
        self.restored.append(checkpoint)

    def decide_end(self) -> Course:
        """Say whether the script, which has ended by itself, follows the record or diverges.

        It may end before the record does, but not straight from a checkpoint: if its budget was
        lowered, the state that it has restored is from later than it asks for.
        """
        is_at_checkpoint = bool(self.restored) and self.restored[-1].submitted == self.submitted
        if is_at_checkpoint and self.has_submissions_left:
            return Course.DIVERGE
        return Course.FOLLOW

    def cut(self) -> Rewound | None:
        """Give up all that is on record beyond this place. Returns the record of that, if any."""
        dropped = self._checkpoints_beyond()
        gives_up_something = bool(dropped) or self.replaying
        self._history.cut_back(self.submitted, self.observed, dropped)
        self._has_cut = True
        if gives_up_something:
            return Rewound(self.submitted, self.observed, dropped)
        return None

    def _checkpoints_beyond(self) -> list[Stored]:
        """The checkpoints that a cut at this place gives up."""
        last_sound = self.submitted
        if self.has_submissions_left:
            # A checkpoint at this very place, which the replay has passed without reading it, may
            # hold the state that led to the submission which is being given up.
            last_sound -= 1
        return [
            checkpoint.state
            for kept in self._history.checkpoints.values()
            for checkpoint in kept
            if checkpoint not in self.restored
            and (checkpoint.submitted > last_sound or checkpoint.observed > self.observed)
        ]

    def _course_at_contradiction(self) -> Course:
        """Diverge, unless the user allows superseding or no submission is left on record.

        Where only observations are left, giving them up loses no work.
        """
        if self.has_submissions_left and not self.recompute:
            return Course.DIVERGE
        return Course.SUPERSEDE

    def _has_reached(self, observation: Observed) -> bool:
        return (observation.submitted, observation.idle) <= (self.submitted, self.empty_polls)

    def _empty_polls_allowed(self, upcoming: Observed | None) -> int:
        """How many empty polls the script may make at this place and still follow the record."""
        allowed = 0
        if upcoming and upcoming.submitted == self.submitted:
            allowed += upcoming.idle
        if self.has_submissions_left:
            allowed += UNRECORDED_POLLS
        return allowed

    def _count_observation(self) -> None:
        self.observed += 1
        self.empty_polls = 0
