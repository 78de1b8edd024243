"""Whether a program, or a script, has saved work by its own means.

That a file has changed proves little: logs grow, and input decks are written anew. Work is saved if a file has new
contents, and the program had begun by reading one of its kind. A kind that appears for the first time gets the benefit
of the doubt. So a program that never reads what it writes makes progress once, and then no more.
"""

import contextlib
import ctypes
import os
import re
import struct
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hpcrun.store.layout import IDENTITY

_IN_ACCESS, _IN_MODIFY, _IN_CLOSE_NOWRITE, _IN_ONESHOT = 0x1, 0x2, 0x10, 0x80000000
_EVENT = struct.Struct("iIII")
_COARSE_S = 0.02  # a file's time comes from a clock that lags by up to a tick
_PREPARING = 0.1  # the share of a try in which a new kind of file is taken for its input
_MOST_ENTRIES = 20_000
_MOST_FILES = 500  # the newest
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16


class _File(NamedTuple):
    modified: float
    size: int


class OwnSaves:
    """Made as the program starts. It watches which files are read first, on this machine."""

    def __init__(self, folders: Iterable[Path], since: float, began: float, sees_all_reads: bool = True) -> None:
        """Only files that were written after `since` can hold the run's work. The program `began` at that time."""
        self._folders, self._since, self._began = list(folders), since - _COARSE_S, began - _COARSE_S
        self._before = _files(self._folders, self._since)
        self._checksums = {path: _checksum(path, file.size) for path, file in self._before.items()}
        self._watches: dict[int, Path] = {}
        self._ours: set[Path] = set()
        self._inotify = -1
        if self._before and sees_all_reads:
            libc = ctypes.CDLL(None)
            self._inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            first_use = ctypes.c_uint32(_IN_ONESHOT | _IN_ACCESS | _IN_CLOSE_NOWRITE | _IN_MODIFY)
            for path in self._before:
                self._watches[libc.inotify_add_watch(self._inotify, bytes(path), first_use)] = path
            self._watches.pop(-1, None)

    @property
    def had_files(self) -> bool:
        return len(self._before) > len(self._ours)

    def overlook(self, path: Path) -> None:
        """One that we have written."""
        self._before[path] = _File(path.stat().st_mtime, path.stat().st_size)
        self._checksums[path] = _checksum(path, self._before[path].size)
        self._ours.add(path)

    def saved_at(self, more_folders: Iterable[Path] = ()) -> float | None:
        """When work was last saved, if any was. Call once, after the program has ended."""
        kinds_before, kinds_read = set(map(_kind, self._before)), set(map(_kind, self._read()))
        now = _files([*self._folders, *more_folders], self._since)
        changed = [path for path, file in now.items() if self._has_changed(path, file)]
        # One that skips the outputs which exist need not read them. A log for each try adds only one file.
        series = {(path.parent, _kind(path)) for path in self._before}
        added = Counter((path.parent, _kind(path)) for path in changed if path not in self._before)
        continued = {kind for (folder, kind), count in added.items() if count > 1 and (folder, kind) in series}
        prepared_by = self._began + _PREPARING * (time.time() - self._began)
        first = {path for path in changed if _kind(path) not in kinds_before and now[path].modified > prepared_by}
        saves = [path for path in changed if _kind(path) in kinds_read | continued or path in first]
        return max((now[path].modified for path in saves), default=None)

    def close(self) -> None:
        if self._inotify >= 0:
            os.close(self._inotify)
            self._inotify = -1

    def _has_changed(self, path: Path, file: _File) -> bool:
        if (before := self._before.get(path)) is None:
            return file.size > 0 and file.modified >= self._began
        return before != file and (before.size != file.size or self._checksums[path] != _checksum(path, file.size))

    def _read(self) -> set[Path]:
        """Those that were read before they were written, and those that could not be watched."""
        read = self._before.keys() - set(self._watches.values())
        with contextlib.suppress(OSError):
            for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self._inotify, 4 * _MOST_FILES * _EVENT.size)):
                if mask & (_IN_ACCESS | _IN_CLOSE_NOWRITE) and watch in self._watches:
                    read.add(self._watches[watch])
        return read


def _kind(path: Path) -> tuple[str, str]:
    """The same for `state.cpt` and `state_prev.cpt`, for `epoch-3.pt` and `epoch-4.pt`, for `dump.a` and `dump.b`."""
    word, suffix = re.search(r"[^\W\d_]+", path.stem), re.fullmatch(r"\.[^\W\d]\w{1,7}", path.suffix)
    return word[0] if word else "", suffix[0] if suffix else ""


def _files(folders: list[Path], since: float) -> dict[Path, _File]:
    ours = {(status.st_dev, status.st_ino) for status in map(os.fstat, (1, 2))}  # the job's own output
    found = {}
    for entry in _entries(folders):
        with contextlib.suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            if status.st_mtime >= since and (status.st_dev, status.st_ino) not in ours:
                found[Path(entry.path)] = _File(status.st_mtime, status.st_size)
    return dict(sorted(found.items(), key=lambda item: item[1])[-_MOST_FILES:])


def _entries(folders: list[Path]) -> Iterator[os.DirEntry[str]]:
    """Nearest first, since a working directory may be a whole home. Runs and hidden folders are passed over."""
    queue, budget = list(dict.fromkeys(map(str, folders))), _MOST_ENTRIES
    for folder in queue:  # which grows
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry, _ in zip(listing, range(budget), strict=False)]
            budget -= len(entries)
            if not {IDENTITY, "journal"} <= {entry.name for entry in entries}:
                below = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
                queue += [entry.path for entry in below if not entry.name.startswith((".", "__"))]
                yield from (entry for entry in entries if entry.is_file(follow_symlinks=False))
        if budget <= 0:
            return


def _checksum(path: Path, size: int) -> int:
    """Of all of a small file, and of samples of a large one."""
    checksum = 0
    with contextlib.suppress(OSError), path.open("rb") as file:
        for offset in [*range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)), max(0, size - _SAMPLE_BYTES)]:
            checksum = zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, offset), checksum)
    return checksum


def folders_named(words: Iterable[str], cwd: str) -> list[Path]:
    """The working directory, and the folders of the paths among `words`, as in `--out=/scratch/a/state.pt`."""
    found = [Path(os.path.abspath(cwd))]
    for word in words:
        with contextlib.suppress(OSError, ValueError):
            if os.sep in (text := word.rpartition("=")[2]):
                folder = path if (path := Path(os.path.abspath(os.path.join(cwd, text)))).is_dir() else path.parent
                if folder != folder.parent and os.access(folder, os.W_OK):
                    found.append(folder)
    return list(dict.fromkeys(found))
