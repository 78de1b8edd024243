"""Ranks with collectives between their steps, on the real agreement. Any may be lost at any point."""

import random
from types import SimpleNamespace

import pytest
from hpcrun.ipc import attaching as a
from hpcrun.model.settings import Settings
from hpcrun.supervisor.core import agreement, groups
from hpcrun.supervisor.core import instructions as i
from hpcrun.supervisor.core.attached import Attachments
from hpcrun.supervisor.core.owners import Tally

SEEDS = range(1500)


class Owner:
    evaluation = None

    def __init__(self, stops_at):
        self.tally = Tally()
        self.stops_at = stops_at
        self.saved = []
        self.has_paused = False

    def is_running(self):
        return not self.has_paused

    def checkpoints(self):
        return []

    def save(self, stage, stored, worked_s, now):
        self.saved.append(stored.split())

    def count_savers(self, change):
        pass

    def should_pause(self, interval_s, save_s, now):
        return now > self.stops_at

    def begin_pause(self):
        pass

    def end_pause(self, now):
        self.has_paused = True


def positions(epochs, batches):
    """Each with the collective that comes before it."""
    for epoch in range(epochs):
        for batch in range(1, batches + 1):
            yield (epoch, batch), [1, epoch, 0, batch]
        yield None, [1, epoch, 0, a.END_OF_LOOP]
        yield (epoch, "validation"), [1, epoch + 1]
    yield None, [1, a.END_OF_LOOP]


def rank(number, size, dice, epochs, batches, is_uneven):
    """Yields each message that it sends, and each collective that it enters. It is sent the answers."""
    yield a.Attach(None, "launch", number, size)
    yield a.OpenStage(1, "train.py", False)
    lease = []
    for collective, position in positions(epochs, batches + number * is_uneven):
        if collective and (not is_uneven or collective[1] == "validation"):
            yield collective
        wants_save = dice.random() < 0.1
        if not wants_save and position < lease:
            continue
        until = dice.choice([[*position, 0], [*position[:-1], position[-1] + dice.randint(2, 5)]])
        go = yield a.AtStep(position, until, wants_save, 0.0)
        lease = go.until
        if go.saves:
            yield a.PartSaved(1, position, f"{number}@{position}".replace(" ", ""))
        if go.pauses:
            break
    yield a.Leaving(0, False)


class World:
    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.size = dice.randint(1, 4)
        self.is_uneven = dice.random() < 0.2
        shape = dice.randint(1, 4), dice.randint(1, 8), self.is_uneven
        self.ranks = {n: rank(n, self.size, dice, *shape) for n in range(self.size)}
        self.owner = Owner(dice.choice([1e9, dice.uniform(0, 1)]))
        self.loss_at = dice.choice([1e9, dice.uniform(0, 1)])
        self.was_lost = False
        self.now = 0.0
        self.answers = dict.fromkeys(self.ranks)  # of the ranks that can go on
        self.in_collective = {}
        self.entered = {}
        self.attached = set()
        self.told_to_pause = {}
        self.warnings = []
        config = SimpleNamespace(settings=Settings())
        no_workers = SimpleNamespace(slots=SimpleNamespace(taken={}))
        self.core = Attachments(
            config, no_workers, None, self.owner, None, self.carry_out, self.warnings.append
        )

    def carry_out(self, instruction):
        if isinstance(instruction, i.ToAttached) and instruction.link in self.ranks:
            self.answers[instruction.link] = instruction.message
        elif isinstance(instruction, i.EndAttached):
            self.remove(instruction.link)

    def remove(self, number):
        for table in (self.ranks, self.answers, self.in_collective):
            table.pop(number, None)

    def step(self, number):
        answer = self.answers.pop(number)
        if isinstance(answer, a.Go) and answer.pauses:
            self.told_to_pause[number] = True
        action = next(self.ranks[number]) if answer is None else self.ranks[number].send(answer)
        if isinstance(action, a.Attach):
            self.attached.add(number)
            self.core.attach(number, action)
        elif type(action) is tuple:
            self.in_collective[number] = action
            self.entered.setdefault(action, set()).add(number)
        else:
            if isinstance(action, a.PartSaved):
                self.answers[number] = None
            self.core.on_message(number, action, self.now)
            if isinstance(action, a.Leaving):
                self.remove(number)

    def run(self):
        idle_since = 0.0
        while self.ranks:
            self.now += 0.005
            self.core.check_clocks(self.now)
            for number, collective in list(self.in_collective.items()):
                if len(self.entered[collective]) == self.size:
                    del self.in_collective[number]
                    self.answers[number] = None
            if self.now > self.loss_at and len(self.attached) == self.size and self.ranks:
                self.loss_at = 1e9
                self.was_lost = True
                lost = self.dice.choice(sorted(self.ranks))
                self.remove(lost)
                self.core.on_closed(lost, self.now)
            elif self.answers:
                idle_since = self.now
                self.step(self.dice.choice(sorted(self.answers)))
            else:
                self.now += 0.5
                # After a pause at different steps, the attempt's cut ends those that are left.
                if self.is_uneven and self.told_to_pause and self.now > idle_since + 5:
                    return
                assert self.now < idle_since + 10, "a rank hangs"


def play(seed):
    world = World(seed)
    world.run()
    for parts in world.owner.saved:
        numbers, places = zip(*(part.split("@") for part in parts), strict=True)
        assert numbers == tuple(map(str, range(world.size))), "a part is missing"
        assert len(set(places)) == 1, "the parts are of different steps"
    if not (world.is_uneven or world.was_lost):
        assert len(world.told_to_pause) in (0, world.size) or world.warnings, (
            "only some have paused"
        )
        assert groups._UNEVEN not in world.warnings, "the ranks have saved at different steps"
        assert world.owner.has_paused == bool(world.told_to_pause)
    return world


def test_ranks_save_and_pause_at_one_step_and_none_hangs():
    worlds = list(map(play, SEEDS))
    assert sum(len(world.owner.saved) for world in worlds) > len(worlds)
    assert sum(world.owner.has_paused for world in worlds) > len(worlds) / 20
    assert sum(world.was_lost for world in worlds) > len(worlds) / 20


@pytest.mark.parametrize(
    ("owner", "name", "fault", "found"),
    [
        (agreement.Agreement, "_first_free_position", lambda self, least: least, "different steps"),
        (groups, "is_one_step", lambda parts: True, "the parts are of different steps"),
        (groups.Group, "end", lambda self: None, "a rank hangs"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, owner, name, fault, found):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=found):
        for seed in SEEDS:
            play(seed)
