"""When a loop saves, and when it asks whether to stop. Times are given, and no clock is read."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from hpcrun.ipc.attaching import Go, Position
from hpcrun.model.units import is_round_in_binary

# The share of the time that saving may take, unless `--checkpoint-every` is given.
_SAVING_SHARE = 0.02
# Saves are apart by at least this share of the loop's time so far, up to a minute. A month of saves
# that take a millisecond would otherwise fill the journal.
_LOST_SHARE = 0.01
_LONGEST_FLOOR_S = 60.0
_ASK_EVERY_S = 0.1
_BRIEF_ITEM_S = 1.0
_LEASE_S = 0.25  # a rank goes on for about this long between two questions,
_MOST_LEASED_ITEMS = 32  # but for no more items, since later ones may be much slower

# Says whether to save and stop now. It gets the seconds until the next chance to stop, and the
# seconds that a save takes.
ShouldStop = Callable[[float, float], bool]


class Decision(NamedTuple):
    saves: bool
    stops: bool = False


class Schedule:
    """Saves as often as is cheap, or as `--checkpoint-every` says.

    An inner loop's checkpoint holds the outer one's too, and so is larger. So an inner loop puts
    off saving while the outer loop's item may yet be a brief one, at whose end the outer loop
    saves.
    """

    decides_every_end = False  # else a loop's end is passed over, unless it wants to save there
    inner_loops_always_save = False  # else an inner loop that begins very often does not save

    def __init__(self, every_s: float | None, now: float, should_stop: ShouldStop) -> None:
        self._should_stop = should_stop
        self.save_s = 0.0  # what the last save took
        self.items = 0  # only a rehearsal counts them
        self._every_s = every_s
        self._began = now
        self._asked_at = now
        self._saved_at = now
        self._interval_s = _ASK_EVERY_S if every_s is None else every_s

    def next_check_at(self, now: float) -> float:
        """Before this time there is nothing to do between two items."""
        save_at = self._saved_at + self._interval_s
        return min(now + _ASK_EVERY_S, save_at)

    def is_save_due(self, now: float, outer_item_s: float) -> bool:
        """Whether a whole interval has passed, both since the last save and in the outer item.

        `outer_item_s` is how long the outer loop's item has taken, or infinite with no outer loop.
        """
        return min(now - self._saved_at, outer_item_s) >= self._interval_s

    def decide(
        self, position: Position, wants_save: bool, now: float, outer_item_s: float
    ) -> Decision:
        """Decide between two items whether to save, and whether to stop.

        `position` is the loop's address, and its count of items.
        """
        gap_s = now - self._asked_at
        if gap_s < _ASK_EVERY_S or outer_item_s < min(_BRIEF_ITEM_S, self._interval_s):
            return Decision(wants_save)
        self._asked_at = now
        stops = self._should_stop(gap_s, self.save_s)
        return Decision(wants_save or stops, stops)

    def decide_at_end(self, position: Position, wants_save: bool, now: float) -> Decision:
        return Decision(wants_save)

    def count_save(self, began: float, now: float) -> None:
        """Note a save that has just ended, and set the interval to the next one by what it took."""
        self.save_s = now - began
        self._saved_at = now
        self._asked_at += self.save_s  # the gap between two questions is that of the work alone
        if self._every_s is None:
            floor_s = min(_LONGEST_FLOOR_S, _LOST_SHARE * (now - self._began))
            self._interval_s = max(floor_s, self.save_s / _SAVING_SHARE)


class RehearsedSchedule(Schedule):
    """Saves at the same items in every run, so that `check` can compare their checkpoints."""

    inner_loops_always_save = True

    def next_check_at(self, now: float) -> float:
        return 0.0

    def is_save_due(self, now: float, outer_item_s: float) -> bool:
        self.items += 1
        return is_round_in_binary(self.items)


class Rank(Protocol):
    """What `AgreedSchedule` needs of an attached process."""

    # The first number of its positions, which counts its stages and its calls of `checkpoint`.
    era: int
    # The position up to which it may go on without asking the supervisor.
    lease: Position

    def ask_at(self, position: Position, until: Position, wants_save: bool) -> Go: ...


class AgreedSchedule(Schedule):
    """The schedule of an attached process, whose ranks must all save at the same step.

    Its clock only makes it want to save, and the supervisor decides.
    """

    decides_every_end = inner_loops_always_save = True

    def __init__(self, every_s: float | None, now: float, rank: Rank) -> None:
        super().__init__(every_s, now, lambda gap_s, save_s: False)
        self._rank = rank
        self._asked_in: Position = []

    def next_check_at(self, now: float) -> float:
        return 0.0

    def decide(
        self, position: Position, wants_save: bool, now: float, outer_item_s: float
    ) -> Decision:
        position = [self._rank.era, *position]
        if not wants_save and position < self._rank.lease:
            return Decision(saves=False)
        go = self._rank.ask_at(position, self._lease_wanted(position, now), wants_save)
        self._asked_in = position
        self._asked_at = now
        return Decision(go.saves, go.pauses)

    def decide_at_end(self, position: Position, wants_save: bool, now: float) -> Decision:
        return self.decide(position, wants_save, now, outer_item_s=0.0)

    def _lease_wanted(self, position: Position, now: float) -> Position:
        """The position up to which the rank would like to go on without asking again."""
        *loop, done = position
        items = 1
        if self._asked_in[:-1] == loop and now > self._asked_at:
            items_a_second = (done - self._asked_in[-1]) / (now - self._asked_at)
            items = min(_MOST_LEASED_ITEMS, int(items_a_second * _LEASE_S))
        # A longer position comes just after this one, and so before any loop in the next item.
        return [*loop, done + items] if items > 1 else [*position, 0]
