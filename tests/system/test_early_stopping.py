import pytest

from support.curves import TABLE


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
    assert [row["steps"] if row["state"] == "early_stopped" else None for row in rows] == [
        step for _, step in TABLE
    ]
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
    right, wrong = (
        lab.start("--workers", 1, flag.format(name), run=name).ends(0).err
        for name in ("loss", "los")
    )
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
    assert (
        lab.start("--metric", "loss", "--stop-rule", "loss>8").ends(0).result
        == "[9.0, 'NameError', 'KeyError']"
    )
