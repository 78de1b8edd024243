"""When a loop saves."""

import math

import pytest
from hpcrun.script.loops.schedule import Schedule


def saves(every_s, item_s, save_s, seconds, outer_item_s=math.inf):
    """The times at which a loop saves."""
    now = 0.0
    schedule = Schedule(every_s, now, should_stop=None)
    times = []
    while now < seconds:
        now += item_s
        if schedule.is_save_due(now, outer_item_s):
            times.append(now)
            schedule.count_save(now, now + save_s)
            now += save_s
    return times


@pytest.mark.parametrize("save_s", [2, 30])
def test_saving_takes_about_two_percent_of_the_time(save_s):
    assert len(saves(None, 1, save_s, 100_000)) * save_s / 100_000 == pytest.approx(0.02, abs=0.001)


def test_cheap_saves_come_often_at_first_and_each_minute_in_the_end():
    times = saves(None, 0.125, 0.001, 20_000)
    assert (times[1] < 0.5, round(times[-1] - times[-2])) == (True, 60)


def test_the_option_holds_whatever_a_save_takes():
    assert saves(10, 1, 5, 45) == [10, 25, 40]


def test_an_inner_loop_leaves_saving_to_an_outer_one_whose_items_are_brief():
    assert saves(10, 1, 0, 100, outer_item_s=9) == []
