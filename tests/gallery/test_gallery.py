"""Each row of docs/reference/gallery.md is true. With GALLERY=all, a library that is missing fails its row."""

import importlib.metadata
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hpcrun.check import outcome
from hpcrun.check.scratch_run import Rehearsals
from hpcrun.check.workspace import Workspace
from hpcrun.cli.main import main
from hpcrun.cli.options import split
from hpcrun.operations.script_choice import script_settings

from support.lab import ROOT

GALLERY = ROOT / "examples" / "gallery"
PAGE = (ROOT / "docs" / "reference" / "gallery.md").read_text()
ROW = r"^\| [^|]+ \| `([^|]+)` \| ([^|]+) \| `([^|]+)` \|"
ROWS = re.findall(ROW + "$", PAGE, re.MULTILINE)
UNRECORDED_ROWS = re.findall(ROW + r" (.+) \|$", PAGE, re.MULTILINE)
LIMIT_S = 120


def is_installed(package):
    try:
        return bool(importlib.metadata.version(package))
    except importlib.metadata.PackageNotFoundError:
        return False


def to_be_run(rows):
    """Each row from its command on."""
    return [row[2:] for row in rows if os.environ.get("GALLERY") or is_installed(row[0])]


def last_line_under_plain_python(lab, command, work):
    script = command.split()[0]
    shell = ["-m", "IPython", "--HistoryManager.enabled=False"] * script.endswith(".ipynb")
    printed = lab.shell(sys.executable, *shell, script, cwd=work).ends(0).out
    return printed.splitlines()[-1].strip()


def test_the_page_has_every_script_with_the_version_that_is_installed_for_it():
    rows = ROWS + UNRECORDED_ROWS
    scripts = [*GALLERY.glob("*.py"), *GALLERY.glob("*.ipynb")]
    assert sorted(row[2].split()[0] for row in rows) == sorted(path.name for path in scripts)
    installs = (GALLERY / "requirements.txt").read_text() + (ROOT / "Makefile").read_text()
    pinned = re.findall(r"(?:^|--no-deps )([\w-]+)==(\S+)", installs, re.MULTILINE)
    assert {row[:2] for row in rows} == set(pinned)


def rehearsals_of(command, scratch):
    words = [*shlex.split(command), "--dir", "unused", "--seed", "1", "--workers", "2"]
    flags = main.commands["start"].make_context("start", words).params
    script = script_settings(flags.pop("script"), flags.pop("module"))
    del flags["directory"], flags["args"]
    given, options = split(flags)
    return Rehearsals(scratch, Workspace(scratch, Path.cwd()), [], given | script, options)


def to_the_end(run):
    state = run.attempt(LIMIT_S, lambda _: False)
    assert run.code == 0, run.failure()
    assert state.warnings == []
    return state


@pytest.mark.slow
@pytest.mark.parametrize("command", [command for (command,) in to_be_run(ROWS)])
def test_killed_and_resumed_it_ends_as_it_does_unbroken_and_under_plain_python(
    lab, monkeypatch, command
):
    work = shutil.copytree(GALLERY, lab.path / "work")
    plain = last_line_under_plain_python(lab, command, shutil.copytree(work, lab.path / "plain"))
    monkeypatch.chdir(work)
    monkeypatch.setenv("LAB", str(lab.path))  # by which the lab finds processes that are left
    (lab.path / "scratch").mkdir()
    rehearsals = rehearsals_of(command, lab.path / "scratch")

    run = rehearsals.new_run()
    halfway = to_the_end(run).counts()["finished"] // 2
    unbroken = run.outcome()
    assert halfway > 1
    assert unbroken.output[-1].text == plain

    run = rehearsals.new_run()
    run.kill_before(halfway, LIMIT_S)
    assert run.code is None, run.failure()
    assert to_the_end(run).attempts[0].finished > 0
    resumed = run.outcome()
    if outcome.difference(unbroken, unbroken, resumed, set()):  # as in a folder that has a date
        run = rehearsals.new_run()
        to_the_end(run)
        assert outcome.difference(unbroken, run.outcome(), resumed, set()) is None
    assert resumed.output[-1].text == unbroken.output[-1].text


@pytest.mark.slow
@pytest.mark.parametrize(("command", "saying"), to_be_run(UNRECORDED_ROWS))
def test_what_cannot_be_recorded_is_not_broken_and_says_why(lab, command, saying):
    work = shutil.copytree(GALLERY, lab.path / "work")
    ours = lab.hpcrun("start", *shlex.split(command), "--dir", lab.path / "run", cwd=work).ends(0)
    assert ours.out.splitlines()[-1].strip() == last_line_under_plain_python(lab, command, work)
    assert saying in ours.err
    assert lab.counts() == {}
