"""Programs that stop, restart and finish in ways of their own."""

import json
import os
import signal
import sys

import psutil
import pytest
from hpcrun.system import machine, signals

from support.scripts import edited

pytestmark = pytest.mark.slow

# It does one part of three, saves, and exits with the code that it is given until it is done.
IN_PARTS = """n=$(($(cat "$1/n" 2>/dev/null || echo 0) + 1)); echo $n > "$1/n"
echo "part=$n"; [ $n -ge 3 ] || exit $2
"""
# It has no signal handler, and saves only when it finds a file.
BY_FILE = """trap 'echo signalled >> "$WITNESS"; exit 1' TERM
echo holding >> "$WITNESS"
while [ -e "$LAB/hold" ] && [ ! -e STOP ]; do sleep 0.05; done
echo "$1 $HPCRUN_EVAL_TRY" >> state
"""


def write(lab, text, name="solver"):
    (lab.path / name).write_text(f"#!/bin/sh\n{text}")
    (lab.path / name).chmod(0o755)


def run(lab, *words):
    return lab.hpcrun("run", "--dir", "run", "--resume", "AUTO+ERRORED", *words)


def test_an_unfinished_program_runs_again_and_uses_no_retry(lab):
    write(lab, IN_PARTS)
    protocol = ["--unfinished-codes", "75,85", "--done-when", "grep -qx 3 {eval.dir}/n"]
    lab.sweep("--grid", "code=85,75,0,1", *protocol, "--", "./solver", "{eval.dir}", "{code}").ends(
        3
    )
    rows = [(row["state"], row["tries"], row["result"]) for row in lab.results()]
    assert rows == [("finished", 3, {"part": 3})] * 3 + [("errored", 1, None)]


def test_a_command_in_a_script_has_the_protocol_too(lab):
    write(lab, IN_PARTS)
    lab.script("""
        solve = hpcrun.Command(["./solver", "{eval.dir}", "{code}"])
        print("RESULT", hpcrun.map(solve, [{"code": 85}]))
    """)
    assert lab.start("--unfinished-codes", 85).ends(0).result == "[{'part': 3}]"


def test_a_program_that_never_makes_progress_does_not_spin(lab):
    write(lab, 'echo try >> "$WITNESS"; echo same > state; date +%N >> log; exit 75')
    ended = run(lab, "--unfinished-codes", 75, "--progress-file", "state", "--", "./solver").ends(3)
    assert "3 times in a row with no progress" in ended.err
    assert lab.notes() == {"try": 4}


def test_a_stop_file_takes_the_place_of_the_signal_and_another_command_goes_on(lab):
    write(lab, BY_FILE)
    recipe = ["--stop-command", "touch STOP", "--before-restart", "rm STOP"]
    recipe += ["--restart-command", "./solver again", "--progress-file", "state"]
    lab.raise_flag()
    lab.interrupt(run(lab, *recipe, "--", "./solver", "first"))
    assert lab.attempts()[0].progressed
    lab.drop_flag()
    lab.resume().ends(0)
    assert (lab.path / "state").read_text() == "first 1\nagain 2\n"
    assert (lab.notes()["signalled"], (lab.path / "STOP").exists()) == (0, False)


def test_a_signal_that_reaches_the_solver_before_its_stop_file_is_warned_of(lab):
    write(lab, BY_FILE)
    lab.raise_flag()
    command = run(lab, "--stop-command", "true", "--", "./solver").until(lab.lines)
    # Parents first: the warning rests on the worker's own signal, which must not come after the solver's end.
    for process in psutil.Process(command.process.pid).children(recursive=True):
        signals.send(process.pid, signal.SIGTERM)
    assert "--signal=B:" in command.signal(signal.SIGTERM).ends(75).err


def test_the_first_command_runs_again_while_there_is_no_progress_file(lab):
    write(lab, 'echo $1 >> "$WITNESS"; [ "$HPCRUN_EVAL_TRY" = 1 ] || echo $1 > state; [ $1 = b ]')
    recipe = ["--restart-command", "./solver b", "--progress-file", "state", "--retries", 2]
    run(lab, *recipe, "--", "./solver", "a").ends(0)
    assert lab.lines() == ["a", "a", "b"]


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_values_stay_text_in_a_hook(lab, quote):
    value = """a b'; touch made "$(touch made)" `touch made` * \\"""
    (lab.path / "rows.jsonl").write_text(f'{{"x": {json.dumps(value)}}}')
    hook = f'printf "%s\\n" {quote}{{x}}{quote} >> "$WITNESS"'
    lab.sweep("--params", "rows.jsonl", "--done-when", hook, "--", "true", "{x}").ends(0)
    assert (lab.lines(), (lab.path / "made").exists()) == ([value], False)


@pytest.mark.parametrize(
    ("ending", "said"), [("false", "exited with code 1"), ("sleep 600", "had not ended after")]
)
def test_a_hook_that_fails_or_hangs_is_named_and_loses_no_restart_file(lab, ending, said):
    write(lab, "echo work > state; exit 75")
    lab.env["HPCRUN_HOOK_SECONDS"] = "3"
    recipe = ["--unfinished-codes", 75, "--before-restart", f"rm state; {ending}"]
    run(lab, *recipe, "--", "./solver").ends(3)
    (row,) = lab.results()
    assert "--before-restart" in row["error"] and said in row["error"]
    assert (lab.path / "state").read_text() == "work\n"


def test_a_test_of_the_end_that_cannot_be_made_is_an_error(lab):
    run(lab, "--done-when", "no-such-program", "--", "true").ends(3)
    assert "--done-when `no-such-program`" in lab.results()[0]["error"]


def test_a_stop_command_that_fails_is_an_error(lab):
    write(lab, BY_FILE)
    lab.raise_flag()
    command = run(lab, "--stop-command", "false", "--grace", "4s", "--", "./solver").until(
        lab.lines
    )
    assert "--stop-command `false`" in command.signal(signal.SIGTERM).ends(3, 75).err


def test_a_kill_in_the_middle_of_before_restart_is_safe_to_resume(lab):
    write(lab, "if [ -e start ]; then cat start > answer; else echo work > end; exit 75; fi")
    hold = 'echo holding >> "$WITNESS"; while [ -e "$LAB/hold" ]; do sleep 0.05; done'
    recipe = ["--unfinished-codes", 75, "--progress-file", "end"]
    recipe += ["--before-restart", f"mv end half; {hold}; mv half start"]
    lab.raise_flag()
    run(lab, *recipe, "--", "./solver").until(lab.lines).signal(signal.SIGKILL).ends(-9)
    lab.assert_no_process()
    lab.drop_flag()
    lab.resume().ends(0)
    assert (lab.path / "answer").read_text() == "work\n"


def test_a_deck_has_the_time_left_and_the_number_of_each_try(lab):
    (lab.path / "deck").write_text("{eval.try} {eval.seconds_left}\n")
    write(lab, 'cat deck >> "$WITNESS"; ' + IN_PARTS)
    options = ["--template", "deck", "--chdir", "--unfinished-codes", 75, "--walltime", "1h"]
    lab.sweep("--grid", "code=75", *options, "--", "./solver", ".", "{code}").ends(0)
    tries, seconds = zip(*(map(int, line.split()) for line in lab.lines()), strict=True)
    assert tries == (1, 2, 3)
    assert all(3000 < left < 3600 for left in seconds)


def test_check_finds_a_stop_command_that_does_not_stop(lab):
    lab.script(
        """
        step = int(open("state").read()) if os.path.exists("state") else 0
        while step < 30 and not os.path.exists("STOP"):
            step += 1
            time.sleep(0.1)
        open("state", "w").write(str(step))
        if step == 30:
            print("done")
        """,
        "solver.py",
    )

    def check(stop, progress, *more):
        recipe = [
            "--stop-command",
            stop,
            "--before-restart",
            "rm -f STOP",
            "--progress-file",
            progress,
        ]
        return lab.hpcrun(
            "check", "--time", "120s", *more, *recipe, "--", sys.executable, "solver.py"
        )

    check("touch STOP", "state").ends(0)
    wrong = check("touch STOP", "other").ends(4)
    assert "no new contents in other" in wrong.out + wrong.err
    lab.edit("time.sleep(0.1)", "time.sleep(0.25)", "solver.py")
    wrong = check("touch EXIT", "state", "--grace", "2s").ends(4)
    assert "It did not stop" in wrong.out + wrong.err


def test_a_retry_waits_longer_each_time_while_other_work_goes_on(lab):
    lab.script("""
        def solve(name):
            note(name, time.monotonic())
            if name == "a" and hpcrun.current().tries < 3:
                raise RuntimeError("no licence is free")
        hpcrun.map(solve, "ab")
    """)
    lab.start("--workers", 1, "--retries", 2, "--retry-wait", "1s").ends(0)
    names, times = zip(*map(str.split, lab.lines()), strict=True)
    assert names == ("a", "b", "a", "a")
    first, _, second, third = map(float, times)
    assert (second - first > 0.99, third - second > 1.99) == (True, True)


def test_an_evaluation_that_is_killed_for_memory_gets_twice_as_much(lab):
    write(lab, '[ "$HPCRUN_EVAL_TRY" = 3 ] || kill -9 $$')
    (lab.path / "rows.csv").write_text("mem\n100M\n")
    sweep = ["--params", "rows.csv", "--memory-per-eval", "{mem}", "--retries", 1]
    lab.sweep(*sweep, "--", "./solver").ends(3)
    assert "it gets 400" in lab.results()[0]["error"]


def test_evaluations_that_need_over_half_the_memory_run_one_at_a_time(lab):
    write(lab, 'echo in >> "$WITNESS"; sleep 0.3; echo out >> "$WITNESS"')
    size = f"{int(0.55 * machine.usable_memory()) >> 20}M"
    lab.sweep("--grid", "n=1,2,3", "--memory-per-eval", size, "--", "./solver", "{n}").ends(0)
    assert lab.lines() == ["in", "out"] * 3


def test_a_stop_before_the_first_save_leaves_no_stop_file_for_the_next_try(lab):
    write(lab, edited(BY_FILE, ">> state", '>> "$WITNESS"') + "[ ! -e STOP ]")
    recipe = ["--stop-command", "touch STOP", "--before-restart", "rm STOP"]
    recipe += ["--restart-command", "./solver again", "--progress-file", "state"]
    lab.raise_flag()
    lab.interrupt(run(lab, *recipe, "--", "./solver", "first"))
    lab.drop_flag()
    lab.resume().ends(0)
    assert lab.lines()[-1] == "first 2"


def test_a_restart_file_that_the_hook_has_moved_is_still_gone_on_from(lab):
    write(lab, 'echo $1 >> "$WITNESS"; [ $1 = b ] || echo work > end; [ $HPCRUN_EVAL_TRY = 3 ]')
    recipe = ["--progress-file", "end", "--before-restart", "mv end start", "--retries", 2]
    run(lab, *recipe, "--restart-command", "./solver b", "--", "./solver", "a").ends(0)
    assert (lab.lines(), (lab.path / "start").read_text()) == (["a", "b", "b"], "work\n")


def test_a_column_that_only_a_hook_uses_is_part_of_its_row(lab):
    table = lab.path / "rows.csv"
    table.write_text("x,steps\n1,2\n")
    hook = "test $(( {steps} + 1 )) -gt 2"
    lab.sweep("--params", table, "--done-when", hook, "--", "true", "{x}").ends(0)
    table.write_text("x,steps\n1,4\n")
    lab.resume().ends(4)


def test_a_file_that_all_rows_would_share_is_warned_of(lab):
    sweep = ["--dry-run", "--grid", "x=1,2", "--progress-file", "state"]
    assert "same file for every row" in lab.sweep(*sweep, "--", "true").ends(0).out
    assert "Warning" not in lab.sweep(*sweep, "--chdir", "--", "true", "{x}").ends(0).out


def test_a_mark_of_the_end_that_is_older_than_the_run_is_warned_of(lab):
    (lab.path / "DONE").write_text("done")
    os.utime(lab.path / "DONE", (0, 0))
    assert (
        "older than this run" in run(lab, "--done-when", "test -s DONE", "--", "true").ends(0).err
    )


def test_a_program_that_always_saves_and_is_never_done_is_warned_of_and_ended(lab):
    write(lab, "echo $HPCRUN_EVAL_TRY > state")
    recipe = ["--done-when", "false", "--progress-file", "state", "--max-attempts", 52]
    assert "unfinished 50 times" in run(lab, *recipe, "--", "./solver").ends(3).err
    assert lab.results()[0]["tries"] == 52
