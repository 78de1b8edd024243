"""Programs as evaluations."""

import io
import json
import shutil
import signal
import sys

import pandas as pd
import pytest

from support.lab import ROOT


def test_values_reach_the_program_as_typed(lab):
    values = ["007", "1e-3", "a b; rm x", "$(id) {y}", "=1+1", "-5"]
    (lab.path / "p.csv").write_text("\n".join(["x", *values]))
    code = "import os, sys; print(sys.argv[1:], os.environ['HPCRUN_EVAL_ID'], file=open('witness', 'a')); print('id=1')"
    lab.sweep(
        "--params",
        "p.csv",
        "--workers",
        1,
        "--",
        sys.executable,
        "-c",
        code,
        "<{x}>",
        "{{{eval.id}}}",
    ).ends(0)
    assert lab.lines() == [f"{[f'<{value}>', f'{{{id}}}']} {id}" for id, value in enumerate(values)]
    assert not list(lab.path.glob("run/evaluations/*"))
    frame = pd.read_csv(io.StringIO(lab.hpcrun("results", "run", "--format", "csv").ends(0).out))
    assert (list(frame["x"][-2:]), list(frame["metrics.id"])) == (["'=1+1", "-5"], [1] * 6)


@pytest.mark.slow
def test_rows_may_be_added_but_not_changed(lab):
    (path := lab.path / "p.csv").write_text("x,y\n1,a\n2,b\n")
    lab.sweep(
        "--params", "p.csv", "--", "sh", "-c", "echo $0 >> witness; echo loss=$0", "{x}"
    ).ends(0)
    path.write_text("y;x\na;1\nb;2\nc;0\n")
    lab.resume(run=lab.path / "run", cwd="/").ends(0)
    path.write_text("x,y\n1,a\n\n5,b\n0,c\n")
    assert "Line 4 of" in lab.resume().ends(4).err
    path.unlink()
    lab.resume().ends(0)
    assert sorted(lab.lines()) == ["0", "1", "2"]

    def ids(*flags):
        lines = lab.hpcrun("results", "run", "--format", "jsonl", *flags).ends(0).out.splitlines()
        return [json.loads(line)["id"] for line in lines]

    assert (ids("--sort", "-loss"), ids("--best"), ids("--best", 2, "--mode", "max")) == (
        [1, 0, 2],
        [2],
        [1, 0],
    )
    assert ids("--state", "errored") == []


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("--grid x=1 -- echo {y}", "{y} names no parameter"),
        ("--grid x=1 -- ./nonesuch {x}", "./nonesuch cannot be run"),
        ("--grid x=1", "needs a program"),
        ("--grid x -- echo", "NAME=A,B,C"),
        ("-- echo", "--params FILE or --grid"),
        (
            " ".join(f"--grid {name}=0,1,2,3,4,5,6,7,8,9" for name in "abcdefghijkl") + " -- echo",
            "10,000,000",
        ),
        ("--grid x=1 --early-stop median -- echo", "--metric NAME"),
        ("--grid x=1 --stop-rule loss -- echo", "accuracy<0.8@4"),
        ("--grid x=1 --metrics-file out.txt -- echo", "{eval.dir}/out.txt"),
        (
            "--grid x=1 --metric x --metric-regex (a){99999999999999999999} -- echo",
            "not a regular expression",
        ),
        ("--grid x=1 --template absent -- echo", "absent"),
        ("--grid x=1 --address tcp://127.0.0.1:1 -- echo", "Add --backend"),
        ("--grid x=1 --ranks 2 --backend dask -- echo", "need no dask"),
        ("--grid x=1 --resume SOON -- echo", "does not know the word"),
        ("--grid x=1 --resume LOCAL -- echo", "does not exist"),
        ("--grid x=1 --resume REMOTE -- echo", "needs a mirror"),
        ("--grid x=1 --remote memory://me:password@place -- echo", "holds a password"),
        ("--grid x=1 --dir . -- echo", "holds other files"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs_and_by_a_dry_run(lab, line, saying):
    for command in [lab.sweep(*flags, *line.split()) for flags in ([], ["--dry-run"])]:
        assert saying in command.ends(2).err
    assert not (lab.path / "run").exists()


def test_a_dry_run_does_not_ask_whether_the_sweep_fits_this_machine(lab):
    words = "--grid", "x=1", "--gpus-per-eval", 3, "--", "echo"
    lab.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert "2 GPUs" in lab.sweep(*words).ends(2).err
    assert not (lab.path / "run").exists()
    assert "0: echo" in lab.sweep("--dry-run", *words).ends(0).out


@pytest.mark.slow
def test_a_dry_run_says_that_a_directory_holds_a_run_and_shows_its_rows_all_the_same(lab):
    lab.sweep("--grid", "x=1", "--", "echo").ends(0)
    words = "--grid", "x=1,2", "--dry-run"
    shown = lab.sweep(*words, "--", "echo").ends(0).out
    assert ("already holds a run" in shown, "1: echo" in shown) == (True, True)
    assert "is a run of" in lab.sweep(*words, "--resume", "AUTO", "--", "true").ends(0).out
    assert "refused" not in lab.sweep(*words, "--resume", "AUTO", "--", "echo").ends(0).out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "program"),
    [
        (["--metric-regex", r"(\w+): (\S+)"], "echo loss: 9 >&2; echo loss: 0.5 >&2"),
        (["--metric-regex", r"error is (?P<loss>\S+)"], "echo error is 0.5"),
        (
            ["--metrics-file", "{eval.dir}/m"],
            "echo loss=9; cd $HPCRUN_EVAL_DIR; echo loss=7 > m; sleep 0.2; echo loss=0.5 > m",
        ),
        (["--metric-regex", r"(?P<value>\S+) (?P<name>\w+)"], "echo 0.5 loss"),
        (
            ["--metrics-file", "{eval.dir}/m"],
            "for x in 0.9 0.5; do printf loss=$x > $HPCRUN_EVAL_DIR/m; sleep .2; done",
        ),
        ([], "echo loss=9; (sleep 0.3; echo loss=0.5) &"),
        (
            ["--metrics-file", "{eval.dir}/m"],
            "printf '{{\\n \"loss\": 0.5\\n}}' > $HPCRUN_EVAL_DIR/m",
        ),
    ],
)
def test_other_sources_of_metrics(lab, flags, program):
    lab.sweep("--grid", "x=1", "--metric", "loss", *flags, "--", "sh", "-c", program).ends(0)
    assert lab.results()[0]["result"] == {"loss": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "is_warned_of"),
    [
        ("printf 'loss=0.5\\nacc=0.9\\n' > m", True),
        ("echo loss=0.4 acc=0.9 >> m", False),
        ("echo acc=0.9 > m", False),
        ("true", False),
    ],
)
def test_metrics_that_stand_only_in_the_old_part_of_a_file(lab, program, is_warned_of):
    (lab.path / "m").write_text("loss=0.5\n")
    words = ["--dir", "run", "--metrics-file", "m", "--", "sh", "-c", program]
    ended = lab.hpcrun("run", *words).ends(0)
    assert ("The result lacks loss" in ended.out + ended.err) == is_warned_of


@pytest.mark.slow
def test_errors_say_what_happened(lab):
    program = "echo said $0; case $0 in 0) echo other=1;; 1) exit 7;; 2) kill -SEGV $$;; 3) echo loss=1;; esac"
    lab.sweep("--grid", "x=0,1,2,3", "--metric", "loss", "--", "sh", "-c", program, "{x}").ends(3)
    assert [row["error"] for row in lab.results()] == [
        "sh ended without reporting loss=VALUE (only other)",
        "sh exited with code 7",
        "sh was killed by SIGSEGV",
        None,
    ]
    assert "said 1\n" in lab.hpcrun("logs", "run", 1).ends(0).out


@pytest.mark.slow
def test_a_gigabyte_of_output_costs_no_memory(lab):
    program = "head -c 1G /dev/zero; head -c 1M /dev/urandom; echo; yes step=1 | head -n 100000; echo loss=2"
    lab.sweep("--grid", "x=1", "--", "sh", "-c", program).ends(0)
    (row,) = lab.results()
    shutil.rmtree(lab.path / "run" / "logs")
    assert (row["result"]["loss"], row["steps"] > 100_000, row["peak_memory"] < 200e6) == (
        2,
        True,
        True,
    )
    assert (lab.path / "run" / "journal" / "000001.log").stat().st_size < 2e6


COUNTER = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static volatile sig_atomic_t stop;
static void on_term(int number) { stop = 1; }
int main(int argc, char **argv) {
    long epoch = 0, total = 0;
    FILE *file = fopen(argv[1], "r");
    if (file && fscanf(file, "%ld %ld", &epoch, &total) != 2) return 1;
    signal(SIGTERM, on_term);
    for (; epoch < 10 && !stop; usleep(500000)) { total += ++epoch; printf("total=%ld\n", total); }
    if (stop) fprintf(fopen(argv[1], "w"), "%ld %ld", epoch, total);
    return 0;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("language", ["sh", "c"])
def test_a_program_that_saves_crosses_a_time_limit(lab, language):
    program, expected = (
        [ROOT / "examples" / "train.sh", "{rate}"],
        {"epoch": 10, "loss": pytest.approx(0.5**10, 1e-5)},
    )
    if language == "c":
        (lab.path / "counter.c").write_text(COUNTER)
        lab.shell("cc", "-o", "counter", "counter.c").ends(0)
        program, expected = ["./counter", "{eval.dir}/saved"], {"total": 55}
    lab.env["EPOCH_SECONDS"] = "0.5"
    lab.sweep("--grid", "rate=0.5", "--eval-dir", "--walltime", "6s", "--", *program).ends(75)
    (paused,) = lab.results()
    assert (paused["state"], 0 < paused["steps"] < 10) == ("paused", True)
    lab.resume().ends(0)
    (row,) = lab.results()
    assert (row["result"], row["steps"], row["tries"]) == (expected, 10, 2)
    assert (
        lab.hpcrun("logs", "run", 0).ends(0).out.count("epoch=" if language == "sh" else "total=")
        == 10
    )


def test_a_program_that_exits_well_on_a_signal_to_all_is_unfinished(lab):
    program = "trap 'sleep 1; exit 0' TERM; echo holding >> witness; while :; do sleep 0.1; done"
    command = lab.sweep("--grid", "x=1", "--", "sh", "-c", program).until(
        lambda: lab.notes()["holding"]
    )
    command.signal(signal.SIGTERM, everyone=True).ends(75)
    assert lab.counts() == {"paused": 1}


def test_an_exit_just_before_a_stop_signal_is_unfinished(lab):
    program = "(sleep 0.05; kill -TERM $(cat supervisor)) > /dev/null 2>&1"
    lab.script(f"""
        import psutil
        open("supervisor", "w").write(str(psutil.Process().parent().ppid()))
        hpcrun.map(hpcrun.Command(["setsid", "-f", "sh", "-c", {program!r}]), [{{}}])
    """)
    lab.start().ends(75)
    assert lab.counts() == {"pending": 1}


def test_gpus_and_threads_are_shared_out(lab):
    lab.script("""
        def evaluate(n):
            hold()
            return [os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "MKL_NUM_THREADS")]
        print("RESULT", sorted(hpcrun.map(evaluate, range(2))))
    """)
    lab.raise_flag()
    devices = {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,4,5,6"}
    command = lab.start("--gpus-per-eval", 2, "--cpus-per-eval", 3, "--workers", 2, env=devices)
    command.until(lambda: lab.notes()["holding"] == 2)
    lab.drop_flag()
    assert command.ends(0).result == str([["4,5", "4,5", "3"], ["GPU-a,GPU-b", "GPU-a,GPU-b", "3"]])


@pytest.mark.slow
def test_memory_and_cpu_time_include_children_and_the_limit_holds(lab):
    code = "import sys, time; b = b'x' * (int(sys.argv[1]) << 20)\nwhile time.process_time() < 0.3 or len(b) > 3e8: 1"
    wrapped = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", code, "{mb}"]
    lab.sweep("--grid", "mb=100,500", "--memory-limit", "300M", "--", *wrapped).ends(3)
    small, large = lab.results()
    assert (100 << 20 < small["peak_memory"] < 300 << 20, small["cpu_seconds"] >= 0.3) == (
        True,
        True,
    )
    assert "over --memory-limit 300M" in large["error"]


@pytest.mark.slow
def test_steps_count_once_past_a_banner_and_among_many_other_reports(lab):
    program = """echo lr=1; cd $HPCRUN_EVAL_DIR
        for epoch in 1 2 3 4 5; do yes batch=1 | head -n 3000; echo epoch=$epoch loss=1; done
        [ -e again ] || ! touch again"""
    lab.sweep("--grid", "x=1", "--metric", "loss", "--retries", 1, "--", "sh", "-c", program).ends(
        0
    )
    assert [(row["steps"], row["tries"]) for row in lab.results()] == [(5, 2)]


@pytest.mark.slow
def test_a_failed_trys_metric_does_not_pass_for_the_result(lab):
    program = "cd $HPCRUN_EVAL_DIR; [ -e again ] || (touch again; echo loss=9; false)"
    failed = lab.sweep(
        "--grid", "x=1", "--metric", "loss", "--retries", 1, "--", "sh", "-c", program
    ).ends(3)
    assert "without reporting" in failed.err


def test_a_program_does_not_outlive_its_killed_worker(lab):
    program = """cd $HPCRUN_EVAL_DIR
        if [ -e first ]; then while kill -0 $(cat first); do sleep 0.05; done
        else echo $$ > first; kill -KILL $PPID; sleep 600; fi"""
    lab.sweep("--grid", "x=1", "--retries", 1, "--timeout", "30s", "--", "sh", "-c", program).ends(
        0
    )


def test_the_stop_signal_reaches_a_child_in_another_group(lab):
    inner = "trap 'echo saved >> witness; exit' TERM; echo holding >> witness; sleep 600 & wait"
    wrapped = ["sh", "-c", 'timeout 600 sh -c "$0"; true', inner]
    lab.interrupt(lab.sweep("--grid", "x=1", "--eval-dir", "--", *wrapped))
    assert (lab.notes()["saved"] > 0, lab.counts()) == (True, {"paused": 1})


@pytest.mark.slow
def test_limits_leave_out_the_scripts_memory_and_a_fresh_workers_imports(lab):
    (lab.path / "slow.py").write_text(
        "import time\ntime.sleep(3)\ndef nap(x):\n    time.sleep(0.5)\n"
    )
    lab.script("import slow\nheld = b'x' * (300 << 20)\nprint('RESULT', hpcrun.map(slow.nap, [1]))")
    assert (
        lab.unbroken("--memory-limit", "100M")
        == lab.unbroken("--backend", "spawn", "--timeout", "2.5s")
        == "[None]"
    )


def test_a_sweep_records_nan_and_says_why(lab):
    program = "sh", "-c", 'echo energy = 9.5; echo "energy = $0"', "{last}"
    ended = lab.sweep(
        "--grid", "last=****,0.125-119,failed", "--metric", "energy", "--", *program
    ).ends(0)
    assert [row["result"]["energy"] for row in lab.results()] == ["NaN", 1.25e-120, "NaN"]
    assert "counts as NaN" in ended.err


@pytest.mark.slow
def test_a_resumed_program_whose_only_value_is_unreadable(lab):
    program = """cd $HPCRUN_EVAL_DIR
        if [ -e saved ]; then echo energy=failed
        else echo energy=9.5; echo > saved; echo holding >> $WITNESS; exec sleep 600; fi"""
    command = lab.sweep("--grid", "x=1", "--metric", "energy", "--", "sh", "-c", program)
    lab.interrupt(command.until(lambda: lab.notes()["holding"] and lab.results()[0]["steps"]))
    lab.resume().ends(0)
    assert lab.results()[0]["result"] == {"energy": "NaN"}


def test_a_dry_run_warns_of_a_decimal_comma_and_passes_it_on(lab):
    (lab.path / "p.csv").write_text("x;y\n0,25;1\n0,5;2\n")
    shown = (
        lab.hpcrun("sweep", "--dir", "run", "--params", "p.csv", "--dry-run", "--", "echo", "{x}")
        .ends(0)
        .out
    )
    warning, first, *_ = shown.splitlines()
    assert ("Line 2 of" in warning, "x is '0,25'" in warning, first) == (True, True, "0: echo 0,25")
