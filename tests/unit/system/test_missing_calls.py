"""A C library that lacks a function."""

import errno
import os

import pytest
from hpcrun.system import libc, memory_files


def test_a_memory_file_needs_no_memfd(monkeypatch):
    monkeypatch.setattr(libc, "_library", lambda: None)
    with memory_files.holding(b"data") as file:
        assert os.pread(file.fileno(), 9, 0) == b"data"
        assert os.fstat(file.fileno()).st_nlink == 0


def test_a_missing_c_function_is_an_os_error():
    with pytest.raises(OSError) as caught:
        libc.call("no_such_function")
    assert caught.value.errno == errno.ENOSYS
