"""The search for random generators in a function's data."""

import random

import pytest
from hpcrun.pickling.generators import inherited_generators
from hpcrun.pickling.reach import Reach


class Link:
    def __init__(self, inner):
        self.inner = inner


def tree(leaf, depth=15):
    return Link([tree(None, depth - 1), tree(leaf, depth - 1)]) if depth else leaf


def found(data, rules=2):
    return inherited_generators(Reach({"data": data}), rules)


@pytest.mark.parametrize(
    "hide",
    [
        lambda rng: [0.5] * 5000 + [rng],
        lambda rng: {n: {"rng": rng if n == 2999 else None} for n in range(3000)},
        lambda rng: [[Link(n) for n in range(1000)] for _ in range(30)] + [[Link(rng)]],
        lambda rng: [*range(2000), lambda: rng.random()],
        tree,
    ],
)
@pytest.mark.slow
def test_a_generator_is_found_however_far_it_lies(hide):
    rng = random.Random(1)
    assert found(hide(None)) == {}
    assert list(found(hide(rng)).values()) == [rng]
    assert found(hide(rng), rules=1) == {}


def test_a_generator_that_joins_long_data_later_is_found():
    data = list(range(5000))
    assert found(data) == {}
    data.append(random.Random(1))
    assert list(found(data)) == ["data[5000]"]
