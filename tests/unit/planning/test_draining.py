"""Duration estimates and the drain policy, with no process and no clock."""

import math
import random

import drain as simulator
import pytest
from hpcrun.planning.deadline import Deadline
from hpcrun.planning.durations import Durations
from hpcrun.planning.evaluation import Evaluation
from hpcrun.planning.planner import Planner


def learned(results, bounds=()):
    durations = Durations()
    for task, seconds in results:
        durations.add(task, seconds)
    durations.update(0.0, [(Evaluation(0), seconds) for seconds in bounds])
    return durations


def expected_s(durations, task):
    return durations.mean * durations.costs.of(task)


def planner_knowing(seconds, mode="auto", workers=1, cut_at=100.0, tasks=(), cost=None):
    planner = Planner(mode, workers, cut_at)
    for each in seconds:
        planner.durations[""].add(Evaluation(0, cost=cost), each)
    for task in tasks:
        planner.add(task)
    planner.learn(0.0)
    return planner


def test_one_result_gives_an_estimate_and_lower_bounds_raise_it():
    assert expected_s(learned([(Evaluation(0), 10)]), Evaluation(1)) == pytest.approx(10)
    assert expected_s(learned([(Evaluation(0), 10)], bounds=[50] * 9), Evaluation(1)) > 46


def test_the_estimate_is_conditional_on_time_spent():
    durations = learned([(Evaluation(0), seconds) for seconds in [10, 10, 10, 90] * 50])
    assert durations.chance(Evaluation(0), 0, 20) == pytest.approx(0.75, abs=0.04)
    assert (durations.chance(Evaluation(0), 20, 20), durations.chance(Evaluation(0), 80, 20)) == (
        0,
        1,
    )
    assert durations.chance(Evaluation(0, at_least_s=30), 0, 20) == 0


def test_the_estimate_follows_drift():
    assert (
        expected_s(
            learned([(Evaluation(0), 10)] * 1000 + [(Evaluation(0), 100)] * 300), Evaluation(0)
        )
        > 88
    )


def test_fields_that_predict_are_learned_and_others_are_not():
    rng = random.Random(1)
    rows = [
        {"epochs": str(rng.randint(1, 50)), "net": rng.choice("ab"), "rate": rng.random()}
        for _ in range(80)
    ]
    results = [
        (Evaluation(0, preview=row), int(row["epochs"]) * {"a": 1, "b": 5}[row["net"]])
        for row in rows
    ]
    new = Evaluation(0, preview={"epochs": 80, "net": "b", "rate": 0.5})
    assert expected_s(learned(results), new) == pytest.approx(400, rel=0.1)
    assert not learned([(task, rng.lognormvariate(0, 1)) for task, _ in results]).costs.terms


@pytest.mark.parametrize(("mode", "latest_start"), [("strict", 60), ("auto", 90), ("off", 99)])
def test_what_each_mode_still_starts(mode, latest_start):
    planner = planner_knowing([10, 30] * 100, mode, tasks=[Evaluation(1), Evaluation(2)])
    planner.start(planner.choose(0), 0)
    assert planner.choose(latest_start - 2)
    assert not planner.choose(latest_start + 2)


def test_the_longest_that_fits_starts_but_the_oldest_gets_its_turn():
    tasks = [Evaluation(id, cost=cost) for id, cost in enumerate([1, 5, 80, 30, 60])]
    planner, order = planner_knowing([1.0] * 20, workers=9, tasks=tasks, cost=1), []
    for now in (0, 0, 50, 50, 50):
        if task := planner.choose(now):
            planner.start(task, now)
            order.append(task.cost)
    assert order == [1, 80, 30, 5]


def test_an_evaluation_that_checkpoints_starts_and_pauses_at_the_last_point_that_fits():
    planner = planner_knowing([1000] * 9, tasks=[Evaluation(1), Evaluation(2)])
    planner.start(planner.choose(0), 0)
    assert [
        now for now in range(10, 100, 10) if planner.should_pause(1, now, 1.0, pause_at_once=False)
    ] == [90]
    assert (bool(planner.choose(80)), bool(planner.choose(90)), planner.too_long(0)) == (
        True,
        False,
        [],
    )


def test_what_cannot_fit_is_tried_once_and_named():
    planner = planner_knowing([1000] * 9, tasks=[Evaluation(1), Evaluation(2)])
    planner.start(planner.choose(0), 0)
    assert (planner.choose(0), [task.id for task in planner.too_long(0)]) == (None, [2])
    assert not planner.should_give_up(50)


@pytest.mark.parametrize("tiny", [0.0, 1e-12, 1e-6])
@pytest.mark.parametrize("mode", ["auto", "strict"])
def test_a_tiny_cost_hint_says_nothing_of_ordinary_ones(mode, tiny):
    planner = planner_knowing([1.0], mode, workers=2, cost=tiny)
    planner.add(Evaluation(1, cost=1))
    planner.add(Evaluation(2, cost=1))
    assert (planner.too_long(0), planner.work_left_s()) == ([], None)
    planner.start(planner.choose(0), 0)
    planner.start(planner.choose(0), 0)
    assert not planner.should_give_up(1)


@pytest.mark.parametrize("tiny", [0.0, 1e-12, 1e-6])
def test_tiny_cost_hints_leave_the_estimate_of_ordinary_ones_alone(tiny):
    durations = learned([(Evaluation(0, cost=tiny), 0.1), (Evaluation(0, cost=1), 10)] * 9)
    durations.update(1.0, [(Evaluation(1, cost=tiny), 0.05)])
    assert expected_s(durations, Evaluation(2, cost=2)) == pytest.approx(20)


def test_cost_hints_that_are_all_zero_still_give_an_estimate():
    assert learned([(Evaluation(0, cost=0), 10)]).chance(Evaluation(1, cost=0), 0, 20) == 1


def test_nothing_is_given_up_without_a_deadline():
    planner = planner_knowing([1] * 9, cut_at=math.inf, tasks=[Evaluation(1), Evaluation(2)])
    planner.start(planner.choose(0), 0)
    assert not planner.should_give_up(10**6)


@pytest.mark.slow
@pytest.mark.parametrize("workload", ["normal 90 ± 5", "70% 10 ± 1, 30% 90 ± 5"])
def test_auto_keeps_up_with_the_better_simple_rule(workload):
    scores = simulator.scores(workload, range(2), ["No drain", "Mean + 2 sd", "auto", "auto, cost"])
    assert scores["auto"].share >= max(scores["No drain"].share, scores["Mean + 2 sd"].share) - 0.01
    assert scores["auto, cost"].share >= 0.91
    assert scores["auto"].allocations <= 1.1 * scores["No drain"].allocations


def test_deadlines():
    deadline = Deadline(limit=14400)
    assert deadline.cut_at == 14340
    assert Deadline(limit=14400, save_s=40, ending_s=10).cut_at == 14300
    deadline.warn(14100)
    assert (deadline.kill_at, deadline.margin_s) == (14400, 15)
    deadline.terminate(14200)
    assert (deadline.kill_at, deadline.margin_s) == (14230, 1.5)
    deadline.terminate(14220)
    assert (deadline.kill_at, deadline.margin_s) == (14230, 1)
    unlimited = Deadline()
    unlimited.warn(5)
    assert unlimited.kill_at == 65
