"""The sets of futures that a wait returns."""

import operator
from concurrent.futures import Future

import pytest
from hpcrun.api.foreign_futures import FutureSet


@pytest.mark.parametrize(
    "combine",
    [
        operator.or_,
        operator.and_,
        operator.sub,
        operator.xor,
        lambda ours, plain: plain | ours,
        lambda ours, plain: plain & ours,
        lambda ours, plain: plain - ours,
        lambda ours, plain: plain ^ ours,
        lambda ours, plain: ours.union(plain),
        lambda ours, plain: ours.intersection(plain),
        lambda ours, plain: ours.difference(plain),
        lambda ours, plain: ours.symmetric_difference(plain),
        lambda ours, plain: ours.copy(),
    ],
)
def test_a_set_made_from_a_waits_set_gives_the_oldest_future_first(combine):
    futures = [Future() for _ in range(90)]
    for serial, future in enumerate(futures):
        future._hpcrun_serial = serial
    members = combine(set(futures[:60]), set(futures[30:]))
    assert list(combine(FutureSet(futures[:60]), set(futures[30:]))) == [
        one for one in futures if one in members
    ]


def test_it_pops_the_oldest():
    futures = [Future() for _ in range(90)]
    for serial, future in enumerate(futures):
        future._hpcrun_serial = serial
    members = FutureSet(futures)
    assert [members.pop() for _ in futures] == futures
    with pytest.raises(KeyError):
        members.pop()
