"""Which changes of a folder are saved work, and the bounds of the search for them."""

import os
import time

import pytest
from hpcrun.store import file_search
from hpcrun.store.restart_files import RestartFileWatcher

from support.solver import fill


def go_on_from(restart_file, folder):
    """Plays a try that reads its restart file and writes it anew."""
    restart_file.parent.mkdir(parents=True, exist_ok=True)
    restart_file.write_text("1")
    os.utime(restart_file, (100, 100))
    saves = RestartFileWatcher([folder], since=50, began=time.time())
    restart_file.write_text(restart_file.read_text() + "2")
    saved_at = saves.saved_at()
    saves.close()
    return saved_at is not None, saves.cut_short


def test_a_data_set_does_not_hide_a_restart_file(tmp_path, monkeypatch):
    monkeypatch.setattr(file_search, "MOST_ENTRIES", 2000)
    fill(tmp_path / "data", 2500)
    assert go_on_from(tmp_path / "out/ckpt/state", tmp_path) == (True, None)


def test_a_restart_file_beyond_the_bound_leaves_the_answer_open(tmp_path, monkeypatch):
    monkeypatch.setattr(file_search, "MOST_ENTRIES", 100)
    for number in range(5):
        fill(tmp_path / f"class{number}", 30)
    is_found, why = go_on_from(tmp_path / "out/ckpt/state", tmp_path)
    assert (is_found, "over 100 entries" in why) == (False, True)


def test_so_does_one_that_newer_files_have_crowded_out(tmp_path):
    fill(tmp_path / "frames", file_search.MOST_FILES, modified=200)
    is_found, why = go_on_from(tmp_path / "7", tmp_path)
    assert (is_found, "over 500 files" in why) == (False, True)


def test_many_files_of_which_none_has_changed_are_no_progress(tmp_path):
    fill(tmp_path / "frames", file_search.MOST_FILES + 1, modified=200)
    saves = RestartFileWatcher([tmp_path], since=50, began=time.time())
    assert (saves.saved_at(), saves.cut_short) == (None, None)
    saves.close()


@pytest.mark.parametrize(
    ("second_try", "is_progress"),
    [
        ("cat in.deck state-1.cpt; echo 2 > state-2.cpt", True),
        ("echo 2 > state-1.cpt; cat state-1.cpt", False),
        ("echo deck > in.deck; cat in.deck; echo more >> out.log", False),
        ("echo 2 > out.2.log", False),
        ("echo 2 > state-2.cpt; echo 3 > state-3.cpt", True),
        ("echo first > restart.dat", True),
    ],
)
def test_which_changes_of_a_folder_are_saved_work(lab, second_try, is_progress):
    (folder := lab.path / "folder").mkdir()
    lab.shell(
        "sh", "-c", "echo deck > in.deck; echo 1 > state-1.cpt; echo > out.log", cwd=folder
    ).ends(0)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    saves = RestartFileWatcher([folder], since=0, began=time.time())
    lab.shell("sh", "-c", second_try, cwd=folder).ends(0)
    assert (saves.saved_at() is not None) == is_progress
    saves.close()
