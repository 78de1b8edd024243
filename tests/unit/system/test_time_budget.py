"""A recurring task gets its share of the time, and no more."""

import types

import pytest
from hpcrun.system import time_budget
from hpcrun.system.time_budget import TimeBudget


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=500.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(time_budget, "time", clock)
    return clock


def turns_in_a_row(budget, clock, turn_s):
    turns = 0
    while budget.is_due():
        clock.now += turn_s
        budget.spend(turn_s)
        turns += 1
    return turns


def test_a_turn_puts_the_next_off_by_its_length_over_the_share(clock):
    budget = TimeBudget(0.25)
    assert turns_in_a_row(budget, clock, 2.0) == 1
    clock.now = 507.9
    assert not budget.is_due()
    clock.now = 508.0
    assert budget.is_due()


@pytest.mark.parametrize(("saves_up", "turns"), [(False, 1), (True, 11)])
def test_only_a_budget_that_saves_up_allows_many_turns_after_a_quiet_spell(clock, saves_up, turns):
    budget = TimeBudget(0.25, saves_up)
    clock.now += 30
    assert turns_in_a_row(budget, clock, 1.0) == turns
