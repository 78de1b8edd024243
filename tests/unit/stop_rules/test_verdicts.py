"""The step at which each rule stops each curve."""

import pytest
from hpcrun.model.records import Finished, Replaced, Reported, Rewound
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.judge import Judge
from hpcrun.stop_rules.threshold import Threshold, parse_rule

from support.curves import TABLE


def stops(curves, **settings):
    judge, steps = Judge(Settings(**settings)), []
    for id, curve in enumerate(curves):
        verdict = None
        for step, metrics in enumerate(curve, 1):
            judge.apply(
                Reported(
                    id,
                    0,
                    0,
                    step,
                    step,
                    metrics if isinstance(metrics, dict) else {"loss": metrics},
                )
            )
            if verdict := judge.reason_to_stop(id):
                break
        judge.apply(Finished(id, 0, 0, 1, 0, "", None, None, stopped=verdict))
        steps.append(step if verdict else None)
    return steps


@pytest.mark.parametrize(("record", "left"), [(Rewound(1, 0, []), [0]), (Replaced([1]), [0, 2])])
def test_superseded_curves_are_not_compared_with(record, left):
    judge = Judge(Settings(metric="loss", early_stop="median"))
    for id in range(3):
        judge.apply(Reported(id, 0, 0, 1, 1, {"loss": 1.0}))
        judge.apply(Finished(id, 0, 0, 1, 0, "", None, None))
    judge.apply(record)
    assert sorted(judge.curves.ended) == left


def test_asha_keeps_the_top_third_at_each_rung():
    curves = [[value] * 13 for value in (5, 6, 7, 5.5, 1, 9)] + [[4] * 11 + [3, 3], [0.5] * 13]
    assert stops(curves, early_stop="asha", metric="loss") == [
        None,
        None,
        4,
        12,
        None,
        4,
        None,
        None,
    ]
    assert stops([*curves, [3.5] * 13], early_stop="asha", metric="loss")[-1] == 12


def test_rules():
    assert (
        parse_rule("accuracy;0.8;less;4")
        == parse_rule("accuracy < 0.8 @ 4")
        == Threshold("accuracy", "<", 0.8, 4)
    )
    assert (
        parse_rule("val/loss;2;Equal")
        == parse_rule("val/loss==2")
        == Threshold("val/loss", "=", 2, 0)
    )
    rules = {"metric": "accuracy", "mode": "max", "stop_rules": ["accuracy<0.8@2", "loss>1"]}
    curves = [
        [{"accuracy": a, "loss": b} for a, b in pairs]
        for pairs in ([(0.1, 2), (0.1, 0), (0.1, 2)], [(0.9, 2), (0.1, 2)])
    ]
    assert stops(curves, **rules) == [3, None]


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_median_decisions(mode, sign):
    curves = [[sign * value for value in curve] for curve, _ in TABLE]
    assert stops(curves, early_stop="median", metric="loss", mode=mode) == [
        step for _, step in TABLE
    ]
