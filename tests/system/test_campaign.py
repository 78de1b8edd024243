"""Decks, tables that change, and tables and metrics as they are really written."""

import json
import random
import shlex
import signal

import hpcrun
import pytest

NOTING = "sh", "-c", "echo $0 >> $WITNESS; echo $0 > $HPCRUN_EVAL_DIR/out; echo y=$0", "{x}"


def test_a_deck_keeps_its_own_braces_and_the_program_runs_beside_it(lab):
    (lab.path / "in.deck").write_bytes(b"block { a = {X}; {{b}} {other} ${X} }\r\n\xb5 {eval.id}")
    (lab.path / "p.csv").write_text("x\n{eval.id} $(id)\n")
    (lab.path / "solve").write_text("#!/bin/sh\ncp in.deck seen")
    (lab.path / "solve").chmod(0o755)
    flags = "--params", "p.csv", "--template", "in.deck", "--chdir"
    shown = lab.sweep(*flags, "--dry-run", "--", "./solve").ends(0).out
    assert (
        "0: ./solve" in shown,
        "a = {eval.id} $(id);" in shown,
        (lab.path / "run").exists(),
    ) == (True, True, False)
    lab.sweep(*flags, "--", "./solve").ends(0)
    expected = b"block { a = {eval.id} $(id); {{b}} {other} ${X} }\r\n\xb5 0"
    assert (lab.path / "run/evaluations/0/seen").read_bytes() == expected


@pytest.mark.slow
def test_a_program_that_only_writes_its_deck_makes_no_progress_and_is_not_useful(lab):
    program = (
        "sh",
        "-c",
        "echo x > $0/deck.in; sleep 1; echo >> $WITNESS; exec sleep 600",
        "{eval.dir}",
    )
    for tries in (1, 2):
        command = lab.sweep("--grid", "x=1", "--resume", "AUTO", "--", *program)
        command.until(lambda: len(lab.lines()) == tries).signal(signal.SIGUSR1).ends(75)
    assert [(attempt.progressed, attempt.useful_s) for attempt in lab.attempts()] == [
        (False, 0)
    ] * 2


@pytest.mark.slow
def test_only_rows_that_differ_run_again(lab):
    def change(*xs, ran):
        (lab.path / "p.csv").write_text(
            "note,x\n" + "".join(f"{random.random()},{x}\n" for x in xs)
        )
        lab.witness.write_text("")
        assert f"{len(ran)} would run" in lab.resume().ends(4).err
        for flags in (["--on-divergence", "recompute"], []):
            lab.resume(*flags).ends(0)
            rows = [
                one
                for one in hpcrun.open_run(lab.path / "run").evaluations()
                if one.state != "superseded"
            ]
            assert [
                (row.result["y"], int((row.directory / "out").read_text())) for row in rows
            ] == [(x, x) for x in xs]
        assert sorted(map(int, lab.lines())) == ran

    (lab.path / "p.csv").write_text("note,x\n,1\n,2\n,3\n,3\n")
    lab.sweep("--params", "p.csv", "--", *NOTING).ends(0)
    change(1, 5, 3, 3, ran=[5])
    assert lab.counts() == {"finished": 4, "superseded": 1}
    change(0, 1, 5, 3, 3, 3, ran=[0, 3])
    change(3, 5, 0, ran=[])
    change(7, 3, 5, 8, 0, ran=[7, 8])
    lab.hpcrun("verify", "run").ends(0)


def test_a_refined_grid_runs_only_its_new_points(lab):
    lab.sweep("--grid", "a=1,2", "--grid", "x=1,3", "--", *NOTING, "{a}").ends(0)
    finer = (
        "--grid",
        "a=1,2",
        "--grid",
        "x=1,2,3",
        "--resume",
        "AUTO",
        "--on-divergence",
        "recompute",
    )
    lab.sweep(*finer, "--", *NOTING, "{a}").ends(0)
    assert lab.lines()[4:] == ["2", "2"]


@pytest.mark.parametrize("name", ["solve.sh", "in.deck", "mesh"])
@pytest.mark.slow
def test_a_changed_file_gets_a_warning_that_names_the_results_before_it(lab, name):
    for each in ("solve.sh", "in.deck", "mesh"):
        (lab.path / each).write_text("true {x}")
    lab.sweep(
        "--grid",
        "x=1,2",
        "--template",
        "in.deck",
        "--input",
        "mesh",
        "--",
        "sh",
        "solve.sh",
        "{x}",
    ).ends(0)
    (lab.path / name).write_text("true {x} # changed")
    lab.resume().ends(0)
    assert lab.status()["warnings"] == [
        f"{lab.path / name} changed before attempt 2. The results of evaluations 0-1 came before that."
    ]


@pytest.mark.slow
def test_a_list_of_commands_and_a_warning_for_a_total(lab):
    (lab.path / "todo").write_text("# two\necho y=1 | tr 1 2\n\nx=3; echo y=${x}\n")
    lab.sweep("--commands", "todo").ends(0)
    assert [row["result"] for row in lab.results()] == [{"y": 2}, {"y": 3}]
    (lab.path / "p.csv").write_text("name,x\na,1\nTotal,1\n")
    assert (
        "Line 3 of"
        in lab.hpcrun("sweep", "--dir", "other", "--params", "p.csv", "--", "echo", "{x}")
        .ends(0)
        .err
    )


@pytest.mark.slow
def test_more_samples_extend_the_sweep(lab):
    lab.sweep("--sample", "x=int(1,1000000)", "--samples", 2, "--", *NOTING).ends(0)
    lab.resume("--samples", 5).ends(0)
    assert len(lab.lines()) == len(lab.notes()) == 5


def test_the_value_printed_last_wins_and_streams_do_not_mix(lab):
    program = "for n in $(seq $0); do echo loss=$n >&$((n % 2 + 1)); done; printf other=1; echo 7 >&2; echo 2"
    lab.sweep(
        "--grid", "n=" + ",".join(map(str, range(1, 41))), "--", "sh", "-c", program, "{n}"
    ).ends(0)
    assert [row["result"] for row in lab.results()] == [
        {"loss": n, "other": 12} for n in range(1, 41)
    ]


def test_two_commands_in_one_evaluation_keep_their_metrics_apart(lab):
    lab.script("""
        first, second = hpcrun.Command(["echo", "loss=1 a=1"]), hpcrun.Command(["echo", "{words}"])
        rows = [{"words": "loss=2"}, {"words": "a=2"}]
        print("RESULT", hpcrun.map(lambda x: (first(x), second(x))[1], rows, on_error=str))
    """)
    result = lab.start("--metric", "loss").ends(0).result
    assert result.startswith(
        "[{'loss': 2}, 'evaluation 1 errored: echo ended without reporting loss"
    )


def test_steps_follow_the_programs_epoch_when_a_report_is_lost(lab):
    program = """cd $HPCRUN_EVAL_DIR
        if [ -e saved ]; then echo epoch=4 loss=1
        else echo epoch=0 loss=3; echo epoch=1 loss=2; echo > saved; false; fi"""
    lab.sweep("--grid", "x=1", "--metric", "loss", "--retries", 1, "--", "sh", "-c", program).ends(
        0
    )
    assert lab.results()[0]["steps"] == 5


@pytest.mark.parametrize(("failures", "state"), [(2, "finished"), (3, "errored")])
def test_a_launch_that_fails_is_tried_again_although_srun_exits_with_0(lab, failures, state):
    lab.env["SLURM_CONF"] = "/dev/null"
    failure = "echo 'srun: error: task 0 launch failed: Unspecified error' >&2"
    program = (
        f"echo >> tries; if [ $(wc -l < tries) -le {failures} ]; then {failure}; else echo y=1; fi"
    )
    lab.sweep("--grid", "x=1", "--", "sh", "-c", program).ends(0, 3)
    [row] = lab.results()
    assert (row["state"], (lab.path / "tries").read_text()) == (state, "\n" * 3)
    assert row["result"] == {"y": 1} if state == "finished" else "launch failed" in row["error"]


def test_a_restart_with_nothing_left_to_do_gets_the_last_value_in_its_metrics_file(lab):
    (lab.path / "solve.sh").write_text('[ -e "$1" ] && exit; echo loss=5 > "$1"; exec sleep 600')
    path = "{eval.dir}/m"
    flags = "--grid", "x=1", "--metric", "loss", "--metrics-file", path
    command = lab.sweep(*flags, "--", "sh", "solve.sh", path)
    journal = lab.path / "run/journal/000001.log"
    command.until(lambda: journal.exists() and b"Reported" in journal.read_bytes())
    command.signal(signal.SIGKILL).ends(-9)
    lab.assert_no_process()
    with (lab.path / "run/evaluations/0/m").open("a") as file:
        file.write("loss=1\n")  # as if the program had got this far, unseen
    lab.resume().ends(0)
    assert lab.results()[0]["result"] == {"loss": 1}


def test_a_metrics_file_of_indented_json_is_read_whole(lab):
    (lab.path / "m").write_text(
        json.dumps({"loss": 0.1, "acc": 0.7, "baseline": {"loss": 0.9}}, indent=2)
    )
    lab.sweep(
        "--grid",
        "x=1",
        "--metric",
        "loss",
        "--metrics-file",
        "{eval.dir}/m",
        "--",
        "cp",
        "m",
        "{eval.dir}",
    ).ends(0)
    assert lab.results()[0]["result"] == {"loss": 0.1, "acc": 0.7}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["sh solve.sh {x}", "env A=1 B=2 sh solve.sh {x}", "sh -c 'sh solve.sh {x} 2>&1'"]
)
def test_a_program_that_looks_up_its_row_by_the_variable_gets_the_right_one(lab, command):
    (lab.path / "solve.sh").write_text('echo v=$(sed -n "$((HPCRUN_EVAL_ID + 2))p" p.csv)')
    (lab.path / "p.csv").write_text("x\n1\n2\n")
    lab.sweep("--params", "p.csv", "--", *shlex.split(command)).ends(0)
    (lab.path / "p.csv").write_text("x\n3\n1\n2\n")
    lab.resume("--on-divergence", "recompute").ends(0)
    assert [row["result"]["v"] for row in lab.results() if row["state"] == "finished"] == [3, 1, 2]


@pytest.mark.slow
def test_a_table_that_has_shrunk_and_grows_again_gives_each_row_its_own_number(lab):
    (lab.path / "p.csv").write_text("x\n1\n2\n")
    look_up = 'echo v=$(sed -n "$(($0 + 2))p" p.csv)'
    lab.sweep("--params", "p.csv", "--", "sh", "-c", look_up, "{eval.id}").ends(0)
    (lab.path / "p.csv").write_text("x\n1\n")
    lab.resume("--on-divergence", "recompute").ends(0)
    (lab.path / "p.csv").write_text("x\n1\n3\n4\n")
    lab.resume().ends(0)
    rows = hpcrun.open_run(lab.path / "run").evaluations()
    assert [row.result for row in rows if row.state == "finished"] == [{"v": v} for v in (1, 3, 4)]


@pytest.mark.slow
def test_repeats_that_differ_only_in_an_unused_column_keep_their_own_results(lab):
    (lab.path / "p.csv").write_text("name,x\na,1\nb,1\nc,2\n")
    lab.sweep("--params", "p.csv", "--", "echo", "v={x}").ends(0)
    (lab.path / "p.csv").write_text("name,x\nb,1\nnew,2\nnewer,2\nc,2\n")
    lab.resume("--on-divergence", "recompute").ends(0)
    rows = hpcrun.open_run(lab.path / "run").evaluations()
    kept = [(row.id, row.candidate["name"]) for row in rows if row.state == "finished"]
    assert kept == [(1, "b"), (0, "new"), (3, "newer"), (2, "c")]


def test_a_name_in_a_deck_that_is_nearly_an_unused_column_gets_a_warning(lab):
    (lab.path / "deck").write_text("{rate} {step} {other}")
    shown = (
        lab.sweep(
            "--grid",
            "rate=1",
            "--grid",
            "steps=5",
            "--template",
            "deck",
            "--dry-run",
            "--",
            "true",
        )
        .ends(0)
        .out
    )
    assert [line for line in shown.splitlines() if "Warning" in line] == [
        "Warning: {step} in a template names no column, and steps is not used. Is it misspelled?"
    ]
