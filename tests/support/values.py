"""Values of many kinds, built from recipes so that each can be built twice."""

import copy
import random
from collections import OrderedDict, deque

import numpy as np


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
    *(
        np.float64(1),
        np.float32(1),
        np.int64(1),
        np.array(1.0),
        np.ones(1),
        np.ones((1, 1)),
        np.longdouble(1),
    ),
    *(
        np.zeros((2, 3)),
        np.zeros((3, 2)),
        np.zeros(6),
        np.zeros(6, "i8"),
        np.zeros(0),
        np.array([1], object),
    ),
    *(
        np.zeros(1, "i1,f8"),
        np.ma.array([1.0], mask=[1]),
        np.ma.array([1.0], mask=[0]),
        np.datetime64(1, "s"),
    ),
    *(
        {"a", "b", "c"},
        frozenset("abc"),
        {"a", "b"},
        [],
        (),
        {},
        range(2),
        Plain,
        Slotted,
        abs,
        random.random,
    ),
    *(random.Random(1), random.Random(2), np.random.default_rng(1), np.random.default_rng(2)),
]


WRAPPERS = [
    *(
        Plain,
        Slotted,
        lambda x: [x],
        lambda x: (x,),
        lambda x: [x, x],
        lambda x: [[x], 2],
        lambda x: [[x, 2]],
    ),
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
        (rng.randrange(len(LEAVES)), *rng.choices(range(len(WRAPPERS)), k=rng.randint(1, 4)))
        for _ in range(1500)
    }
    return sorted(nested | {(leaf,) for leaf in range(len(LEAVES))})
