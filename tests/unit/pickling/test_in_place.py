"""A loop's state is put back into a later attempt's own objects."""

import array
import collections
import dataclasses
import datetime
import functools
import random
import threading
import types

import numpy as np
import pytest
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import pickles
from hpcrun.pickling.in_place import InPlace, Misfit, refuse_unchangeable


def resumed(make, work):
    """The state after `work`, and a fresh one into which that has been put back."""
    first = make()
    state = InPlace(first)
    work(**first)
    data = pickles.dumps((state.by_name(), state.details()), "state")
    second = make()
    InPlace(second).put_back(*pickles.loads(data))
    return first, second


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


class WithLock:
    def __init__(self):
        self.lock = threading.Lock()
        self.rows = []

    def __getstate__(self):
        return {"rows": self.rows}


class SavesItself:
    def __init__(self):
        self.weights = np.zeros(2)

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights[:] = state["weights"]


KINDS = {
    "list": (lambda: [1], lambda x: x.append(2), list),
    "dict": (lambda: {"a": 1}, lambda x: x.update(b=x.pop("a")), dict),
    "Counter": (collections.Counter, lambda x: x.update("aab"), dict),
    "set": (lambda: {1}, lambda x: x.symmetric_difference_update({1, 2}), set),
    "deque": (lambda: collections.deque(maxlen=2), lambda x: x.extend(range(5)), list),
    "bytearray": (bytearray, lambda x: x.extend(b"a"), bytes),
    "array": (lambda: array.array("d"), lambda x: x.append(1), list),
    "ndarray": (lambda: np.zeros(2), lambda x: x.fill(3), list),
    "objects": (lambda: np.empty(1, object), lambda x: x.fill("a"), list),
    "masked": (lambda: np.ma.zeros(2), lambda x: x.__setitem__(0, np.ma.masked), str),
    "Random": (lambda: random.Random(1), lambda x: x.random(), lambda x: x.random()),
    "Generator": (lambda: np.random.default_rng(1), lambda x: x.random(), lambda x: x.random()),
    "namespace": (types.SimpleNamespace, lambda x: setattr(x, "a", 1), vars),
    "slots": (Slotted, lambda x: setattr(x, "count", 1), repr),
    "getstate": (WithLock, lambda x: x.rows.append(1), lambda x: (x.rows, x.lock.locked())),
    "state_dict": (SavesItself, lambda x: x.weights.fill(1), lambda x: list(x.weights)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_held", [False, True])
def test_each_kind_comes_back_in_the_same_object(kind, is_held):
    make, change, shown = KINDS[kind]
    made = []

    def state():
        made.append(make())
        return {"x": {"held": (made[-1],)} if is_held else made[-1]}

    resumed(state, lambda x: change(made[0]))
    assert shown(made[1]) == shown(made[0]) != shown(make())


def test_an_object_that_the_loop_has_replaced_is_left_alone():
    starts = []

    def state():
        starts.append(np.zeros(2))
        return {"best": {"weights": starts[-1]}}

    _, second = resumed(state, lambda best: best.update(weights=np.ones(2)))
    assert (list(second["best"]["weights"]), list(starts[1])) == ([1, 1], [0, 0])


def test_one_that_has_left_the_state_keeps_its_changes_and_its_deletions():
    everyone = []

    def state():
        everyone.append(types.SimpleNamespace(age=0, cached=0))
        return {"alive": everyone[-1:]}

    def work(alive):
        alive[0].age = 3
        del alive.pop().cached

    resumed(state, work)
    assert vars(everyone[1]) == {"age": 3}


def test_what_the_loop_has_made_refers_to_the_live_objects():
    def work(model, rows, made):
        made["new"] = types.SimpleNamespace(model=model, weights=model.weights, rows=rows)

    _, second = resumed(lambda: {"model": SavesItself(), "rows": [], "made": {}}, work)
    new = second["made"]["new"]
    assert new.model is second["model"]
    assert new.weights is second["model"].weights
    assert new.rows is second["rows"]


def test_so_do_closures_whenever_they_were_made():
    def state():
        rows = []
        return {"rows": rows, "functions": [lambda: rows]}

    _, second = resumed(state, lambda rows, functions: functions.append(lambda: rows))
    assert [function() is second["rows"] for function in second["functions"]] == [True, True]


def test_built_in_methods_stay_bound_to_the_objects_of_the_state():
    def state():
        rows = []
        return {"held": {"rows": rows, "add": rows.append, "size": len}}

    def work(held):
        held["later"] = []
        held["add_later"] = held["later"].append

    held = resumed(state, work)[1]["held"]
    held["add"](1)
    held["add_later"](2)
    assert (held["rows"], held["later"], held["size"]) == ([1], [2], len)


def test_methods_of_the_global_generators_stay_theirs():
    draws = [random.random, random.gauss, np.random.rand]
    _, second = resumed(lambda: {"draws": list(draws)}, lambda draws: None)
    assert [one.__self__ for one in second["draws"]] == [one.__self__ for one in draws]


def test_the_state_may_hold_a_module():
    _, second = resumed(lambda: {"model": types.SimpleNamespace(xp=np)}, lambda model: None)
    assert second["model"].xp is np


BINDERS = {
    "default": lambda rows: lambda item, rows=rows: rows.append(item),
    "keyword default": lambda rows: lambda item, *, rows=rows: rows.append(item),
    "partial": lambda rows: functools.partial(list.append, rows),
    "partial of a method": lambda rows: functools.partial(rows.append),
    "method": lambda rows: Adder(rows).add,
}


class Adder:
    def __init__(self, rows):
        self.rows = rows

    def add(self, item):
        self.rows.append(item)


@pytest.mark.parametrize("is_in_state", [True, False])
@pytest.mark.parametrize("kind", BINDERS)
def test_what_a_callable_is_bound_to_comes_back_in_place(kind, is_in_state):
    made = []

    def state():
        made.append([])
        return {"held": {"add": BINDERS[kind](made[-1]), "rows": is_in_state and made[-1]}}

    _, second = resumed(state, lambda held: held["add"](1))
    second["held"]["add"](2)
    assert made[1] == [1, 2]


def test_a_callable_may_be_bound_to_an_array_that_is_read_only():
    def state():
        return {"held": [functools.partial(np.dot, np.broadcast_to(2.0, 2))]}

    _, second = resumed(state, lambda held: None)
    assert second["held"][0]([1, 1]) == 4


class Agent:
    age = 0


def test_an_object_that_is_a_key_comes_back_in_place():
    agents = []

    def state():
        agents.append(Agent())
        return {"scores": {agents[-1]: 0}}

    def work(scores):
        agents[0].age = 3
        scores[agents[0]] += 1

    _, second = resumed(state, work)
    assert (second["scores"], agents[1].age) == ({agents[1]: 1}, 3)


@dataclasses.dataclass(frozen=True)
class Cell:
    number: int


def test_a_key_that_is_compared_by_value_is_never_overwritten():
    cells = [Cell(1), Cell(2)]
    keys = iter(cells)
    resumed(lambda: {"counts": {next(keys): 0}}, lambda counts: None)
    assert cells == [Cell(1), Cell(2)]


def test_a_key_that_the_state_also_holds_otherwise_keeps_that_path():
    agent = Agent()
    saved = InPlace({"scores": {agent: 0}, "groups": [[agent]]}).details()["originals"]
    assert saved["groups[0][0]"] is agent


def test_an_array_of_another_shape_is_a_misfit():
    sizes = iter([2, 3])
    with pytest.raises(Misfit, match=r"x\[0\] cannot be put back: .* shape \(2,\)"):
        resumed(lambda: {"x": [np.zeros(next(sizes))]}, lambda x: None)


@pytest.mark.parametrize(
    "value", [1, "a", None, (1, []), np.float64(1), datetime.date.min, iter([]), len, Slotted]
)
def test_what_cannot_be_changed_is_refused(value):
    with pytest.raises(HpcrunError, match="cannot put best back in place"):
        refuse_unchangeable({"best": value})


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_loop_over_a_dict_in_its_state_keeps_its_place(kind):
    def make():
        scores = kind.fromkeys(["dropped", "a", ("b", 1), "c", "d"], 0)
        del scores["dropped"]
        return scores

    first = make()
    state = InPlace({"scores": first})
    first["a"] = 1
    data = pickles.dumps((state.by_name(), state.details()), "state")
    second = make()
    items = iter(second)
    next(items)  # a resume draws the done items before it puts the state back
    InPlace({"scores": second}).put_back(*pickles.loads(data))
    assert list(items) == [("b", 1), "c", "d"]
    assert second == first


def thinned_set():
    numbers = set(range(100))
    numbers -= numbers - {1, 9, 17, 40, 75}
    return numbers


@pytest.mark.parametrize(
    "make",
    [
        lambda: collections.deque([[0], [1], 2, "three"]),
        thinned_set,
    ],
)
def test_a_loop_over_a_set_or_a_deque_in_its_state_keeps_its_place(make):
    state = InPlace({"cases": make()})
    data = pickles.dumps((state.by_name(), state.details()), "state")
    cases = make()
    items = iter(cases)
    done = [next(items) for _ in range(3)]
    InPlace({"cases": cases}).put_back(*pickles.loads(data))
    assert done + list(items) == list(make())
