"""Getting results out: folders, several runs, curves, pandas, and what is best."""

import csv
import json
import math
import re
import signal
from pathlib import Path

import hpcrun
import pytest

SEARCH = """
    def train(settings):
        (hpcrun.current().directory / "model").write_text(str(settings["rate"]))
        for epoch in range(hpcrun.restore(0), 3):
            hpcrun.report(loss=settings["rate"] * int(sys.argv[1]) / (epoch + 1))
            if epoch == 1:
                hold()
            hpcrun.checkpoint(epoch + 1)
    hpcrun.report(stage=1)
    hpcrun.map(train, [{"rate": rate, "net": {"kind": kind}, "fixed": 1} for rate, kind in [(6, "<b>"), (3, "cnn")]])
"""


def table(lab, *words):
    return list(
        csv.DictReader(lab.hpcrun("results", *words, "--format", "csv").ends(0).out.splitlines())
    )


@pytest.mark.slow
def test_the_best_of_several_runs_comes_with_its_run_and_its_folder(lab):
    lab.script(SEARCH)
    for seed in (2, 1):
        lab.start("--metric", "loss", "--", seed, run=f"runs/{seed}").ends(0)
    assert [row["run"] for row in table(lab, "runs/2", "runs/1")] == ["runs/2"] * 2 + ["runs/1"] * 2
    (best,) = table(lab, "runs", "--best")
    assert (best["run"], best["rate"], Path(best["directory"], "model").read_text()) == (
        "runs/1",
        "3",
        "3",
    )
    assert "run" not in table(lab, "runs/1")[0]
    assert "runs/1/evaluations/1" in lab.hpcrun("results", "runs", "--best").ends(0).out.split()


def test_steps_that_a_resume_repeats_are_exported_once(lab):
    lab.script(SEARCH)
    lab.raise_flag()
    lab.start("--", 1).until(lambda: lab.notes()["holding"]).signal(signal.SIGKILL).ends(-9)
    lab.drop_flag()
    lab.resume().ends(0)
    lines = lab.hpcrun("results", "run", "--steps", "--format", "jsonl").ends(0).out.splitlines()
    assert [tuple(json.loads(line).values()) for line in lines] == [
        (None, 1, {"stage": 1}),
        *(
            (id, step, {"loss": rate / step})
            for id, rate in enumerate([6, 3])
            for step in (1, 2, 3)
        ),
    ]
    assert [row["loss"] for row in table(lab, "run", "--steps", "--best", "--metric", "loss")] == [
        "3.0",
        "1.5",
        "1.0",
    ]
    frame = hpcrun.open_run(lab.path / "run").to_pandas(steps=True)
    assert frame[frame["net.kind"] == "cnn"].loss.tolist() == [3, 1.5, 1]


def test_a_sweeps_text_becomes_typed_columns(lab):
    (lab.path / "p.csv").write_text("n,rate,name,directory,y\n1,1e-3,007,a,2\n2,.5,008,b,nan\n")
    lab.hpcrun("sweep", "--dir", "run", "--params", "p.csv", "--", "echo", "loss={y}").ends(0)
    frame = hpcrun.open_run(lab.path / "run").to_pandas()
    assert [frame[name].dtype.kind for name in ("n", "rate", "loss")] == list("iff")
    assert (frame.name.tolist(), frame.directory.tolist(), math.isnan(frame.loss[1])) == (
        ["007", "008"],
        ["a", "b"],
        True,
    )
    assert lab.results()[0]["directory"] is None


@pytest.mark.parametrize(
    ("values", "mode"), [("[2, 1, 1, nan]", "min"), ("[1, inf, 3, inf]", "max"), ("[5, 5]", "max")]
)
@pytest.mark.slow
def test_status_and_results_agree_on_what_is_best(lab, values, mode):
    lab.script(f"""
        from math import inf, nan
        def evaluate(n):
            time.sleep(0.05 * (4 - n))
            hpcrun.report(a=n, b={values}[n])
        hpcrun.map(evaluate, range(len({values})))
    """)
    lab.start("--metric", "a", "--mode", mode, "--workers", 4).ends(0)
    lab.resume("--metric", "b").ends(0)
    lab.start("--metric", "b", "--mode", mode, "--workers", 4, run="other").ends(0)
    for run in ("run", "other"):
        shown = re.search(r"Best b \S+ \(evaluation (\d+)\)", lab.hpcrun("status", run).ends(0).out)
        assert shown[1] == table(lab, run, "--best")[0]["id"]


@pytest.mark.slow
def test_the_report_lists_the_best_with_the_parameters_that_vary(lab):
    lab.script(SEARCH)
    lab.start("--metric", "loss", "--", 1).ends(0)
    page = (lab.path / lab.hpcrun("report", "run").ends(0).out.strip()).read_text()
    cells = re.findall(r"<t[hd]>(.*?)</t[hd]>", page)
    expected = "Evaluation loss rate net.kind Folder  1 1 3 cnn evaluations/1  0 2 6 &lt;b&gt; evaluations/0"
    assert cells[:15] == expected.split()
    assert "The loss against each parameter" in page


@pytest.mark.slow
def test_the_report_of_mixed_sizes_shows_the_cores_in_use(lab):
    lab.hpcrun(
        "sweep",
        "--dir",
        "run",
        "--grid",
        "n=1,2",
        "--workers",
        2,
        "--cpus-per-eval",
        "{n}",
        "--",
        "true",
    ).ends(0)
    assert (
        "Cores in use" in (lab.path / lab.hpcrun("report", "run").ends(0).out.strip()).read_text()
    )


def test_the_scripts_own_steps_are_all_kept_although_they_begin_anew(lab):
    lab.script("""
        for fold in range(2):
            for epoch in range(2):
                for batch in range(2):
                    hpcrun.report(step=4 * fold + 2 * epoch + batch, train=1)
                hpcrun.report(epoch=epoch, val=fold)
    """)
    lab.start().ends(0)
    lab.resume().ends(0)
    rows = table(lab, "run", "--steps")
    assert (
        sum(bool(row["train"]) for row in rows),
        [row["val"] for row in rows if row["val"]],
    ) == (
        8,
        list("0011"),
    )


@pytest.mark.slow
def test_the_best_trial_of_a_study_that_maximises_is_its_highest(lab):
    lab.script("""
        import optuna
        study = optuna.create_study(direction="maximize")
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=5)
        print("RESULT", study.best_trial.number)
    """)
    best = lab.start("--adopt").ends(0).result
    assert (table(lab, "run", "--best")[0]["id"], table(lab, "run", "--sort", "-x")[0]["id"]) == (
        best,
        best,
    )
    assert [row["x"] for row in table(lab, "run")] == [row["value"] for row in table(lab, "run")]
    assert re.search(
        rf"Best result \S+ \(evaluation {best}\)", lab.hpcrun("status", "run").ends(0).out
    )


@pytest.mark.slow
def test_the_checkpoint_that_is_kept_of_a_study_that_maximises_is_its_highest(lab):
    lab.script("""
        import optuna
        def objective(trial):
            value = [5, 9, 1][trial.number]
            hpcrun.restore(0)
            hpcrun.checkpoint(value)
            return value
        optuna.create_study(direction="maximize").optimize(objective, n_trials=3)
    """)
    lab.start("--adopt", "--keep-checkpoints", "best").ends(0)
    assert hpcrun.open_run(lab.path / "run").evaluations()[1].checkpoint() == 9
    assert len(list((lab.path / "run" / "checkpoints").iterdir())) == 1


def test_a_heading_means_the_same_in_every_row(lab):
    lab.script("""
        hpcrun.map(lambda given: {"width": 64, "id": "a"}, [{"rate": 1}])
        hpcrun.map(lambda given: {"loss": 0.5}, [{"width": 8, "directory": "data"}])
    """)
    lab.start().ends(0)
    rows = table(lab, "run")
    assert [(row["width"], row["result.width"], row["result.id"]) for row in rows] == [
        ("", "64", "a"),
        ("8", "", ""),
    ]
    assert [(row["directory"], row["eval.dir"]) for row in rows] == [("", ""), ("data", "")]
    assert list(hpcrun.open_run(lab.path / "run").to_pandas()) == list(rows[0])


def test_best_takes_a_path_after_it_and_refuses_a_misspelt_metric(lab):
    lab.script("hpcrun.map(lambda n: hpcrun.report(loss=-n) or n, range(3))")
    lab.start().ends(0)
    assert [row["id"] for row in table(lab, "--best", "run", "--metric", "loss")] == ["2"]
    assert [row["id"] for row in table(lab, "--best", 2, "run")] == ["0", "1"]
    assert (
        "There are: loss." in lab.hpcrun("results", "run", "--best", "--metric", "los").ends(2).err
    )


def test_a_result_that_equals_its_metrics_is_shown_where_others_do_not(lab):
    lab.script("hpcrun.map(lambda n: hpcrun.report(loss=n) or {'loss': min(n, 3)}, [5, 1, 4])")
    lab.start().ends(0)
    assert [row["result.loss"] for row in table(lab, "run")] == ["3", "1", "3"]
    assert table(lab, "run", "--best", "--metric", "result.loss", "--mode", "max")[0]["id"] == "0"
    assert table(lab, "run", "--best", "--metric", "metrics.loss")[0]["id"] == "1"


@pytest.mark.slow
def test_a_plain_result_is_not_ranked_against_a_metric(lab):
    lab.script("hpcrun.map(lambda n: 1e9 if n == 1 else hpcrun.report(accuracy=n) or -n, range(3))")
    lab.start().ends(0)
    best = ["run", "--best", 3, "--mode", "max", "--metric"]
    assert [row["id"] for row in table(lab, *best, "accuracy")] == ["2", "0"]
    assert [row["id"] for row in table(lab, *best, "result")] == ["1", "0", "2"]
    assert "There are: accuracy." in lab.hpcrun("results", *best, "acuracy").ends(2).err


def test_ranking_plain_results_by_a_name_says_so(lab):
    lab.script("hpcrun.map(abs, [2, 1])")
    lab.start().ends(0)
    command = lab.hpcrun("results", "run", "--best", "--metric", "seconds", "--format", "csv").ends(
        0
    )
    assert command.err.count("ranked by their results") == 1
    assert lab.hpcrun("results", "run", "--steps").ends(0).out.split() == ["id", "step"]


@pytest.mark.slow
def test_a_plain_result_that_beats_the_runs_own_metric_is_pointed_out(lab):
    lab.script("hpcrun.map(lambda n: 1e9 if n == 1 else hpcrun.report(accuracy=n), range(3))")
    lab.start("--metric", "accuracy", "--mode", "max").ends(0)
    said = lab.hpcrun("results", "run", "--best").ends(0).err
    assert "Evaluation 1 has no accuracy" in said
    assert "--metric metrics.accuracy" in said
    assert table(lab, "run", "--best", "--metric", "metrics.accuracy")[0]["id"] == "2"
    assert lab.hpcrun("results", "run", "--best", "--mode", "min").ends(0).err == ""
    assert "by its result, as it has no accuracy" in lab.hpcrun("status", "run").ends(0).out
