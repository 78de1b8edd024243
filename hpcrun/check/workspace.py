"""The folder in which `check` or `debug` runs a script: a copy of the working directory."""

import os
import shutil
import tempfile
from collections import deque
from pathlib import Path

from hpcrun.store import originals
from hpcrun.store.files import Stamp
from hpcrun.store.layout import IDENTITY

_MOST_COPIED_FILES = 2000
_MOST_COPIED_BYTES = 200 << 20
_LARGEST_COPIED_BYTES = 20 << 20
_MOST_NEIGHBOURS = 2000  # in each folder above the working directory


class Workspace:
    """Gives each rehearsal the same files to begin with, and takes away what it has written.

    What is too large to copy is linked. So are the folders beside and above the working directory,
    for the sake of paths such as `../data`. A change through a link, or by an absolute path, is
    undone from `originals`.
    """

    def __init__(self, scratch: Path, real: Path) -> None:
        self._scratch = scratch
        self._real = real
        self._root = scratch / "root"
        self.folder = self._root / real.relative_to(real.anchor)
        self.linked: list[str] = []  # what was too much to copy

        self._stamps: dict[Path, Stamp | None] = {}  # the copy's files, as they were made
        self.folder.mkdir(parents=True)
        self._link_neighbours()

    def reset(self) -> None:
        """Undo what the last rehearsal has changed, and copy the working directory afresh."""
        originals.put_back(self._scratch)  # what fails now is tried again by `close`
        shutil.rmtree(self.folder, ignore_errors=True)
        self._copy()
        self._stamps = _stamps_below(self.folder)

    def close(self, may_undo: bool = True) -> list[str]:
        """Undo the changes outside the copy. Returns a warning for each that stays."""
        warnings = []
        left = originals.put_back(self._scratch) if may_undo else originals.entries(self._scratch)
        for path, entry in left.items():
            text = f"hpcrun could not undo its change to {path}."
            if (entry / "original").is_file():
                kept = Path(tempfile.mkdtemp(prefix="hpcrun-original-"), os.path.basename(path))
                shutil.move(entry / "original", kept)
                text += f" What it held before is in {kept}."
            warnings.append(f"{text} Look at it before the real run uses it.")
        return warnings

    def changed_files(self) -> dict[str, Path]:
        """The files that were written since `reset`, by the names that the user knows them by."""
        found = {path: Path(path) for path in originals.changed_paths(self._scratch)}
        for path, stamp in _stamps_below(self.folder).items():
            if self._stamps.get(path) != stamp:
                found[str(path.relative_to(self.folder))] = path
        return {name: path for name, path in found.items() if path.is_file()}

    def in_copy(self, word: str) -> str:
        """A path or an argument, with the copy in place of the working directory."""
        if word == str(self._real):
            return str(self.folder)
        option, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
        if path.startswith(os.path.join(self._real, "")):
            return f"{option}{equals}{self._root}{path}"
        return word

    def as_if_real(self, text: str) -> str:
        """The text with the user's real paths in place of the copy's."""
        return text.replace(str(self._root), "")

    def _link_neighbours(self) -> None:
        for real in self._real.parents:
            copy = self._root / real.relative_to(real.anchor)
            for entry in _entries(real)[:_MOST_NEIGHBOURS]:
                if not (copy / entry.name).exists():
                    (copy / entry.name).symlink_to(entry)

    def _copy(self) -> None:
        """Copy the working directory, shallowest first, and link what exceeds the limits."""
        files_left = _MOST_COPIED_FILES
        bytes_left = _MOST_COPIED_BYTES
        self.linked = []
        self.folder.mkdir(exist_ok=True)
        queue = deque(_entries(self._real))
        while queue:
            real = queue.popleft()
            name = real.relative_to(self._real)
            copy = self.folder / name
            if real.is_symlink():
                copy.symlink_to(self.in_copy(os.path.realpath(real)))
            elif _is_no_work_of_the_script(real) or real == self._scratch:
                copy.symlink_to(real)
            elif real.is_dir() and len(entries := _entries(real)) + len(queue) < files_left:
                copy.mkdir()
                queue.extend(entries)
            elif real.is_file() and files_left and _size(real) <= _room_for_one(bytes_left):
                shutil.copy2(real, copy)
                files_left -= 1
                bytes_left -= _size(real)
            else:
                copy.symlink_to(real)
                self.linked.append(str(name))


def _entries(folder: Path) -> list[Path]:
    """The folder's entries, sorted. A folder that may be entered but not listed has none."""
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK) else []


def _is_no_work_of_the_script(path: Path) -> bool:
    """Whether it is a tool's folder, an environment or a run, or cannot be read."""
    if not os.access(path, os.R_OK):
        return True
    if not path.is_dir():
        return not path.is_file()
    has_marker = any(os.path.exists(path / name) for name in ("pyvenv.cfg", "conda-meta", IDENTITY))
    return has_marker or path.name.startswith(".") or path.name == "__pycache__"


def _size(path: Path) -> int:
    return path.stat().st_size


def _room_for_one(bytes_left: int) -> int:
    return min(bytes_left, _LARGEST_COPIED_BYTES)


def _stamps_below(folder: Path) -> dict[Path, Stamp | None]:
    stamps = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.parent.name != "__pycache__" and not path.is_symlink():
                stamps[path] = Stamp.at(path)
    return stamps
