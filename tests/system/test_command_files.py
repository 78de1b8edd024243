"""`--commands`: the shell that runs the lines, and what is said of a file that was written for something else."""

import shutil

import pytest

from support.lab import HPCRUN


def sweep(lab, *words, **how):
    return lab.hpcrun(
        "sweep", "--dir", "run", "--commands", "todo", "--resume", "AUTO", *words, **how
    )


def results(lab):
    return [row["result"] for row in lab.results()]


def test_the_lines_are_run_by_bash(lab):
    (lab.path / "settings.sh").write_text("V=1\n")
    (lab.path / "todo").write_text(
        "source settings.sh; echo v=$V\nls nonesuch &> log; echo v=$(wc -l < log)\n"
    )
    assert "Warning" not in sweep(lab).ends(0).err
    assert results(lab) == [{"v": 1}, {"v": 1}]


@pytest.mark.slow
def test_a_run_goes_on_where_there_is_no_bash(lab):
    (programs := lab.path / "bin").mkdir()
    (programs / "sh").symlink_to(shutil.which("dash"))
    (programs / "sleep").symlink_to(shutil.which("sleep"))
    (lab.path / "todo").write_text("echo ran >> witness; echo v=1\n")
    sweep(lab).ends(0)
    with (lab.path / "todo").open("a") as file:
        file.write("echo v=2\nsleep 5 &> log\n")
    moved = sweep(lab, env={"PATH": str(programs)}).ends(3)
    assert "no bash, so sh runs" in moved.err
    assert "written for bash (line 3)" in moved.err
    assert [row["state"] for row in lab.results()] == ["finished", "finished", "errored"]
    assert lab.lines() == ["ran"]


def test_a_run_that_began_with_sh_keeps_its_results_and_its_shell(lab):
    (lab.path / "todo").write_text("echo $0 >> witness; echo v=1\n")
    as_released = """
import os
from hpcrun.cli.progress import make_view
from hpcrun.model.settings import Options
from hpcrun.operations import starting
given = {"script": os.path.abspath("todo"), "args": ["sh", "-c", "{command}"], "sweep": True, "commands": True}
starting._start("run", given, Options(), make_view)
"""
    lab.shell(HPCRUN[0], "-c", as_released).ends(0)
    with (lab.path / "todo").open("a") as file:
        file.write("echo $0 >> witness; echo v=2\n")
    assert "Warning" not in sweep(lab).ends(0).err
    assert results(lab) == [{"v": 1}, {"v": 2}]
    assert lab.lines() == ["sh", "sh"]


@pytest.mark.slow
def test_a_line_whose_work_was_killed_in_the_background_is_no_result(lab):
    (lab.path / "todo").write_text("sleep 600 > log &\nsleep 600 & echo v=1\n")
    assert "still running: sleep." in sweep(lab, "--workers", 2).ends(3).err
    background, with_monitor = lab.results()
    assert "Remove the & at the end" in background["error"]
    assert with_monitor["result"] == {"v": 1}
