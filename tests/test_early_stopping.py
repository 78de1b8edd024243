import math

import pytest

from hpcrun.model.records import Finished, Reported
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.judge import Judge
from hpcrun.stop_rules.threshold import Threshold, parse_rule

NAN = math.nan
# Losses, and the step at which the median rule must stop each, worked out by hand.
# The first three have running means of 7.0, 3.5 and 10.0 at step 4, and 6.0, 3.0 and 10.0 at step 5.
TABLE = [
    ([10, 8, 6, 4, 2, 0], None),
    ([5, 4, 3, 2, 1, 0], None),
    ([10, 10, 10, 10, 10, 10], None),  # too few have finished before it
    ([9, 9, 9, 7.5, 0, 0], 4),  # 7.5 is worse than the median of 7.0, though not checked before step 4
    ([9, 9, 9, 6.9, 6.9, 0], 5),  # better than 7.0, but worse than 6.0; a mean (6.83) would stop it at step 4
    ([NAN, NAN, NAN, NAN, 0, 0], 4),
    ([5, 9, NAN, 9, 9, 9], None),  # its best counts, and at step 6 a tie with 5.0 is not worse
    ([7.4, 7.4, 7.4, 7.4, 7.4, 7.4], 4),  # now the median of four is (7.0 + 7.67) / 2 = 7.33
    ([7.3, 7.3, 7.3, 7.3, 7.3, 7.3], 5),  # and (6.0 + 8.0) / 2 = 7.0
]


def stops(curves, **settings):
    judge, steps = Judge(Settings(**settings)), []
    for id, curve in enumerate(curves):
        verdict = None
        for step, metrics in enumerate(curve, 1):
            judge.apply(Reported(id, 0, 0, step, step, metrics if isinstance(metrics, dict) else {"loss": metrics}))
            if verdict := judge.verdict(id):
                break
        judge.apply(Finished(id, 0, 0, 1, 0, "", None, None, stopped=verdict))
        steps.append(step if verdict else None)
    return steps


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_median_decisions(mode, sign):
    curves = [[sign * value for value in curve] for curve, _ in TABLE]
    assert stops(curves, early_stop="median", metric="loss", mode=mode) == [step for _, step in TABLE]


def test_asha_keeps_the_top_third_at_each_rung():
    curves = [[value] * 13 for value in (5, 6, 7, 5.5, 1, 9)] + [[4] * 11 + [3, 3], [0.5] * 13]
    assert stops(curves, early_stop="asha", metric="loss") == [None, None, 4, 12, None, 4, None, None]
    assert stops([*curves, [3.5] * 13], early_stop="asha", metric="loss")[-1] == 12


def test_rules():
    assert parse_rule("accuracy;0.8;less;4") == parse_rule("accuracy < 0.8 @ 4") == Threshold("accuracy", "<", 0.8, 4)
    assert parse_rule("val/loss;2;Equal") == parse_rule("val/loss==2") == Threshold("val/loss", "=", 2, 0)
    rules = {"metric": "accuracy", "mode": "max", "stop_rules": ["accuracy<0.8@2", "loss>1"]}
    curves = [
        [{"accuracy": a, "loss": b} for a, b in pairs]
        for pairs in ([(0.1, 2), (0.1, 0), (0.1, 2)], [(0.9, 2), (0.1, 2)])
    ]
    assert stops(curves, **rules) == [3, None]


@pytest.mark.slow
@pytest.mark.parametrize("goes_on", ["from its checkpoint", "from the top"])
def test_median_decisions_are_the_same_with_a_restart_in_the_middle(lab, goes_on):
    lab.script(f"""
        from math import nan
        def train(curve):
            for epoch in range({"hpcrun.restore(0)" if "checkpoint" in goes_on else 0}, 6):
                hpcrun.report(loss=curve[epoch])
                if (hpcrun.current().id, epoch) == (4, 2):
                    hold()
                {"hpcrun.checkpoint(epoch + 1)" if "checkpoint" in goes_on else ""}
            return "whole"
        print("RESULT", hpcrun.map(train, {[curve for curve, _ in TABLE]}))
    """)
    lab.raise_flag()
    lab.start("--workers", 1, "--metric", "loss", "--early-stop", "median").until(
        lambda: lab.notes()["holding"]
    ).signal(9)
    lab.assert_no_process()
    lab.drop_flag()
    result = lab.resume("--workers", 1, "--resume", "RESTART_ERRORED").ends(0).result
    rows = lab.results()
    assert [row["steps"] if row["state"] == "early_stopped" else None for row in rows] == [step for _, step in TABLE]
    assert result == str([curve[step - 1] if step else "whole" for curve, step in TABLE])
    assert "worse than the median, 7" in rows[3]["stop_reason"]


@pytest.mark.parametrize("flag", ["--stop-rule={}>9", "--metric={}"])
@pytest.mark.slow
def test_a_misspelt_metric_gets_one_warning_that_status_keeps(lab, flag):
    lab.script("""
        def evaluate(n):
            if n > 3:
                hpcrun.report(**{"loss" if n > 4 else "infeasible": n})
        hpcrun.map(evaluate, range(9))
    """)
    right, wrong = (lab.start("--workers", 1, flag.format(name), run=name).ends(0).err for name in ("loss", "los"))
    assert (right.count("Warning"), wrong.count("Warning")) == (0, 1)
    (kept,) = lab.status("los")["warnings"]
    assert "reported infeasible, loss, and no los." in kept


def test_a_stopped_evaluation_loses_its_processes_and_may_choose_its_result(lab):
    lab.script("""
        import psutil
        def train(catch):
            note(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            try:
                hpcrun.report(loss=5, epoch=1)
            except hpcrun.EarlyStop:
                if catch:
                    return "mine"
                raise
        def survivors(_):
            return [pid for pid in map(int, open(os.environ["WITNESS"])) if psutil.pid_exists(pid) and
                    psutil.Process(pid).status() != "zombie"]
        program = hpcrun.Command(["sh", "-c", "setsid sleep 600 & echo $! >> $WITNESS; echo loss=6; sleep 600"])
        calls = [(train, False), (train, True), (program, {}), (survivors, None)]
        print("RESULT", hpcrun.map(lambda call: call[0](call[1]), calls))
    """)
    result = lab.start("--workers", 1, "--stop-rule", "loss>1").ends(0).result
    assert result == "[{'loss': 5, 'epoch': 1}, 'mine', {'loss': 6}, []]"
    assert lab.counts() == {"early_stopped": 3, "finished": 1}


def test_a_fault_while_handling_a_stop_is_an_error_and_a_wrapped_stop_is_not(lab):
    lab.script("""
        def train(how):
            try:
                hpcrun.report(loss=9.0)
            except hpcrun.EarlyStop as stop:
                if how == "wrapped":
                    raise RuntimeError("a callback failed") from stop
                if how == "in the handler":
                    return misspelt
            return {}["after the handler"]
        kinds = ["wrapped", "in the handler", "later"]
        print("RESULT", hpcrun.map(train, kinds, on_error=lambda error: type(error.cause).__name__))
    """)
    assert lab.start("--metric", "loss", "--stop-rule", "loss>8").ends(0).result == "[9.0, 'NameError', 'KeyError']"
