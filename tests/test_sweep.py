"""Programs as evaluations."""

import io
import json
import math
import random
import shutil
import signal
import sys

import pandas as pd
import pytest

from hpcrun.model.errors import HpcrunError
from hpcrun.programs import table
from hpcrun.programs.output import MetricReader

from lab import ROOT


def sweep(lab, *words, **how):
    return lab.hpcrun("sweep", "--dir", "run", *words, **how)


def test_values_reach_the_program_as_typed(lab):
    values = ["007", "1e-3", "a b; rm x", "$(id) {y}", "=1+1", "-5"]
    (lab.path / "p.csv").write_text("\n".join(["x", *values]))
    code = "import os, sys; print(sys.argv[1:], os.environ['HPCRUN_EVAL_ID'], file=open('witness', 'a')); print('id=1')"
    sweep(lab, "--params", "p.csv", "--workers", 1, "--", sys.executable, "-c", code, "<{x}>", "{{{eval.id}}}").ends(0)
    assert lab.lines() == [f"{[f'<{value}>', f'{{{id}}}']} {id}" for id, value in enumerate(values)]
    assert not list(lab.path.glob("run/evaluations/*"))
    frame = pd.read_csv(io.StringIO(lab.hpcrun("results", "run", "--format", "csv").ends(0).out))
    assert (list(frame["x"][-2:]), list(frame["metrics.id"])) == (["'=1+1", "-5"], [1] * 6)


@pytest.mark.slow
def test_rows_may_be_added_but_not_changed(lab):
    (path := lab.path / "p.csv").write_text("x,y\n1,a\n2,b\n")
    sweep(lab, "--params", "p.csv", "--", "sh", "-c", "echo $0 >> witness; echo loss=$0", "{x}").ends(0)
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

    assert (ids("--sort", "-loss"), ids("--best"), ids("--best", 2, "--mode", "max")) == ([1, 0, 2], [2], [1, 0])
    assert ids("--state", "errored") == []


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("--grid x=1 -- echo {y}", "{y} names no parameter"),
        ("--grid x=1 -- ./nonesuch {x}", "./nonesuch cannot be run"),
        ("--grid x=1", "needs a program"),
        ("--grid x -- echo", "NAME=A,B,C"),
        ("-- echo", "--params FILE or --grid"),
        (" ".join(f"--grid {name}=0,1,2,3,4,5,6,7,8,9" for name in "abcdefghijkl") + " -- echo", "10,000,000"),
        ("--grid x=1 --early-stop median -- echo", "--metric NAME"),
        ("--grid x=1 --stop-rule loss -- echo", "accuracy<0.8@4"),
        ("--grid x=1 --metrics-file out.txt -- echo", "{eval.dir}/out.txt"),
        ("--grid x=1 --gpus-per-eval 3 -- echo", "2 GPUs"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(lab, line, saying):
    assert saying in sweep(lab, *line.split(), env={"CUDA_VISIBLE_DEVICES": "0,1"}).ends(2).err
    assert not (lab.path / "run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffrate,note\r\n0.1,a b\r\n007,\r\n",
        "My sweep, December\n\n rate ; note \n0.1;a b\n;\n007;\n\n",
        "RATE\tnote\t\r0.1\ta b\t\r007\t\t\r",
        "# a note on the note, rate\nrate,note\n0.1,a b\n# one more, really\n007,\n",
        'sep=|\n"rate"|"note"\n# a comment\n"0.1"|"a b"\nrate|note\n007|\n',
        '{"rate": 0.1, "note": "a b"}\n\n{" Rate": "007", "note": ""}',
    ],
)
def test_tables_as_people_save_them(text):
    rows = table.from_file(text.encode(), "p", {"rate"})
    assert [row.values for row in rows] == [{"rate": "0.1", "note": "a b"}, {"rate": "007", "note": ""}]


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        (b"rate,note\n1,a\n0,5,b\n", "line 3: it has 3 values for 2 names"),
        (b"rate,rate\n1,2\n", "line 1: the name 'rate' stands twice"),
        (b'rate,note\n1,"a\n2,b\n', "Check its quotes"),
        (b"rate\n\xe9\n", "line 2: this is not UTF-8"),
        (b'{"rate": 1}\n{"other": 2}\n', "line 2: there is no 'rate'"),
        (b"rate\n", "0 rows"),
        (b"Sweep of depth, rate\ndepth,rate\n1,2\n", "line 2: this looks like the header"),
    ],
)
def test_a_table_that_is_ambiguous_names_the_line_and_the_cause(data, saying):
    with pytest.raises(HpcrunError, match=saying):
        table.from_file(data, "p", {"rate"})


def test_metrics_are_the_same_however_the_output_is_cut():
    output = b'a=1 val/loss=1.e-3,b =-inf\rt=5s v=1.2.3 g=0,25\n\xff\x1b[1mc=2D1\x1b[0m.\n{"d": 4, "e": "x"}\r\nf=nan'
    rng = random.Random(1)
    for _ in range(200):
        cuts, reader = sorted(rng.sample(range(1, len(output)), 6)), MetricReader()
        pieces = [output[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        *reports, last = [report for piece in [*pieces, b""] for report in reader.feed(piece)]
        assert reports == [{"a": 1, "val/loss": 0.001, "b": -math.inf}, {"c": 20}, {"d": 4}]
        assert math.isnan(last["f"])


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
        (["--metrics-file", "{eval.dir}/m"], "printf '{{\\n \"loss\": 0.5\\n}}' > $HPCRUN_EVAL_DIR/m"),
    ],
)
def test_other_sources_of_metrics(lab, flags, program):
    sweep(lab, "--grid", "x=1", "--metric", "loss", *flags, "--", "sh", "-c", program).ends(0)
    assert lab.results()[0]["result"] == {"loss": 0.5}


@pytest.mark.slow
def test_errors_say_what_happened(lab):
    program = "echo said $0; case $0 in 0) echo other=1;; 1) exit 7;; 2) kill -SEGV $$;; 3) echo loss=1;; esac"
    sweep(lab, "--grid", "x=0,1,2,3", "--metric", "loss", "--", "sh", "-c", program, "{x}").ends(3)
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
    sweep(lab, "--grid", "x=1", "--", "sh", "-c", program).ends(0)
    (row,) = lab.results()
    shutil.rmtree(lab.path / "run" / "logs")
    assert (row["result"]["loss"], row["steps"] > 100_000, row["peak_memory"] < 200e6) == (2, True, True)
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
    program, expected = [ROOT / "examples" / "train.sh", "{rate}"], {"epoch": 10, "loss": pytest.approx(0.5**10, 1e-5)}
    if language == "c":
        (lab.path / "counter.c").write_text(COUNTER)
        lab.shell("cc", "-o", "counter", "counter.c").ends(0)
        program, expected = ["./counter", "{eval.dir}/saved"], {"total": 55}
    lab.env["EPOCH_SECONDS"] = "0.5"
    sweep(lab, "--grid", "rate=0.5", "--eval-dir", "--walltime", "6s", "--", *program).ends(75)
    (paused,) = lab.results()
    assert (paused["state"], 0 < paused["steps"] < 10) == ("paused", True)
    lab.resume().ends(0)
    (row,) = lab.results()
    assert (row["result"], row["steps"], row["tries"]) == (expected, 10, 2)
    assert lab.hpcrun("logs", "run", 0).ends(0).out.count("epoch=" if language == "sh" else "total=") == 10


def test_a_program_that_exits_well_on_a_signal_to_all_is_unfinished(lab):
    program = "trap 'sleep 1; exit 0' TERM; echo holding >> witness; while :; do sleep 0.1; done"
    command = sweep(lab, "--grid", "x=1", "--", "sh", "-c", program).until(lambda: lab.notes()["holding"])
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
    sweep(lab, "--grid", "mb=100,500", "--memory-limit", "300M", "--", *wrapped).ends(3)
    small, large = lab.results()
    assert (100 << 20 < small["peak_memory"] < 300 << 20, small["cpu_seconds"] >= 0.3) == (True, True)
    assert "over --memory-limit 300M" in large["error"]


@pytest.mark.slow
def test_steps_count_once_past_a_banner_and_among_many_other_reports(lab):
    program = """echo lr=1; cd $HPCRUN_EVAL_DIR
        for epoch in 1 2 3 4 5; do yes batch=1 | head -n 3000; echo epoch=$epoch loss=1; done
        [ -e again ] || ! touch again"""
    sweep(lab, "--grid", "x=1", "--metric", "loss", "--retries", 1, "--", "sh", "-c", program).ends(0)
    assert [(row["steps"], row["tries"]) for row in lab.results()] == [(5, 2)]


@pytest.mark.slow
def test_a_failed_trys_metric_does_not_pass_for_the_result(lab):
    program = "cd $HPCRUN_EVAL_DIR; [ -e again ] || (touch again; echo loss=9; false)"
    failed = sweep(lab, "--grid", "x=1", "--metric", "loss", "--retries", 1, "--", "sh", "-c", program).ends(3)
    assert "without reporting" in failed.err


def test_a_program_does_not_outlive_its_killed_worker(lab):
    program = """cd $HPCRUN_EVAL_DIR
        if [ -e first ]; then while kill -0 $(cat first); do sleep 0.05; done
        else echo $$ > first; kill -KILL $PPID; sleep 600; fi"""
    sweep(lab, "--grid", "x=1", "--retries", 1, "--timeout", "30s", "--", "sh", "-c", program).ends(0)


def test_the_stop_signal_reaches_a_child_in_another_group(lab):
    inner = "trap 'echo saved >> witness; exit' TERM; echo holding >> witness; sleep 600 & wait"
    wrapped = ["sh", "-c", 'timeout 600 sh -c "$0"; true', inner]
    lab.interrupt(sweep(lab, "--grid", "x=1", "--eval-dir", "--", *wrapped))
    assert (lab.notes()["saved"] > 0, lab.counts()) == (True, {"paused": 1})


@pytest.mark.slow
def test_limits_leave_out_the_scripts_memory_and_a_fresh_workers_imports(lab):
    (lab.path / "slow.py").write_text("import time\ntime.sleep(3)\ndef nap(x):\n    time.sleep(0.5)\n")
    lab.script("import slow\nheld = b'x' * (300 << 20)\nprint('RESULT', hpcrun.map(slow.nap, [1]))")
    assert lab.unbroken("--memory-limit", "100M") == lab.unbroken("--backend", "spawn", "--timeout", "2.5s") == "[None]"
