"""Submits a wide range of values and functions, and draws from every kind of generator. Only ever add at its end."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import logging
import pathlib
import random
import uuid

import hpcrun
import numpy as np
import sklearn  # noqa: F401 - rules 2 then leave out fit_time


@dataclasses.dataclass
class Point:
    x: float
    tags: frozenset = frozenset("ab")


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a


class Hooked:
    def __init__(self, kept):
        self.kept = kept
        self.cache = object()

    def __getstate__(self):
        return {"kept": self.kept}


class Reduced:
    def __reduce__(self):
        return Reduced, (), {"n": 1}, iter([]), iter([])


class Genome(list):
    fitness = None


class Colour(enum.Enum):
    RED = 1


class Problem:
    own = np.random.default_rng(2)

    def __init__(self):
        self.scale = 2

    def __call__(self, x):
        return self.scale * x

    def method(self, x):
        return x


Pair = collections.namedtuple("Pair", "left right")


def ring():
    first = {"name": "first"}
    first["next"] = [{"name": "second", "next": first}]
    return first


def genome():
    made = Genome([0.5, 1])
    made.fitness = (1.0,)
    return made


def closure(shift):
    def shifted(x, factor=2):
        return factor * x + shift

    return shifted


def ignore(*args, **kwargs):
    return 0


VALUES = [
    *(
        None,
        True,
        0,
        -1,
        2**70,
        0.0,
        -0.0,
        1.5,
        float("inf"),
        1j,
        "",
        "é\udc80",
        b"\0",
        bytearray(b"a"),
    ),
    *(
        [],
        (),
        {},
        [1, [2, (3,)]],
        {"b": 1, "a": 2},
        {1: None, (2, 3): 4},
        {1, "a"},
        frozenset({(1, 2)}),
        range(3),
    ),
    *(
        collections.OrderedDict(a=1),
        collections.defaultdict(list, a=[1]),
        collections.Counter("aab"),
    ),
    *(collections.deque([1], 3), Pair(1, "r"), argparse.Namespace(rate=0.1), ring(), genome()),
    *(
        Point(1.0),
        Slotted(1),
        Hooked([1]),
        Reduced(),
        Colour.RED,
        Point,
        ignore,
        abs,
        closure(1),
        logging.getLogger("a"),
    ),
    *(
        datetime.date(2020, 1, 2),
        datetime.timedelta(1, 2),
        decimal.Decimal("1.10"),
        pathlib.PurePosixPath("a/b"),
    ),
    *(
        uuid.UUID(int=5),
        fractions.Fraction,
        random.Random(1),
        random.random,
        {"fit_time": 1, "resolver_cache": 2},
    ),
    *(
        np.arange(6.0).reshape(2, 3),
        np.arange(6.0).reshape(2, 3).T,
        np.float32(1),
        np.array(1),
        np.array(["a", "bc"]),
    ),
    *(
        np.array([None, [1]], object),
        np.zeros(2, "i1,f8"),
        np.ma.masked_equal([1, 2], 2),
        np.zeros(1 << 17),
    ),
]
inherited = random.Random(1)
legacy = np.random.RandomState(1)
nested = {"of": [np.random.default_rng(1)]}
far = [*[None] * 2000, np.random.default_rng(1)]


def draws(_):
    """An inherited generator's stream is named by its path, so these show those paths too."""
    of_globals = [
        random.random(),
        np.random.rand(),
        random.Random().random(),
        np.random.default_rng().random(),
    ]
    of_the_script = [
        inherited.random(),
        legacy.rand(),
        nested["of"][0].random(),
        Problem.own.random(),
    ]
    return [*of_globals, *of_the_script, far[-1].random(), hpcrun.current().rng.random()]


hpcrun.map(ignore, VALUES)
hpcrun.map(ignore, [1], ["spread"])
hpcrun.map(ignore, [{"kept": 1, "other": 2}], key=lambda row: row["kept"])
for function in (functools.partial(ignore, 1, rate=[2]), closure(3), Problem(), Problem().method):
    hpcrun.map(function, [1])
with hpcrun.Executor() as executor:
    executor.submit(ignore, 1, keyword=2).result()
hpcrun.map(draws, [0])
hpcrun.map(
    ignore,
    [
        [
            random.random(),
            np.random.rand(),
            random.Random().random(),
            np.random.default_rng().random(),
        ]
    ],
)
hpcrun.checkpoint(hpcrun.restore({"epoch": 0, "model": Point(2.0)}))
