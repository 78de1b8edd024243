"""Seeded property tests of fingerprints."""

import copy
import pickle
import random
import sys
from collections import OrderedDict, deque

import numpy as np

from hpcrun.pickling.fingerprint import fingerprint

from lab import ROOT


class Plain:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return True  # as LEAP's individuals are, when their fitness is equal


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


LEAVES = [
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        2**70,
        0.0,
        -0.0,
        1.0,
        float("nan"),
        1 + 0j,
        "",
        "1",
        "a",
        b"",
        b"a",
        bytearray(b"a"),
    ),
    *(np.float64(1), np.float32(1), np.int64(1), np.array(1.0), np.ones(1), np.ones((1, 1)), np.longdouble(1)),
    *(np.zeros((2, 3)), np.zeros((3, 2)), np.zeros(6), np.zeros(6, "i8"), np.zeros(0), np.array([1], object)),
    *(np.zeros(1, "i1,f8"), np.ma.array([1.0], mask=[1]), np.ma.array([1.0], mask=[0]), np.datetime64(1, "s")),
    *({"a", "b", "c"}, frozenset("abc"), {"a", "b"}, [], (), {}, range(2), Plain, Slotted, abs, random.random),
    *(random.Random(1), random.Random(2), np.random.default_rng(1), np.random.default_rng(2)),
]
WRAPPERS = [
    *(Plain, Slotted, lambda x: [x], lambda x: (x,), lambda x: [x, x], lambda x: [[x], 2], lambda x: [[x, 2]]),
    *(lambda x: {"k": x}, lambda x: {"j": x}, lambda x: OrderedDict(k=x), lambda x: deque([x])),
]


def build(recipe):
    leaf, *wrappers = recipe
    value = copy.deepcopy(LEAVES[leaf])
    for wrapper in wrappers:
        value = WRAPPERS[wrapper](value)
    return value


def recipes():
    rng = random.Random(3)
    nested = {
        (rng.randrange(len(LEAVES)), *rng.choices(range(len(WRAPPERS)), k=rng.randint(1, 4))) for _ in range(1500)
    }
    return sorted(nested | {(leaf,) for leaf in range(len(LEAVES))})


def fingerprints():
    return [fingerprint(build(recipe)) for recipe in recipes()]


def test_any_change_of_value_type_dtype_or_shape_gives_another():
    assert len(set(fingerprints())) == len(recipes())


def test_other_processes_agree(lab):
    code = "import test_fingerprint as t; print(*t.fingerprints())"
    for hash_seed in ("1", "2"):
        other = lab.shell(sys.executable, "-c", code, cwd=ROOT / "tests", env={"PYTHONHASHSEED": hash_seed})
        assert other.ends(0).out.split() == fingerprints()


def test_a_trip_through_pickle_changes_nothing():
    for recipe in recipes():
        if LEAVES[recipe[0]] is not random.random:  # plain pickle would copy the global generator
            assert fingerprint(pickle.loads(pickle.dumps(build(recipe)))) == fingerprint(build(recipe)), recipe


def test_sharing_memory_layout_and_attribute_order_do_not_count():
    shared, matrix = [1.5], np.arange(12.0).reshape(3, 4)
    assert fingerprint([shared, shared]) == fingerprint([[1.5], [1.5]])
    assert fingerprint(matrix) == fingerprint(np.asfortranarray(matrix)) != fingerprint(matrix.T)
    assert fingerprint(matrix[0, ::2]) == fingerprint(np.array([0.0, 2.0]))
    first, second = Plain(1), Plain(1)
    first.a, first.b, second.b, second.a = 1, 2, 2, 1
    assert fingerprint(first) == fingerprint(second)


def test_cycles_and_deep_sharing_end():
    def ring(*values):
        nodes = [Plain(value) for value in values]
        for node in nodes:
            node.neighbours = nodes
        return nodes[0]

    assert fingerprint(ring(*range(40))) == fingerprint(ring(*range(40))) != fingerprint(ring(*range(39), 0))
    tree = [0]
    for _ in range(100):
        tree = [tree, tree]
    assert fingerprint(tree) == fingerprint(copy.deepcopy(tree))
