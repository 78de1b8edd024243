"""Decks, tables that change, and tables and metrics as they are really written."""

import json
import random
import signal
from collections import Counter

import pytest
from test_long_job import attempts
from test_sweep import sweep

import hpcrun
from hpcrun.model.errors import HpcrunError
from hpcrun.programs import grids, odd_rows, table
from hpcrun.programs.arranging import arrange
from hpcrun.programs.output import MetricReader

NOTING = "sh", "-c", "echo $0 >> $WITNESS; echo $0 > $HPCRUN_EVAL_DIR/out; echo y=$0", "{x}"


def test_a_deck_keeps_its_own_braces_and_the_program_runs_beside_it(lab):
    (lab.path / "in.deck").write_bytes(b"block { a = {X}; {{b}} {other} ${X} }\r\n\xb5 {eval.id}")
    (lab.path / "p.csv").write_text("x\n{eval.id} $(id)\n")
    (lab.path / "solve").write_text("#!/bin/sh\ncp in.deck seen")
    (lab.path / "solve").chmod(0o755)
    flags = "--params", "p.csv", "--template", "in.deck", "--chdir"
    shown = sweep(lab, *flags, "--dry-run", "--", "./solve").ends(0).out
    assert ("0: ./solve" in shown, "a = {eval.id} $(id);" in shown, (lab.path / "run").exists()) == (True, True, False)
    sweep(lab, *flags, "--", "./solve").ends(0)
    expected = b"block { a = {eval.id} $(id); {{b}} {other} ${X} }\r\n\xb5 0"
    assert (lab.path / "run/evaluations/0/seen").read_bytes() == expected


@pytest.mark.slow
def test_a_program_that_only_writes_its_deck_makes_no_progress_and_is_not_useful(lab):
    program = "sh", "-c", "echo x > $0/deck.in; sleep 1; echo >> $WITNESS; exec sleep 600", "{eval.dir}"
    for tries in (1, 2):
        command = sweep(lab, "--grid", "x=1", "--resume", "AUTO", "--", *program)
        command.until(lambda: len(lab.lines()) == tries).signal(signal.SIGUSR1).ends(75)  # noqa: B023
    assert [(attempt.progressed, attempt.useful_s) for attempt in attempts(lab)] == [(False, 0)] * 2


@pytest.mark.slow
def test_only_rows_that_differ_run_again(lab):
    def change(*xs, ran):
        (lab.path / "p.csv").write_text("note,x\n" + "".join(f"{random.random()},{x}\n" for x in xs))
        lab.witness.write_text("")
        assert f"{len(ran)} would run" in lab.resume().ends(4).err
        for flags in (["--on-divergence", "recompute"], []):
            lab.resume(*flags).ends(0)
            rows = [one for one in hpcrun.open_run(lab.path / "run").evaluations() if one.state != "superseded"]
            assert [(row.result["y"], int((row.directory / "out").read_text())) for row in rows] == [(x, x) for x in xs]
        assert sorted(map(int, lab.lines())) == ran

    (lab.path / "p.csv").write_text("note,x\n,1\n,2\n,3\n,3\n")
    sweep(lab, "--params", "p.csv", "--", *NOTING).ends(0)
    change(1, 5, 3, 3, ran=[5])
    assert lab.counts() == {"finished": 4, "superseded": 1}
    change(0, 1, 5, 3, 3, 3, ran=[0, 3])
    change(3, 5, 0, ran=[])
    change(7, 3, 5, 8, 0, ran=[7, 8])
    lab.hpcrun("verify", "run").ends(0)


def test_a_refined_grid_runs_only_its_new_points(lab):
    sweep(lab, "--grid", "a=1,2", "--grid", "x=1,3", "--", *NOTING, "{a}").ends(0)
    finer = "--grid", "a=1,2", "--grid", "x=1,2,3", "--resume", "AUTO", "--on-divergence", "recompute"
    sweep(lab, *finer, "--", *NOTING, "{a}").ends(0)
    assert lab.lines()[4:] == ["2", "2"]


@pytest.mark.parametrize("seed", range(30))
def test_an_arrangement_keeps_all_that_it_can(seed):
    rng = random.Random(seed)
    rows, before = rng.choices("abcdef", k=rng.randint(1, 8)), rng.choices("abcdef", k=rng.randint(1, 8))
    recorded = dict(zip(rng.sample(range(10), len(before)), before, strict=True))
    ids, new, replaced = arrange(rows, recorded, 10)
    assert (len(set(ids)), len(new)) == (len(rows), (Counter(rows) - Counter(before)).total())
    kept = [(id, row) for position, (id, row) in enumerate(zip(ids, rows, strict=True)) if position not in new]
    assert kept == [(id, recorded[id]) for id, _ in kept]
    assert sorted([*replaced, *dict(kept)]) == sorted(recorded)


@pytest.mark.parametrize("name", ["solve.sh", "in.deck", "mesh"])
@pytest.mark.slow
def test_a_changed_file_gets_a_warning_that_names_the_results_before_it(lab, name):
    for each in ("solve.sh", "in.deck", "mesh"):
        (lab.path / each).write_text("true")
    sweep(lab, "--grid", "x=1,2", "--template", "in.deck", "--input", "mesh", "--", "sh", "solve.sh", "{x}").ends(0)
    (lab.path / name).write_text("true # changed")
    lab.resume().ends(0)
    assert lab.status()["warnings"] == [
        f"{lab.path / name} changed before attempt 2. The results of evaluations 0-1 came before that."
    ]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("My runs\n  n     mu\n  100   0 \n  200 \t 0.5\n", ()),
        ('"n" "mu"\n"1" 100 0\n"2" 200 0.5\n', ()),
        ('"","n","mu"\n"1",100,0\n"2",200,0.5\n', ()),
        ("# n,mu\n100,0\n200,0.5\n", ()),
        ("# n mu\n100 0\n200 0.5\n", ()),
        ("| n | mu |\n|---|---:|\n| 100 | 0 |\n| 200 | 0.5 |\n", ()),
        ('[\n {"n": 100,\n  "mu": 0},\n {"N": 200, "mu": 0.5}\n]\n', ()),
        ("100,0\n200,0.5\n", ("n", "mu")),
        ("# a comment\n100  0\n200  0.5\n", ("n", " mu")),
    ],
)
def test_tables_as_they_are_really_written(text, columns):
    rows = table.from_file(text.encode(), "p", {"n", "mu"}, columns=columns)
    assert [row.values for row in rows] == [{"n": "100", "mu": "0"}, {"n": "200", "mu": "0.5"}]


def test_one_column_has_no_separator():
    assert table.from_file(b"cmd\necho layers=4,8\n", "p", {"cmd"})[0].values == {"cmd": "echo layers=4,8"}


@pytest.mark.parametrize(
    ("text", "wanted", "saying"),
    [
        ("100,0\n200,0.5\n", [], "line 1: .* --columns"),
        ("alpha 0.5\nbeta 0.7\n", [], "--columns"),
        ("alpha,0.5\nbeta,0.7\n", ["x"], "--columns"),
        ("- lr: 0.1\n- lr: 0.2\n", ["lr"], "YAML"),
        ("n name\n1 two words\n", ["n"], "line 2: it has 3 values for 2 names"),
        ("n\n0,5\n", ["n"], "2 values for 1 names"),
        ('[{"n": 1},\n {"n": 2', ["n"], "line 2: this is not a JSON array"),
    ],
)
def test_what_could_be_misread_is_refused(text, wanted, saying):
    with pytest.raises(HpcrunError, match=saying):
        table.from_file(text.encode(), "p", wanted)


@pytest.mark.parametrize(
    ("rows", "found"),
    [
        (",1/s a,0.1 b,0.2", [(0, "units")]),
        ("a,0.1 b,0.2 c,0.3 Total,0.6", [(3, "a total")]),
        ("a,0.1 b,0.2 ,0.3", [(2, "a total")]),
        ("a,none b,0.2 c,0.3", []),
        ("max,0.1 min,0.2 mean,0.4", []),
        ("a,0.1 b,0.2 c,0.3", []),
    ],
)
def test_rows_of_units_and_totals_are_noticed(rows, found):
    text = "\n".join(["name,rate", *rows.split()])
    assert list(odd_rows.find(table.from_file(text.encode(), "p", {"rate"}))) == found


@pytest.mark.slow
def test_a_list_of_commands_and_a_warning_for_a_total(lab):
    (lab.path / "todo").write_text("# two\necho y=1 | tr 1 2\n\nx=3; echo y=${x}\n")
    sweep(lab, "--commands", "todo").ends(0)
    assert [row["result"] for row in lab.results()] == [{"y": 2}, {"y": 3}]
    (lab.path / "p.csv").write_text("name,x\na,1\nTotal,1\n")
    assert "Line 3 of" in lab.hpcrun("sweep", "--dir", "other", "--params", "p.csv", "--", "echo", "{x}").ends(0).err


def test_samples_follow_their_distributions():
    given = ["a=uniform(2,3)", "b = LogUniform(1e-4, 1)", "c=int(1,3)", "d=choice(x, y)"]
    rows = [row.values for row in grids.from_distributions(given, 1000, seed=1)]
    assert all(2 <= float(row["a"]) <= 3 for row in rows)
    assert 450 < sum(float(row["b"]) < 1e-2 for row in rows) < 550
    assert ({row["c"] for row in rows}, {row["d"] for row in rows}) == (set("123"), set("xy"))
    for bad in ("a=normal(0,1)", "a=loguniform(0,1)", "a=int(1.5,3)", "a=uniform(3,2)", "uniform(1,2)"):
        with pytest.raises(HpcrunError, match="is not a new name with its distribution"):
            next(grids.from_distributions([bad], 1, 1))
    with pytest.raises(HpcrunError, match="--sample"):
        grids.from_grid(["lr=loguniform(1e-5,1e-1)"])


@pytest.mark.slow
def test_more_samples_extend_the_sweep(lab):
    sweep(lab, "--sample", "x=int(1,1000000)", "--samples", 2, "--", *NOTING).ends(0)
    lab.resume("--samples", 5).ends(0)
    assert len(lab.lines()) == len(lab.notes()) == 5


def bar(label, *losses):
    return "".join(
        f"\r{label}: {n}%|#| {n}/100 [00:01<00:01, loss={loss}]" for n, loss in zip((1, 50, 100), losses, strict=True)
    )


@pytest.mark.parametrize(
    ("output", "losses", "is_doubtful"),
    [
        ("loss=0.9\nloss=tensor(0.1200, grad_fn=<Mean>)\nloss=np.float64(0.1)", [0.9, 0.12, 0.1], False),
        ("Settings(lr=0.1, loss=1)\nloss: 0.12\n", [1, 0.12], False),
        ("{'loss': 0.31, 'epoch': 2.0}\n{'loss': '0.2'}\n{'eval_loss': 9}", [0.31, 0.2], False),
        ("[0]\tloss:0.5\n[1]\tloss:0.5\n", [0.5, 0.5], False),
        ("loss: 0.12\nloss=0.1234\nloss=0.0987\nloss: 0.099\nbest loss: 0.05\n", [0.1234, 0.0987], False),
        ("\repoch=1 loss=3\repoch=2 loss=2", [3, 2], False),
        (f"{bar('Epoch 0', 9, 8, 7)}\n{bar('Epoch 1', 6, 5, 4)}\n", [7, 4], False),
        (f"{bar('Epoch 0', 9, 8, 7)}{bar('Epoch 1', 6, 5, 4)}", [7, 4], False),
        (f"loss=0.7123\n{bar('Epoch 1', 0.712, 0.712, 0.712)}\nloss=0.5\n", [0.7123, 0.5], False),
        ("\r1/2 [=>..] - loss: 0.9\b\b\r2/2 [====] - loss: 0.8 - val_loss: 1\n", [0.8], False),
        ("epoch 1: val loss=0.40, train loss=0.10\n", [0.1], True),
        ("val loss=0.40\ntrain loss=0.10\n", [0.4, 0.1], True),
        ("loss=0.9\nloss=0,25\n", [0.9], True),
        ("loss=0.9\nloss=********\n", [0.9], True),
        ('{"loss": 0.9}\n{"loss": null}\n', [0.9], True),
        ("loss=0.5\nreg loss: 9\n", [0.5, 9], True),
    ],
)
def test_the_named_metric_is_read_in_the_usual_spellings_and_redraws_are_no_steps(output, losses, is_doubtful):
    for size in (1, 7, 9999):
        reader, data = MetricReader(named=["loss"]), output.encode()
        reports = [
            one for at in range(0, len(data), size) for one in reader.feed(data[at : at + size])
        ] + reader.finish()
        assert ([one["loss"] for one in reports if "loss" in one], bool(reader.doubts)) == (losses, is_doubtful)


def test_the_value_printed_last_wins_and_streams_do_not_mix(lab):
    program = "for n in $(seq $0); do echo loss=$n >&$((n % 2 + 1)); done; printf other=1; echo 7 >&2; echo 2"
    sweep(lab, "--grid", "n=" + ",".join(map(str, range(1, 41))), "--", "sh", "-c", program, "{n}").ends(0)
    assert [row["result"] for row in lab.results()] == [{"loss": n, "other": 12} for n in range(1, 41)]


def test_two_commands_in_one_evaluation_keep_their_metrics_apart(lab):
    lab.script("""
        first, second = hpcrun.Command(["echo", "loss=1 a=1"]), hpcrun.Command(["echo", "{words}"])
        rows = [{"words": "loss=2"}, {"words": "a=2"}]
        print("RESULT", hpcrun.map(lambda x: (first(x), second(x))[1], rows, on_error=str))
    """)
    result = lab.start("--metric", "loss").ends(0).result
    assert result.startswith("[{'loss': 2}, 'evaluation 1 errored: echo ended without reporting loss")


def test_steps_follow_the_programs_epoch_when_a_report_is_lost(lab):
    program = """cd $HPCRUN_EVAL_DIR
        if [ -e saved ]; then echo epoch=4 loss=1
        else echo epoch=0 loss=3; echo epoch=1 loss=2; echo > saved; false; fi"""
    sweep(lab, "--grid", "x=1", "--metric", "loss", "--retries", 1, "--", "sh", "-c", program).ends(0)
    assert lab.results()[0]["steps"] == 5


@pytest.mark.parametrize(("failures", "state"), [(2, "finished"), (3, "errored")])
def test_a_launch_that_fails_is_tried_again_although_srun_exits_with_0(lab, failures, state):
    lab.env["SLURM_CONF"] = "/dev/null"
    failure = "echo 'srun: error: task 0 launch failed: Unspecified error' >&2"
    program = f"echo >> tries; if [ $(wc -l < tries) -le {failures} ]; then {failure}; else echo y=1; fi"
    sweep(lab, "--grid", "x=1", "--", "sh", "-c", program).ends(0, 3)
    [row] = lab.results()
    assert (row["state"], (lab.path / "tries").read_text()) == (state, "\n" * 3)
    assert row["result"] == {"y": 1} if state == "finished" else "launch failed" in row["error"]


def test_a_metrics_file_of_indented_json_is_read_whole(lab):
    (lab.path / "m").write_text(json.dumps({"loss": 0.1, "acc": 0.7, "baseline": {"loss": 0.9}}, indent=2))
    sweep(
        lab, "--grid", "x=1", "--metric", "loss", "--metrics-file", "{eval.dir}/m", "--", "cp", "m", "{eval.dir}"
    ).ends(0)
    assert lab.results()[0]["result"] == {"loss": 0.1, "acc": 0.7}


@pytest.mark.slow
def test_a_program_that_looks_up_its_row_by_the_variable_gets_the_right_one(lab):
    (lab.path / "solve.sh").write_text('echo v=$(sed -n "$((HPCRUN_EVAL_ID + 2))p" p.csv)')
    (lab.path / "p.csv").write_text("x\n1\n2\n")
    sweep(lab, "--params", "p.csv", "--", "sh", "solve.sh", "{x}").ends(0)
    (lab.path / "p.csv").write_text("x\n3\n1\n2\n")
    lab.resume("--on-divergence", "recompute").ends(0)
    assert [row["result"]["v"] for row in lab.results() if row["state"] == "finished"] == [3, 1, 2]


def test_a_name_in_a_deck_that_is_nearly_an_unused_column_gets_a_warning(lab):
    (lab.path / "deck").write_text("{rate} {step} {other}")
    shown = (
        sweep(lab, "--grid", "rate=1", "--grid", "steps=5", "--template", "deck", "--dry-run", "--", "true").ends(0).out
    )
    assert [line for line in shown.splitlines() if "Warning" in line] == [
        "Warning: {step} in a template names no column, and steps is not used. Is it misspelled?"
    ]
