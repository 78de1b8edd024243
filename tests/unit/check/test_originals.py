"""Putting back what a rehearsal has changed outside its copy."""

import os

import pytest
from hpcrun.store import originals
from hpcrun.system.file_events import Change


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_that_has_taken_a_files_place_is_not_written_through(tmp_path, scratch, link):
    best, other = tmp_path / "best", tmp_path / "other"
    best.write_text("best")
    other.write_text("other")
    originals.keep(scratch, Change.DELETE, str(best))
    best.unlink()
    link(other, best)
    assert originals.put_back(scratch) == {}
    assert (best.read_text(), other.read_text()) == ("best", "other")


def test_a_failure_keeps_that_original_and_spares_the_others(tmp_path, scratch):
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text(path.name)
        originals.keep(scratch, Change.DELETE, str(path))
        path.unlink()
    (paths[1] / "in the way").mkdir(parents=True)
    [(failed, entry)] = originals.put_back(scratch).items()
    assert (failed, (entry / "original").read_text()) == (str(paths[1]), "b")
    assert [paths[0].read_text(), paths[2].read_text()] == ["a", "c"]


def test_only_a_folder_that_the_rehearsal_has_made_may_be_renamed(tmp_path, scratch):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    originals.keep(scratch, Change.MAKE_FOLDER, str(new))
    new.mkdir()
    originals.keep(scratch, Change.MOVE, str(new))
    with pytest.raises(PermissionError, match="could not undo"):
        originals.keep(scratch, Change.MOVE, str(old))
