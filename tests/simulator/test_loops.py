"""Random nests of loops, saved at random items and killed at random steps, on the real code."""

import functools
import io
import random
import time

import pytest
from hpcrun.identity.randomness import Scope
from hpcrun.model.errors import Suspended
from hpcrun.pickling import pickles
from hpcrun.script.loops import running, schedule
from hpcrun.script.loops.schedule import Schedule
from hpcrun.script.loops.sites import Loaded
from hpcrun.system.time_budget import TimeBudget

SEEDS = range(500)


class Site:
    """Keeps the last checkpoint. As in a run, an older one can no longer be read."""

    always_saves_end = True
    randomness = Scope("script", 3)

    def __init__(self, dice):
        self.dice = dice
        self.data = None

    def new_schedule(self):
        return Schedule(None, time.monotonic(), self.should_stop)

    def open(self, default):
        return self.data and Loaded(*pickles.load_checkpoint(io.BytesIO(self.data)), self._reader())

    def restore_generators_and_reports(self, ours):
        random.setstate(ours["random"])

    def place(self):
        return 0

    def can_save(self):
        return True

    def save(self, state, extra):
        self.data = pickles.dumps((state, {"random": random.getstate(), "extra": extra}), "state")
        return self._reader()

    def note_time_left(self, seconds):
        pass

    def should_stop(self, interval_s, save_s):
        return self.dice.random() < 0.02

    def suspend(self):
        raise Suspended

    def warn(self, text):
        raise AssertionError(text)

    def _reader(self):
        data = self.data

        def read():
            assert self.data is data, "that checkpoint has been replaced"
            return [data]

        return functools.cache(read)


def script(site, shape, may_die):
    """Each step depends on all before it, and code round the inner loops reads the state."""
    random.seed(shape)
    stack = []
    state = {"x": 0.0}
    log = []

    def step():
        may_die()
        state["x"] = (state["x"] * 1.1 + random.random()) % 7

    def shuffled(count):
        yield from random.sample(range(count), count)
        random.random()  # PyTorch's `RandomSampler` also draws after its last item

    def nest(depth, **named):
        count = random.randint(0, 4)
        items = random.choice([range, shuffled])(count)
        for item in running.RunningLoop(items, named, stack, site):
            at_start = state["x"]
            log.append(entry := [item])
            step()
            for _ in range(random.randint(0, 2) if depth < 2 else 0):
                own = []
                nest(depth + 1, own=own)
                entry.append((len(own), at_start, state["x"]))
                step()
            if depth:
                named["own"].append(item)
            if random.random() < 0.1:
                break

    nest(0, state=state, log=log)
    return state, log, random.random()


def play(seed, monkeypatch):
    """Returns how many attempts it took."""
    dice = random.Random(seed)
    monkeypatch.setattr(Schedule, "next_check_at", lambda *_: 0.0)
    monkeypatch.setattr(Schedule, "is_save_due", lambda *_: dice.random() < 0.3)
    monkeypatch.setattr(TimeBudget, "is_due", lambda _: dice.random() < 0.8)
    monkeypatch.setattr(schedule, "_ASK_EVERY_S", 0.0)
    monkeypatch.setattr(schedule, "_BRIEF_ITEM_S", 0.0)

    def may_die():
        if dice.random() < 0.05:
            raise Suspended

    unbroken = Site(dice)
    unbroken.should_stop = lambda *_: False
    expected = script(unbroken, seed, lambda: None)
    site = Site(dice)
    for attempt in range(1, 1000):
        try:
            found = script(site, seed, may_die)
        except Suspended:
            continue
        assert found == expected, f"seed {seed}"
        return attempt
    raise AssertionError(f"seed {seed} never ends")


def test_any_nest_ends_as_an_unbroken_one(monkeypatch):
    assert sum(play(seed, monkeypatch) for seed in SEEDS) > 2 * len(SEEDS)


def test_without_the_chain_it_would_not(monkeypatch):
    whole_chain = running._chain_of

    def only_the_last(last):
        chain = whole_chain(last)
        while len(chain) > 2:
            del chain[1]
        if len(chain) == 2:  # the outer loop's item would begin on the inner loop's state
            chain[0].state["state"].update(chain[1].state["state"])
        return chain

    monkeypatch.setattr(running, "_chain_of", only_the_last)
    with pytest.raises(AssertionError):
        for seed in SEEDS:
            play(seed, monkeypatch)
