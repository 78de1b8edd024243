"""How the ranks of a group come to save at the same step.

A rank must not wait for another at a step that the other may never come to: that one may be in a
collective, and waiting for this one. So the ranks do not meet. Each has a *lease*, up to which it
goes on unasked. A save is planned at a position that no lease has passed, and so every rank asks
there. It saves its part and goes on, and the checkpoint is whole once all parts are in.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from hpcrun.ipc.attaching import AtStep, Go, PartSaved, Position, ShareBlock
from hpcrun.model.records import Stored

# A rank that wants to save waits this long for a slower one to come to the last planned save.
_PATIENCE_S = 2.0
_OUTERMOST = 2  # the length of a position in an outermost loop


@dataclass
class Plan:
    """A checkpoint that is not whole yet. There is one at a time."""

    position: Position
    pauses: bool
    told: set[int] = field(default_factory=set)  # the ranks that have been told to save
    parts: dict[int, PartSaved] = field(default_factory=dict)  # by rank
    blocks: dict[str, Stored] = field(default_factory=dict)  # where each is stored, by digest


class _Question(NamedTuple):
    step: AtStep
    asked_at: float


class Agreement:
    """Answers each rank's `AtStep`, and collects the parts."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.plan: Plan | None = None
        self.can_save = True  # false once no checkpoint can be whole, or can be trusted
        self.wants_pause = False
        self.is_pausing = False  # some rank has been told to pause
        self.is_uneven = False  # inner loops have differed among ranks, so none saves in one
        self.passed_over = 0  # the saves in a row that were wanted while a plan was open
        self._leases: list[Position] = [[] for _ in range(size)]  # by rank
        self._questions: dict[int, _Question] = {}  # by rank

    def absent_ranks(self) -> list[int]:
        """The ranks that have not come to the planned save."""
        return sorted(set(range(self.size)) - self.plan.told) if self.plan else []

    def ask(self, rank: int, step: AtStep, now: float) -> None:
        self._questions[rank] = _Question(step, now)

    def answers(self, now: float) -> list[tuple[int, Go]]:
        """Answer each waiting rank that need wait no longer. Returns the ranks with their answers.

        Call it after anything has happened, and as time passes.
        """
        answered = []
        for rank, question in list(self._questions.items()):
            if not self._must_wait(rank, question, now):
                del self._questions[rank]
                go = self._answer(rank, question.step)
                self._leases[rank] = go.until
                answered.append((rank, go))
        return answered

    def share_block(self, block: ShareBlock) -> Stored:
        """Where a block of this checkpoint is stored: with the first rank that asked about it.

        So a block of data that several ranks hold is written once.
        """
        assert self.plan
        return self.plan.blocks.setdefault(block.digest, block.reference)

    def add_part(self, rank: int, part: PartSaved) -> list[PartSaved] | None:
        """Take a rank's part. Once the last is in, return all in the order of their ranks."""
        assert self.plan
        parts = self.plan.parts
        parts[rank] = part
        if len(parts) < self.size:
            return None
        self.plan = None
        self.passed_over = 0
        in_order = [parts[rank] for rank in range(self.size)]
        self.is_uneven |= all(part.part for part in in_order) and not is_one_step(in_order)
        return in_order

    def _must_wait(self, rank: int, question: _Question, now: float) -> bool:
        """Whether to hold back the answer to a rank that wants to save again before others have."""
        plan = self.plan
        wants_save = question.step.wants_save or self.wants_pause
        if not (self.can_save and plan and rank in plan.told and wants_save):
            return False
        if len(plan.told) == self.size:  # all are writing, which needs nothing of this rank
            return True
        # Some ranks have not come to the planned save, and may be waiting for this one in a
        # collective. So the wait is brief, and there is none once a save has been passed over.
        return not self.passed_over and now < question.asked_at + _PATIENCE_S

    def _answer(self, rank: int, step: AtStep) -> Go:
        """Tell a rank whether to save here and when to ask again. Plan a save if one is wanted."""
        if not self.can_save:
            return Go(step.until)
        if self.plan is None and (step.wants_save or self.wants_pause):
            self.plan = Plan(self._first_free_position(step.position), self.wants_pause)
        plan = self.plan
        if plan is None:
            return Go(step.until)
        if rank in plan.told:
            self.passed_over += step.wants_save
            return Go(step.until)
        if not plan.told:
            plan.pauses = self.wants_pause
        if step.position < plan.position:
            return Go(min(step.until, plan.position))
        plan.told.add(rank)
        self.is_pausing |= plan.pauses
        return Go(step.until, saves=True, pauses=plan.pauses)

    def _first_free_position(self, least: Position) -> Position:
        """The first position, from `least` on, that no rank can have passed without asking.

        If the ranks' inner loops have differed, a position inside one is moved to the outermost
        loop's next item.
        """
        position = max(least, *self._leases)
        if self.is_uneven and len(position) > _OUTERMOST:
            era, outer_item = position[:_OUTERMOST]
            return [era, outer_item + 1]
        return position


def is_one_step(parts: list[PartSaved]) -> bool:
    """Whether all parts were saved at the same step.

    Parts of different steps are no checkpoint, since a collective may lie between them.
    """
    first = parts[0]
    return all((part.stage, part.position) == (first.stage, first.position) for part in parts)
