"""How a worker finds the buffers that it must flush."""

import gc
import os
import socket

from hpcrun.worker.open_files import OpenFiles

from support.lab import until


def test_a_buffer_that_comes_after_the_first_search_is_found_by_a_later_one(tmp_path):
    with open(tmp_path / "table", "wb", buffering=0) as raw:
        files = OpenFiles(())
        files.look()
        with open(raw.fileno(), "w", closefd=False) as late:
            late.write("written")
            until(
                lambda: files.flush() or (tmp_path / "table").read_text() == "written", "the flush"
            )


def test_the_number_of_our_own_descriptor_can_become_a_users(tmp_path):
    ours, other = socket.socketpair()
    files, number = OpenFiles((), [ours.fileno()]), ours.detach()
    with other, open(tmp_path / "first", "w") as first:
        os.dup2(first.fileno(), number)
        with open(number, "w") as users:
            users.write("written")
            files.look()
            assert (tmp_path / "first").read_text() == "written"


def test_a_worker_knows_whether_its_evaluations_have_left_a_file_open(tmp_path):
    gc.collect()  # or an earlier test's file could be closed meanwhile
    files = OpenFiles(())
    files.take_own_positions()
    with open(tmp_path / "lock", "w"):
        assert files.have_grown()
    assert not files.have_grown()
