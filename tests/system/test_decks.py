"""Templates and tables that may not mean what they seem to."""

import os
import shutil

import pytest

from support.mpi import ON_LOOPBACK, needs_mpi

pytestmark = pytest.mark.slow


def test_a_folder_keeps_its_tree_its_modes_and_its_binary_files(lab):
    case = lab.path / "case"
    (case / "0").mkdir(parents=True)
    (case / "empty").mkdir()
    (case / "0" / "U").write_text("speed={T}\n")
    (case / "mesh").write_bytes(b"\0\xff{T}")
    (case / "Allrun").write_text('#!/bin/sh\n[ -d empty ] && [ ! -e "$LAB/hold" ] && cat 0/U\n')
    (case / "Allrun").chmod(0o750)
    lab.raise_flag()
    sweep = ["--grid", "T=300", "--template", "case", "--chdir", "--", "sh", "-c", "./Allrun"]
    lab.sweep(*sweep).ends(3)
    lab.drop_flag()
    shutil.rmtree(case)  # the run has its own copy
    lab.resume("--resume", "RESTART_ERRORED").ends(0)
    (row,) = lab.results()
    folder = lab.path / row["directory"]
    assert (row["result"], (folder / "mesh").read_bytes()) == ({"speed": 300}, b"\0\xff{T}")
    assert (folder / "Allrun").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("folders", [[], ["logs", "out"]])
def test_a_folder_with_no_files_gives_only_its_folders(lab, folders):
    for name in ["", *folders]:
        (lab.path / "case" / name).mkdir()
    lab.raise_flag()
    sweep = ["--grid", "T=1", "--template", "case", "--remote", "mirror", "--chdir"]
    lab.sweep(*sweep, "--", "sh", "-c", '[ ! -e "$LAB/hold" ]').ends(3)
    lab.drop_flag()
    for name in ("case", "run"):  # the mirror has its own copy
        shutil.rmtree(lab.path / name)
    lab.resume("--remote", "mirror", "--resume", "RESTART_ERRORED").ends(0)
    (row,) = lab.results()
    assert sorted(os.listdir(lab.path / row["directory"])) == folders


def dry_run(lab, *words):
    ended = lab.sweep("--dry-run", *words).ends(0)
    return ended.out + ended.err


@pytest.mark.parametrize(
    ("deck", "said"),
    [
        ("${T} {seed}", "${T} in deck is not filled in"),
        ("{T:.1f} {seed}", "{T:.1f} in deck is not filled in"),
        ("@T@ {seed}", "@T@ in deck is not filled in"),
        ("{{T}} {seed}", "keeps its outer braces"),
        ("TEMPERATURE SEED", "fills in nothing"),
    ],
)
def test_a_deck_that_does_not_take_up_a_column(lab, deck, said):
    (lab.path / "deck").write_text(deck)
    (lab.path / "rows.csv").write_text("T,seed\n300,1\n350,2\n")
    assert said in dry_run(lab, "--params", "rows.csv", "--template", "deck", "--", "true")


def test_a_json_row_that_lacks_a_key_of_the_deck(lab):
    (lab.path / "deck").write_text("{a} {b} {own}")
    (lab.path / "t.jsonl").write_text('{"a": 1, "b": 2, "note": 0}\n{"a": 3}\n{"a": 4}\n')
    said = dry_run(lab, "--params", "t.jsonl", "--template", "deck", "--", "true")
    (warning,) = [line for line in said.splitlines() if line.startswith("Warning")]
    assert warning.startswith("Warning: Line 2 of")
    assert "has no 'b', so {b} is not filled in" in warning


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("t.json", '{"lr": [0.1, 0.01], "width": [32, 64]}', "--grid lr=A,B"),
        ("t.json", '{"lr":{"0":0.1,"1":0.01},"width":{"0":32,"1":64}}', 'orient="records"'),
        ("t.csv", "lr,width\n0.1,32\n#0.2,64\n", "begin it with # and a space"),
        ("t.csv", "lr,width\n#DIV/0!,32\n", "a spreadsheet's error"),
        ("t.csv", "lr;width\n0.1;#N/A\n", "a spreadsheet's error"),
        ("t.csv", '"lr","width"\n"1","2",\n', "t.csv ends in a separator"),
        ("t.csv", "lr,width\n0.1,1..5\n", "a row for each"),
    ],
)
def test_a_table_that_may_mean_something_else(lab, name, text, said):
    (lab.path / name).write_text(text)
    assert said in dry_run(lab, "--params", name, "--", "echo", "{lr}", "{width}")


@pytest.mark.parametrize("values", ["1..5", "{1..5}", "range(5)", "np.linspace(0,1,5)", "[1,2,3]"])
def test_a_grid_that_may_mean_several_values(lab, values):
    assert "--grid seed=1,2,3" in dry_run(lab, "--grid", f"seed={values}", "--", "echo", "{seed}")


def test_a_table_is_crossed_with_a_grid(lab):
    (lab.path / "rows.csv").write_text("T\n300\n350\n")
    lab.sweep("--params", "rows.csv", "--grid", "s=1,2", "--", "echo", "v={T}{s}").ends(0)
    assert [row["result"]["v"] for row in lab.results()] == [3001, 3002, 3501, 3502]


@needs_mpi
def test_a_users_own_mpirun_is_not_bound_and_has_a_session_folder_to_itself(lab):
    lab.env |= ON_LOOPBACK
    says = 'echo $(nproc --ignore=0) $OMPI_MCA_orte_top_session_dir >> "$WITNESS"'
    program = ["mpirun", "-np", 1, "sh", "-c", f"unset OMP_NUM_THREADS; {says}", "{n}"]
    lab.sweep("--grid", "n=1,2", "--workers", 2, "--isolate", "--", *program).ends(0)
    cpus, folders = zip(*map(str.split, lab.lines()), strict=True)
    assert (set(cpus), len(set(folders))) == ({str(len(os.sched_getaffinity(0)))}, 2)
