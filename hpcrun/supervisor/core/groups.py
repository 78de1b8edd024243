"""One group of attached processes, from its first rank's arrival to its last one's end."""

import math
from collections.abc import Callable
from hashlib import blake2b

from hpcrun.ipc import attaching as a
from hpcrun.ipc import messages as m
from hpcrun.ipc.wire import Item
from hpcrun.model.text import first_few
from hpcrun.supervisor.core.agreement import Agreement, is_one_step
from hpcrun.supervisor.core.instructions import DeleteFiles, EndAttached, Instruct, ToAttached
from hpcrun.supervisor.core.owners import Owner

_MOST_RANKS_NAMED = 4
# The user is warned once so many saves were passed over because a checkpoint still lacks parts.
_PASSED_OVER_UNTIL_WARNING = 3
_MEETING_S = 120.0  # a rank that waits this long for rank 0 to begin a stage gets a warning
_EVERY_RANK = "Every rank must call restore, checkpoint and loop, at the same steps."
_UNEVEN = (
    "The ranks were at different steps when they saved, so that checkpoint does not count. Inner "
    "loops save nothing from here on. Give every rank the same number of batches."
)


class Group:
    """Keeps its ranks in step, and turns their parts into its owner's checkpoints."""

    def __init__(
        self,
        number: int,
        owner: Owner,
        first: a.Attach,
        instruct: Instruct,
        warn: Callable[[str], None],
    ) -> None:
        self.number = number
        self.owner = owner
        self.launch = first.launch
        self.size = first.size
        self.links: dict[int, int] = {}  # by rank, the number of its connection
        self.left: set[int] = set()  # the ranks that have ended, or are waiting to be killed
        self.name: str | None = None  # given by rank 0, at its first stage
        self.agreement = Agreement(first.size)
        self._turn = 0  # how many groups of that name the owner has had, this one included
        self._instruct = instruct
        self._warn = warn
        self._opening: dict[int, int] = {}  # by rank, the stage whose checkpoints it waits for
        self._votes: dict[int, str] = {}  # by rank
        self._meeting_since: float | None = None  # since when ranks wait to open a stage or to vote
        self.has_restored = False
        self._is_saver = False  # the owner counts it as a group that can pause at a checkpoint
        self._furthest: a.Position = []
        self._offered_at = 0.0  # when a rank last came further than any had been
        self._saved_at = 0.0

    @property
    def has_ended(self) -> bool:
        return self.left >= self.links.keys()

    def open_stage(self, rank: int, opening: a.OpenStage, now: float) -> None:
        """A rank begins a stage, and waits for `answer` to send it that stage's checkpoints.

        Rank 0's first stage gives the group its name.
        """
        self._opening[rank] = opening.stage
        if rank == 0 and self.name is None:
            self.name = opening.name
            begun = self.owner.tally.begun
            is_same_turn = opening.is_restart and opening.name in begun
            if not is_same_turn:
                begun[opening.name] += 1
            self._turn = begun[opening.name]
            self._offered_at = self._saved_at = now
            self._is_saver = True
            self.owner.count_savers(+1)
            self._warn_if_others_are_unused(self._stage_id(opening.stage))

    def vote(self, rank: int, vote: a.Vote) -> None:
        self._votes[rank] = vote.value

    def ask(self, rank: int, step: a.AtStep, now: float) -> None:
        """A rank has come to a step at which it can save, and waits for `answer`.

        The first rank to come to a step has the owner decide on a pause, since no rank has passed
        that step yet.
        """
        agreement = self.agreement
        plan = agreement.plan
        if plan and rank in plan.told and rank not in plan.parts:  # its save has raised
            self.add_part(rank, a.PartSaved(0, plan.position, part=""), now)
        if step.position > self._furthest and self._is_saver and not agreement.wants_pause:
            agreement.wants_pause = self.owner.should_pause(
                now - self._offered_at, step.save_s, now
            )
            self._furthest = step.position
            self._offered_at = now
        agreement.ask(rank, step, now)

    def add_part(self, rank: int, part: a.PartSaved, now: float) -> None:
        """Take a rank's part. With the last, record the checkpoint, or delete an unsound one."""
        parts = self.agreement.add_part(rank, part)
        if parts is None:
            return
        stored = " ".join(part.part for part in parts if part.part)
        if not all(part.part for part in parts):
            self._instruct(DeleteFiles(stored))
        elif is_one_step(parts):
            self.owner.save(self._stage_id(part.stage), stored, now - self._saved_at, now)
            self._saved_at = now
        else:
            self._instruct(DeleteFiles(stored))
            self._warn(_UNEVEN)

    def leave(self, rank: int, has_failed: bool) -> None:
        """Note that a rank is ending.

        A rank that has failed ends the others, which may be waiting for it in a collective.
        """
        self.left.add(rank)
        if has_failed:
            self.end()
        elif self.has_ended:
            self._warn_if_never_whole(least_passed_over=0)
            # With no collective between them, rank 0 can end before another has even attached.
            # That one must still find this group, or it would wait for a rank 0 in a new one.
            awaits_ranks = self.name is not None and len(self.links) < self.size
            self.agreement.can_save &= awaits_ranks
            self._stop_counting_as_saver()

    def end(self) -> None:
        """End every rank that has not left yet, and save no more."""
        for rank, link in self.links.items():
            if rank not in self.left:
                self._instruct(EndAttached(link))
        self.left.update(self.links)
        self.stop_saving()

    def stop_saving(self) -> None:
        self.agreement.can_save = False
        self._stop_counting_as_saver()

    def _stop_counting_as_saver(self) -> None:
        if self._is_saver and self.owner.is_running():
            self.owner.count_savers(-1)
        self._is_saver = False

    def answer(self, now: float) -> None:
        """Give each waiting rank the answer that is due. Call it also as time passes."""
        if self.name is not None:
            for rank, stage in self._opening.items():
                self.tell(rank, a.Saves(self._checkpoints_of(stage)))
            self._opening.clear()
        if len(self._votes) == self.size:
            values = set(self._votes.values())
            for rank in self._votes:
                self.tell(rank, m.Answer(len(values) == 1 and "" not in values))
            self._votes.clear()
        self._end_if_stuck(now)
        for rank, go in self.agreement.answers(now):
            if go.pauses:
                self.owner.begin_pause()
            self.tell(rank, go)
        self._warn_if_never_whole(_PASSED_OVER_UNTIL_WARNING)

    def tell(self, rank: int, message: Item) -> None:
        self._instruct(ToAttached(self.links[rank], message))

    def _checkpoints_of(self, stage: int) -> list[str]:
        """The group's checkpoints of this stage, the newest first."""
        if not self.agreement.can_save:
            return []
        id = self._stage_id(stage)
        self.owner.tally.opened.add(id)
        found = [stored for its_id, stored in reversed(self.owner.checkpoints()) if its_id == id]
        self.has_restored |= bool(found)
        return found

    def _stage_id(self, stage: int) -> int:
        """The id under which the owner records this stage of the group.

        It is negative, unlike the owner's own stages. How it is derived is part of the disk format.
        """
        named = f"{self.name}/{self._turn}/{stage}".encode(errors="backslashreplace")
        return -1 - int.from_bytes(blake2b(named, digest_size=6).digest(), "big")

    def _warn_if_others_are_unused(self, first_stage: int) -> None:
        stages = {stage for stage, _ in self.owner.checkpoints()}
        if first_stage not in stages and stages - self.owner.tally.opened:
            self._warn(
                "A process has begun from its start, while there are checkpoints that none has "
                "gone on from. A process is known by its file, arguments and working folder. Pass "
                "what changes, such as a port or a date, in an environment variable."
            )

    def _warn_if_never_whole(self, least_passed_over: int) -> None:
        agreement = self.agreement
        if not (agreement.plan and agreement.plan.told):
            return
        if agreement.passed_over >= least_passed_over and (absent := agreement.absent_ranks()):
            self._warn(
                f"A checkpoint counts only with the parts of all {self.size} ranks, and one is "
                f"waiting for those of rank {first_few(absent, _MOST_RANKS_NAMED)}. {_EVERY_RANK}"
            )

    def _end_if_stuck(self, now: float) -> None:
        """End the group if ranks wait for one that has left, and warn of a long wait for rank 0."""
        if not (self._opening or self._votes):
            self._meeting_since = None
            return
        if self._meeting_since is None:
            self._meeting_since = now
        # A long wait for votes is no fault: a rank votes after it has read its part, which may take
        # any time.
        if self._opening and now > self._meeting_since + _MEETING_S:
            self._warn(f"Some ranks have waited long for rank 0 to begin its loop. {_EVERY_RANK}")
            self._meeting_since = math.inf
        if self.left:
            self._warn(f"The ranks were ended, since some never began their loop. {_EVERY_RANK}")
            self._opening.clear()
            self._votes.clear()
            self.end()
