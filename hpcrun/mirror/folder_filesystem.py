"""A mirror in a folder, reached through a helper process.

A thread that hangs in a dead mount can keep its whole process from ending. So a helper makes the
calls, and at the end it is killed and not waited for.
"""

import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

from hpcrun.store import files
from hpcrun.store.layout import RunDirectory
from hpcrun.system.helpers import Helper, python_running


class FolderFileSystem:
    """Has the methods of an fsspec file system that a mirror needs. For one thread at a time."""

    def __init__(self) -> None:
        helper = Helper(
            python_running(__name__),
            block_stop_signals=True,  # they stay blocked: the last upload comes after a stop signal
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._helper = helper.process
        weakref.finalize(self, helper.kill)

    def invalidate_cache(self) -> None:
        """Do nothing, since this file system has no cache."""

    def ls(self, path: str, detail: bool) -> Any:
        return self._call(os.listdir, path)

    def cat_file(self, path: str) -> Any:
        return self._call(Path.read_bytes, Path(path))

    def pipe_file(self, path: str, data: bytes) -> None:
        self._call(_write, Path(path), data)

    def rm_file(self, path: str) -> None:
        self._call(os.unlink, path)

    def is_in_a_run(self, path: str, run: RunDirectory) -> Any:
        return self._call(_is_in_a_run, path, run)

    def _call(self, *call: Any) -> Any:
        """Have the helper call a function, which comes first, with the other arguments."""
        assert self._helper.stdin and self._helper.stdout
        pickle.dump(call, self._helper.stdin)
        self._helper.stdin.flush()
        value, error = pickle.load(self._helper.stdout)
        if error:
            raise error
        return value


def main() -> None:
    """The helper's process: run each pickled call from stdin, and write back its value or error."""
    while True:
        try:
            function, *args = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer: tuple[Any, Exception | None] = function(*args), None
        except Exception as error:
            answer = (None, error)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _write(path: Path, data: bytes) -> None:
    files.make_folders(path.parent)
    files.replace(path, data)


def _is_in_a_run(path: str, run: RunDirectory) -> bool:
    """Whether `path` lies in `run`, or is itself the directory of any run."""
    place = RunDirectory.at(path)
    return place.root.is_relative_to(run.root) or place.exists()
