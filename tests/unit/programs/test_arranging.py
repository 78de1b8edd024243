"""Which rows of a changed table keep their ids."""

import random
from collections import Counter

import pytest
from hpcrun.programs.sweep.arranging import arrange


@pytest.mark.parametrize("seed", range(30))
def test_an_arrangement_keeps_all_that_it_can(seed):
    rng = random.Random(seed)
    rows, before = (
        rng.choices("abcdef", k=rng.randint(1, 8)),
        rng.choices("abcdef", k=rng.randint(1, 8)),
    )
    recorded = dict(zip(rng.sample(range(10), len(before)), before, strict=True))
    ids, new, replaced = arrange(rows, recorded, 10)
    assert (len(set(ids)), len(new)) == (len(rows), (Counter(rows) - Counter(before)).total())
    kept = [
        (id, row)
        for position, (id, row) in enumerate(zip(ids, rows, strict=True))
        if position not in new
    ]
    assert kept == [(id, recorded[id]) for id, _ in kept]
    assert sorted([*replaced, *dict(kept)]) == sorted(recorded)
