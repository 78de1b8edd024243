import pytest
from hpcrun.store.layout import RunDirectory
from hpcrun.store.restart_guard import RestartGuard


def test_undoing_a_command_that_has_moved_a_link_leaves_the_links_new_target_alone(tmp_path):
    first, second, link = (tmp_path / name for name in ("first", "second", "latest"))
    first.write_text("step 1")
    second.write_text("step 200")
    link.symlink_to(first)

    def move_link_and_fail():
        link.unlink()
        link.symlink_to(second)
        raise KeyboardInterrupt

    guard = RestartGuard(RunDirectory(tmp_path / "run"), "0")
    with pytest.raises(KeyboardInterrupt):
        guard.run_once(move_link_and_fail, lambda: [link])
    assert [path.read_text() for path in (first, second, link)] == ["step 1", "step 200", "step 1"]
