"""`hpcrun debug`."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.lab import HPCRUN, until

pytestmark = pytest.mark.slow

SEARCH = """
open("log.txt", "w").write("begun")

def work(candidate):
    x, _ = candidate
    steps = hpcrun.restore(0)
    folder = hpcrun.current().directory
    print("from step", steps, "with", sorted(os.listdir(folder)))
    (folder / f"try{hpcrun.current().tries}").touch()
    if x == 13 and not steps:
        hpcrun.checkpoint(5)
    if x == 13 and not flag("fixed"):
        raise ValueError("unlucky")
    if flag("break"):
        breakpoint()
    return x + random.random()

generation = hpcrun.restore(0)
while generation < 6:
    hpcrun.map(work, [(3 * generation + i, os.getcwd()) for i in range(3)], on_error=lambda _: None)
    generation += 1
    hpcrun.checkpoint(generation)
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def debug(lab, *words, typed=""):
    return subprocess.run(
        [*HPCRUN, "debug", "run", *map(str, words)],
        cwd=lab.path,
        env=lab.env | {"TMPDIR": str(lab.path / "output")},
        input=typed,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_an_evaluation_runs_again_with_its_seed_checkpoint_and_folder_and_changes_nothing(
    lab, backend
):
    lab.script(SEARCH)
    assert "hpcrun debug run 13" in lab.start("--backend", backend).ends(0).err
    (lab.path / "log.txt").write_text("the real log")
    before = contents(lab.path / "run")

    finished = debug(lab, 4)
    assert finished.returncode == 0 and finished.stdout == "from step 0 with ['try1']\n"
    assert f"has returned {lab.results()[4]['result']}." in finished.stderr

    errored = debug(lab, 13)
    assert errored.returncode == 3 and errored.stdout == "from step 5 with ['try1']\n"
    assert f'File "{lab.path}/script.py"' in errored.stderr and "unlucky" in errored.stderr
    kept = Path(re.search(r"is kept in (.*)\.", errored.stderr)[1])
    assert sorted(os.listdir(kept)) == ["try1", "try2"]

    assert "(Pdb) 1300" in debug(lab, 13, "--pdb", typed="p x * 100\nq\n").stdout
    lab.raise_flag("break")
    stopped = debug(lab, 7, typed="p x * 100\nc\n")
    assert "(Pdb) 700" in stopped.stdout and stopped.returncode == 0
    assert contents(lab.path / "run") == before
    assert (lab.path / "log.txt").read_text() == "the real log"


def test_the_debugger_reads_from_a_terminal(lab):
    lab.script("def work(x):\n    if flag('break'): breakpoint()\nhpcrun.map(work, [21])")
    lab.start().ends(0)
    lab.raise_flag("break")
    spawn = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) and 1)"
    command = [sys.executable, "-c", spawn, *HPCRUN, "debug", "run", "0"]
    done = subprocess.run(
        command,
        cwd=lab.path,
        env=lab.env,
        input=b"p x * 2000\nc\n",
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0 and b"42000" in done.stdout


def test_ctrl_c_shows_where_an_evaluation_hangs(lab):
    lab.script("hpcrun.map(lambda x: hold(), [0])")
    lab.start().ends(0)
    lab.raise_flag()
    command = lab.hpcrun("debug", "run", 0).until(lambda: lab.notes()["holding"])
    assert "in hold" in command.signal(signal.SIGINT).ends(3).err


def test_it_works_while_the_run_goes_on_and_destroys_no_file_of_that(lab):
    lab.script("""
        if flag("logs"):
            open(os.environ["LAB"] + "/real.log", "w")
        print("RESULT", hpcrun.map(lambda x: x == 1 and hold() or x + 0.5, range(3)))
    """)
    lab.raise_flag()
    live = lab.start("--workers", 1).until(lambda: lab.notes()["holding"])
    assert "has returned 2.5" in debug(lab, 2).stderr
    (lab.path / "real.log").write_text("kept")
    lab.raise_flag("logs")
    refused = debug(lab, 2)
    assert refused.returncode == 2 and "the live run may be using" in refused.stderr
    until(lambda: lab.counts() == {"finished": 1, "running": 1, "pending": 1})
    lab.drop_flag()
    assert live.ends(0).result == "[0.5, 1.5, 2.5]"
    assert debug(lab, 2).returncode == 0
    assert (lab.path / "real.log").read_text() == "kept"


def test_a_file_that_is_changed_in_place_is_put_back_or_beside_a_live_run_kept_aside(lab):
    lab.script("""
        def work(x):
            if x == 1:
                return hold()
            with open(os.environ["LAB"] + "/best", "r+") as file:
                file.write("debugged" if flag("debugging") else "real one")
        hpcrun.map(work, range(2))
    """)
    (lab.path / "best").touch()
    lab.raise_flag()
    live = lab.start("--workers", 1).until(lambda: lab.notes()["holding"])
    lab.raise_flag("debugging")
    kept = re.search(r"held before is in (\S+)\. ", debug(lab, 0).stderr)[1]
    assert Path(kept).read_text() == "real one"
    lab.drop_flag()
    live.ends(0)
    (lab.path / "best").write_text("newer")
    assert debug(lab, 0).returncode == 0 and (lab.path / "best").read_text() == "newer"


def test_a_recorded_call_runs_again_after_those_before_it_have_replayed(lab):
    lab.script("""
        @hpcrun.recorded
        def step(x):
            note("ran", x)
            return random.random()
        for x in range(4):
            step(x)
    """)
    lab.start().ends(0)
    assert f"has returned {lab.results()[2]['result']}." in debug(lab, 2).stderr
    assert lab.lines()[4:] == ["ran 2"]


def test_a_program_is_printed_and_run(lab):
    program = (
        f"echo loss={{x}} | tee result.txt {lab.path}/result.txt {{eval.dir}}/copy; exit {{x}}"
    )
    lab.sweep("--grid", "x=0,4", "--", "sh", "-c", program).ends(3)
    (lab.path / "result.txt").write_text("real")
    done = debug(lab, 1)
    assert done.returncode == 3 and done.stdout == "loss=4\n"
    assert "hpcrun: sh -c 'echo loss=4 | tee" in done.stderr and "exited with code 4" in done.stderr
    assert (lab.path / "result.txt").read_text() == "real"
    assert "has no evaluation 2" in debug(lab, 2).stderr
