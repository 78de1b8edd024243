"""A loop that is running, and the nest of loops that it is in.

An inner loop's checkpoint is not enough to go on from: the outer loop's item must run again up to
that inner loop, and on the state that it had then. So each checkpoint holds, as a pickle, the one
before it that is still needed, and those form a *chain*. A resume runs the code from the outermost
loop's start, and whenever a loop begins that has the next checkpoint of the chain, it jumps there.
An inner loop that has left none runs again.
"""

import functools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from hpcrun.identity.fingerprint import fingerprint
from hpcrun.ipc.attaching import END_OF_LOOP
from hpcrun.pickling import pickles
from hpcrun.pickling.in_place import InPlace, Misfit
from hpcrun.script.loops import items
from hpcrun.script.loops.schedule import Decision
from hpcrun.script.loops.sites import Loaded, LoopRecord, ReadPickle, Site
from hpcrun.store import streams
from hpcrun.system.time_budget import TimeBudget

# Which loop of a nest it is. Each loop round it adds two numbers: that of its current item, and how
# many loops have begun in that item before. The outermost loop's address is ().
Address = tuple[int, ...]

_WALKING_SHARE = 0.02  # the share of the time for going over the state as inner loops begin
# So many inner loops of a nest go over their state, whatever time that takes.
_ALWAYS_WALKED = 8


class Nest:
    """What an outermost loop shares with those inside it."""

    def __init__(self, site: Site, default: dict[str, Any]) -> None:
        self.site = site
        self.chain = _chain_of(site.open(default))  # the checkpoints that are yet to be come to
        self.latest: ReadPickle | None = None  # the newest checkpoint that was saved or restored
        self.outermost_place = site.place()  # at the outermost loop's last checkpoint or start
        self._walks = 0
        self._walking = TimeBudget(_WALKING_SHARE, saves_up=True)
        self.schedule = site.new_schedule()

    def pop_checkpoint_for(self, address: Address) -> Loaded | None:
        if self.chain and self.chain[0].record["address"] == address:
            return self.chain.popleft()
        return None

    def state_of_inner_loop(self, named: dict[str, Any], is_needed: bool) -> InPlace | None:
        """Go over an inner loop's state, so that it can be saved or restored in place.

        Returns None if inner loops begin too often for that. They are then too brief to need
        saving.
        """
        is_cheap = self._walks < _ALWAYS_WALKED or self._walking.is_due()
        if not (is_needed or is_cheap or self.schedule.inner_loops_always_save):
            return None
        began = time.monotonic()
        state = InPlace(named)
        self._walks += 1
        self._walking.spend(time.monotonic() - began)
        return state

    def give_up_chain_before(self, item: float) -> None:
        """Drop the chain, with a warning, if it goes on in an outermost item before `item`.

        The outermost loop has come to `item`, so no loop in an earlier one can begin.
        """
        if self.chain and self.chain[0].record["address"][0] < item:
            self.chain.clear()
            self.site.warn(
                "The script did not come to the inner loop that its checkpoint was made in, so it "
                "has done that part of the work again."
            )


def _chain_of(last: Loaded | None) -> deque[Loaded]:
    """Unpickle the checkpoints that lie inside `last`, and return the chain, oldest first."""
    chain = deque([last] if last else [])
    while chain and (blocks := chain[0].record["earlier"]):
        state, ours = pickles.load_checkpoint(streams.file_of(blocks))
        chain.appendleft(Loaded(state, ours, functools.partial(list, blocks)))
    return chain


def _joined(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    """An inner loop's state includes the outer one's. A name that is taken gets an underscore."""
    named = dict(outer)
    for name, value in inner.items():
        while named.setdefault(name, value) is not value:
            name += "_"
    return named


class RunningLoop:
    """One pass over an iterable. `stack` holds the loops that are running here, outermost first."""

    def __init__(
        self,
        iterable: Iterable[Any],
        named: dict[str, Any],
        stack: "list[RunningLoop]",
        site: Site | None,
    ) -> None:
        """Only an outermost loop needs a `site`."""
        self._iterable = iterable
        self._stack = stack
        self._outer = list(stack)
        self._inner_loops: int = 0  # that have begun in this item
        if stack:
            outer = stack[-1]
            self._nest: Nest = outer._nest
            self._named: dict[str, Any] = _joined(outer._named, named)
            self._address: Address = (*outer._address, outer.done, outer._inner_loops)
            outer._inner_loops += 1
            self._checkpoint = self._nest.pop_checkpoint_for(self._address)
            self._state = self._nest.state_of_inner_loop(self._named, bool(self._checkpoint))
        else:
            assert site
            self._named = named
            self._address = ()
            self._state = InPlace(named)
            self._nest = Nest(site, self._state.by_name())
            self._checkpoint = self._nest.pop_checkpoint_for(self._address)
        # Each checkpoint of this loop holds this one, as the one before it in the chain.
        self._earlier = self._nest.latest
        self._has_saved = False  # in this attempt or an earlier one
        self._must_save = False  # at this item's end, since an inner loop has saved, or could not
        self._item_began = time.monotonic()
        self._next_check_at = self._nest.schedule.next_check_at(self._item_began)
        self.done: int = self._checkpoint.record["done"] if self._checkpoint else 0
        self._began = self._item_began
        self._done_at_start = self.done
        # The number of done items, if the restored checkpoint was made at the loop's end.
        self._end_is_saved_at: int | None = None

    def __iter__(self) -> Iterator[Any]:
        clock = time.monotonic
        item = None
        items_left = self._iterable
        randomness = self._nest.site.randomness
        generators_at_end = None
        self._stack.append(self)
        try:
            if self._checkpoint:
                # If no item is left, the save at the loop's end must still know the last one.
                item, items_left = self._go_on()
                if self._end_is_saved_at is not None:
                    generators_at_end = randomness.snapshot()
            for item in items_left:
                yield item
                self.done += 1
                self._inner_loops = 0
                self._item_began = now = clock()
                if now >= self._next_check_at:
                    self._between_items(item, now)
            # An iterable may draw after its last item, as a DataLoader's sampler does. It has just
            # done so again, although a checkpoint from the loop's end already holds those draws.
            if generators_at_end and self._end_is_saved_at == self.done:
                randomness.rewind(generators_at_end)
            self._at_end(item)
        finally:
            if self in self._stack:  # one that was left by `break` may have been kept alive
                del self._stack[self._stack.index(self) :]

    def _go_on(self) -> tuple[Any, Iterator[Any]]:
        """Jump to the checkpoint. Returns the last item that is done, and those that are left."""
        assert self._checkpoint and self._state
        nest = self._nest
        state, ours, read_pickle, _ = self._checkpoint
        nest.latest = read_pickle
        extra = self._checkpoint.record
        self._checkpoint = None
        rest = items.RemainingItems(self._iterable, self.done, extra["items"], nest.site.randomness)
        try:
            live_by_saved_id = self._state.put_back(state, extra["in_place"])
        except Misfit as misfit:
            nest.site.refuse(str(misfit))
        nest.site.restore_generators_and_reports(ours)
        ours["saved_globals"].relink(live_by_saved_id)
        ours["saved_globals"].warn_of_changes(fingerprint, nest.site.warn)
        if warning := rest.difference():
            nest.site.warn(warning)
        nest.schedule.items = extra["rehearsed_items"]
        self._has_saved = True
        self._end_is_saved_at = self.done if extra["has_ended"] else None
        self._have_outer_loops_save()
        self._began = self._item_began = time.monotonic()
        return rest.last_skipped, rest.items()

    def _between_items(self, item: Any, now: float) -> None:
        nest = self._nest
        schedule = nest.schedule
        outer_item_s = now - self._outer[-1]._item_began if self._outer else math.inf
        is_due = schedule.is_save_due(now, outer_item_s) or self._must_save
        if not self._outer:
            nest.give_up_chain_before(self.done)
        if self._can_save(is_wanted=is_due):
            decision = schedule.decide([*self._address, self.done], is_due, now, outer_item_s)
            self._carry_out(decision, item, has_ended=False)
        self._item_began = now = time.monotonic() if is_due else now
        self._next_check_at = schedule.next_check_at(now)

    def _at_end(self, item: Any) -> None:
        """Save at the loop's end, if it has saved before or its site wants that.

        Without a checkpoint here, a resume would run the items since the last checkpoint again.
        """
        if not self._outer:
            self._nest.give_up_chain_before(math.inf)
        is_wanted = self._has_saved or (self._nest.site.always_saves_end and not self._outer)
        is_wanted = is_wanted and self._end_is_saved_at != self.done
        schedule = self._nest.schedule
        if (is_wanted or schedule.decides_every_end) and self._can_save(is_wanted):
            position = [*self._address, END_OF_LOOP]
            decision = schedule.decide_at_end(position, is_wanted, time.monotonic())
            self._carry_out(decision, item, has_ended=True)

    def _carry_out(self, decision: Decision, item: Any, has_ended: bool) -> None:
        if decision.saves:
            self._save(item, has_ended)
        if decision.stops:
            self._nest.site.suspend()

    def _can_save(self, is_wanted: bool) -> bool:
        """Whether a checkpoint can be made here.

        If one `is_wanted` and only an outer loop can make it, the outer loops are told to save.
        """
        nest = self._nest
        if nest.chain or self._state is None or not nest.site.can_save():
            return False
        # A whole chain is at one place in the run's history, since a resume moves there only once.
        if self._outer and nest.site.place() != nest.outermost_place:
            if is_wanted:
                self._have_outer_loops_save()
            return False
        return True

    def _save(self, item: Any, has_ended: bool) -> None:
        nest = self._nest
        began = time.monotonic()
        assert self._state
        extra: LoopRecord = {
            "address": self._address,
            "done": self.done,
            "has_ended": has_ended,
            "items": items.position_marker(self._iterable, self.done, item),
            "in_place": self._state.details(),
            "earlier": self._earlier() if self._earlier else None,
            "rehearsed_items": nest.schedule.items,
        }
        # The time that is left is that of the outermost loop.
        (self._outer or [self])[0]._note_time_left()
        nest.latest = nest.site.save(self._state.by_name(), extra)
        nest.schedule.count_save(began, time.monotonic())
        if not self._outer:
            nest.outermost_place = nest.site.place()
        self._has_saved = True
        self._must_save = False
        self._have_outer_loops_save()

    def _note_time_left(self) -> None:
        """Estimate this outermost loop's time left, by the items that this attempt has done."""
        done_here = self.done - self._done_at_start
        if done_here and (total := items.length_of(self._iterable)) >= self.done:
            item_s = (self._item_began - self._began) / done_here
            self._nest.site.note_time_left(item_s * (total - self.done))

    def _have_outer_loops_save(self) -> None:
        """Have each outer loop save at the end of its item, which makes the chain short again."""
        for loop in self._outer:
            loop._must_save = True
            loop._next_check_at = 0.0
