"""Keeping the outputs of finished evaluations from a script that replays.

A script may begin by writing a table's header, or by clearing its output folder. In a replay that
would destroy what finished evaluations have written, and they do not run again. So such a file is
moved into the run just before, and comes back as replay passes the evaluations that wrote it.
"""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from hpcrun.model.text import first_few
from hpcrun.model.units import plural
from hpcrun.script.replay.cursor import Cursor
from hpcrun.script.replay.history import History
from hpcrun.store import files, outputs
from hpcrun.store.layout import RunDirectory
from hpcrun.store.outputs import Mark
from hpcrun.system import file_events
from hpcrun.system.file_events import Change
from hpcrun.system.uninterrupted import uninterrupted

_MOST_NAMED = 3
_CHUNK_BYTES = 1 << 20


class RecordedOutputs:
    """The outputs that are on record. Each goes by its recorded name, as in `store.outputs`.

    A copy in the run stays until all that it holds of finished evaluations is back. So one that an
    attempt leaves, by a kill or a divergence, is used by the next.
    """

    def __init__(
        self,
        history: History,
        cursor: Cursor,
        run: RunDirectory,
        cwd: str,
        warn: Callable[[str], None],
    ) -> None:
        self._cursor = cursor
        self._run = run
        self._cwd = os.path.realpath(cwd)
        self._warn = warn
        # An attempt that ran elsewhere may have named a file here by its whole path.
        self._by_id = {
            id: {outputs.recorded_name(name, self._cwd): mark for name, mark in marks.items()}
            for id, marks in history.outputs.items()
        }
        self._last_writers = {name: id for id in sorted(self._by_id) for name in self._by_id[id]}
        self._newest: dict[str, Mark] = {}  # by name, the mark of the evaluation that ended last
        for marks in self._by_id.values():
            self._newest.update(marks)
        self._given_back: dict[str, int] = {}  # by name, how many bytes
        self._cleared: set[str] = set()  # the names that the script has emptied or deleted
        self._has_warned = False
        self._has_named_a_copy = False
        file_events.listen(self._on_change)

    def are_there(self, id: int) -> bool:
        """Whether the evaluation has outputs, and all of them exist."""
        names = self._by_id.get(id, ())
        return bool(names) and all(os.path.exists(self._path(name)) for name in names)

    def are_lost(self, id: int) -> bool:
        return any(map(self._is_lost, self._by_id.get(id, ())))

    def bring_back(self, ids: Iterable[int]) -> None:
        """Put back the outputs of evaluations that replay is passing, for the script to read."""
        for id in ids:
            for name, mark in self._by_id.get(id, {}).items():
                self._bring_back(name, mark)
                if id == self._last_writers[name]:
                    self._delete_copy_if_back(name)
                    self._warn_if_not_back(name)
                if mark == self._newest[name] and self._is_lost(name):
                    self._warn_of_losses()

    def _on_change(self, change: Change, path: str) -> None:
        name = outputs.recorded_name(path, self._cwd)
        is_yet_to_pass = self._last_writers.get(name, -1) >= self._cursor.submitted
        if is_yet_to_pass and change in (Change.EMPTY, Change.DELETE):
            self._set_aside(name)

    @uninterrupted
    def _set_aside(self, name: str) -> None:
        """Move an output into the run before the script clears it, and leave an empty file."""
        was_cleared = name in self._cleared
        self._cleared.add(name)
        self._given_back.pop(name, None)
        path = self._path(name)
        copy = outputs.path_of_copy(self._run, name)
        if outputs.size_of(path) is None or outputs.has_mark(copy, self._newest[name]):
            return  # there is nothing to keep, or an earlier attempt has kept it
        if copy.exists():
            if was_cleared:
                return  # the file holds only what this replay has put there
            if not outputs.has_mark(path, self._newest[name]):
                # Nothing shows that the file has what the older copy has, so both are kept.
                aside = self._run.new_place_aside()
                files.make_folders(aside)
                shutil.move(copy, aside)
        files.make_folder(copy.parent)
        shutil.move(path, copy)
        Path(path).touch()  # the script is about to delete or empty it, and must find it there
        shutil.copymode(copy, path)

    def _bring_back(self, name: str, mark: Mark) -> None:
        """Make the file what it was at the time of that mark, if the run has a copy of that."""
        size, _ = mark
        path = self._path(name)
        copy = outputs.path_of_copy(self._run, name)
        if self._given_back.get(name, -1) >= size or not outputs.has_mark(copy, mark):
            return
        if name not in self._cleared and not outputs.has_mark(copy, self._newest[name]):
            return  # the copy is older than the file, which the script has left alone
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if size == outputs.size_of(copy) and not os.path.exists(path):
            shutil.move(copy, path)
        else:  # the script may have the file open, so it is written in place
            _copy_range(copy, path, self._given_back.get(name, 0), size)
        self._given_back[name] = size

    def _delete_copy_if_back(self, name: str) -> None:
        """Delete the run's copy once all that finished evaluations wrote is back in the file.

        What else the copy holds was written by cut tries or by the script, and is written again.
        """
        newest_size, _ = self._newest[name]
        copy = outputs.path_of_copy(self._run, name)
        if self._given_back.get(name, -1) >= newest_size and copy.exists():
            files.sync(Path(self._path(name)))
            copy.unlink()

    def _warn_if_not_back(self, name: str) -> None:
        """Warn of the first cleared file whose copy is not what the evaluations left.

        The file's size would not show that, if the script has made it at its full length.
        """
        if self._has_named_a_copy or name not in self._cleared:
            return
        copy = outputs.path_of_copy(self._run, name)
        mark = self._newest[name]
        if not copy.exists() or any(
            outputs.has_mark(one, mark) for one in (copy, self._path(name))
        ):
            return
        self._has_named_a_copy = True
        self._warn(
            f"The script has cleared {name}, and what finished evaluations wrote there does not "
            "all come back, because the file was changed after they ended. What it held is in "
            f"{copy}. Have the function return those values, and write the file from them."
        )

    def _is_lost(self, name: str) -> bool:
        """Whether the file is gone or shorter than was recorded, and the run has no copy of it."""
        mark = self._newest[name]
        if outputs.is_as_long(self._path(name), mark):
            return False
        return not outputs.has_mark(outputs.path_of_copy(self._run, name), mark)

    def _warn_of_losses(self) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        lost = sorted(filter(self._is_lost, self._newest))
        self._warn(
            f"Of the files that finished evaluations wrote, {plural(len(lost), 'file')} "
            f"({first_few(lost, _MOST_NAMED)}) {'is' if len(lost) == 1 else 'are'} gone or "
            "shorter, and those evaluations do not run again. If the script needs such files, put "
            "them back and resume, or begin a new run. Values that an evaluation returns are "
            "always kept."
        )

    def _path(self, name: str) -> str:
        return os.path.join(self._cwd, name)


def _copy_range(source: Path, target: str, start: int, end: int) -> None:
    """Make `target` hold the first `end` bytes of `source`. It has the first `start` already."""
    with source.open("rb") as reading, open(target, "ab") as writing:
        writing.truncate(start)
        reading.seek(start)
        while data := reading.read(min(_CHUNK_BYTES, end - reading.tell())):
            writing.write(data)
