"""Whether a program, or a script, has saved work by its own means.

That a file has changed proves little: logs grow, and input decks are written anew. Work is saved if
a file has new contents, and the program had begun by reading one of its kind. A kind that appears
for the first time gets the benefit of the doubt. So a program that never reads what it writes makes
progress once, and then no more.
"""

import contextlib
import glob
import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hpcrun.store.file_search import search
from hpcrun.store.files import Stamp
from hpcrun.system.file_use import FirstUses

_COARSE_S = 0.02  # a file's time comes from a clock that lags by up to a tick
_PREPARING = 0.1  # the share of a try in which a new kind of file is taken for its input
_SAMPLES = 16  # a large file's checksum is of so many pieces of it
_SAMPLE_BYTES = 1 << 16


class RestartFileWatcher:
    """Tells whether a program has saved work in its files. Make it as the program starts.

    It watches which files are read before they are written, and sees that only on this machine.
    """

    def __init__(
        self, folders: Iterable[Path], since: float, began: float, sees_all_reads: bool = True
    ) -> None:
        """Note the files that are in the folders now.

        `since` is when the run began, so no older file holds its work. `began` is when this try
        did.
        """
        self._folders = list(folders)
        self._since = since - _COARSE_S
        self._began = began - _COARSE_S
        self._first_search = search(self._folders, self._since)
        self._before = self._first_search.files
        self.cut_short: str | None = None  # why `saved_at` may have missed a save, if it found none
        self._checksums = {path: _checksum(path, file.size) for path, file in self._before.items()}
        self._ours: set[Path] = set()
        self._first_uses = FirstUses(self._before if sees_all_reads else ())

    @property
    def had_files(self) -> bool:
        """Whether the run had left any files here before this try."""
        return len(self._before) > len(self._ours)

    def overlook(self, path: Path) -> None:
        """Take a file that hpcrun has just written for one that was there before."""
        self._before[path] = Stamp.of(path.stat())
        self._checksums[path] = _checksum(path, self._before[path].size)
        self._ours.add(path)

    def saved_at(self, more_folders: Iterable[Path] = ()) -> float | None:
        """When work was last saved, if any was. Call once, after the program has ended."""
        kinds_read = set(map(_kind, self._read()))
        last_search = search([*self._folders, *more_folders], self._since)
        changed = {
            path: stamp
            for path, stamp in last_search.files.items()
            if self._has_changed(path, stamp)
        }
        restart_kinds = kinds_read | self._continued_series(changed)
        kinds_before = set(map(_kind, self._before))
        prepared_by = self._began + _PREPARING * (time.time() - self._began)
        saved_times = []
        for path, stamp in changed.items():
            is_first_of_kind = _kind(path) not in kinds_before and stamp.modified > prepared_by
            if is_first_of_kind or _kind(path) in restart_kinds:
                saved_times.append(stamp.modified)
        if not saved_times and (changed or last_search.left_entries_out):
            self.cut_short = last_search.cut_short or self._first_search.cut_short
        return max(saved_times, default=None)

    def _continued_series(self, changed: Iterable[Path]) -> set[tuple[str, str]]:
        """The kinds of which this try has added several files, beside earlier ones.

        A program that skips the outputs which exist need not read them. A log for each try adds
        only one file.
        """
        series = {(path.parent, _kind(path)) for path in self._before}
        added = Counter((path.parent, _kind(path)) for path in changed if path not in self._before)
        return {kind for folder, kind in series if added[folder, kind] > 1}

    def close(self) -> None:
        self._first_uses.close()

    def _has_changed(self, path: Path, stamp: Stamp) -> bool:
        """Whether it has other contents than before. Being written anew is not enough."""
        before = self._before.get(path)
        if before is None:
            return stamp.size > 0 and stamp.modified >= self._began
        if before == stamp:
            return False
        return before.size != stamp.size or self._checksums[path] != _checksum(path, stamp.size)

    def _read(self) -> set[Path]:
        """The files that were read before they were written, or that could not be watched."""
        return self._before.keys() - self._first_uses.not_read_first()


class ProgressFiles:
    """Stands in for `RestartFileWatcher` where the user has said which files hold the work."""

    cut_short = None

    def __init__(self, patterns: list[str], since: float) -> None:
        self._patterns = patterns
        self._since = since
        self._before = {path: _contents(path) for path in matching(patterns, since=0.0)}
        self.had_files = bool(matching(patterns, since))

    def saved_at(self) -> float | None:
        """When a matching file last got new contents, if any did.

        A file that has only got another name, or a copy, is no progress.
        """
        earlier = set(self._before.values())
        found = matching(self._patterns, self._since)
        return max(
            (one.stat().st_mtime for one in found if _contents(one) not in earlier), default=None
        )

    def overlook(self, path: Path) -> None:
        self._before[path] = _contents(path)

    def close(self) -> None:
        pass


def matching(patterns: Iterable[str], since: float) -> list[Path]:
    """The files that match a pattern, or lie in a folder that does.

    Empty files are left out, and so are those that were last written before `since`.
    """
    found = []
    for pattern in patterns:
        for match in map(Path, glob.glob(pattern, recursive=True)):
            for path in match.rglob("*") if match.is_dir() else [match]:
                stamp = Stamp.at(path) if path.is_file() else None
                if stamp and stamp.size and stamp.modified >= since - _COARSE_S:
                    found.append(path)
    return list(dict.fromkeys(found))


def _contents(path: Path) -> tuple[int, int]:
    size = path.stat().st_size
    return size, _checksum(path, size)


def _kind(path: Path) -> tuple[str, str]:
    """A file's kind, which is the first word of its name and its suffix.

    It is the same for `state.cpt` and `state_prev.cpt`, for `epoch-3.pt` and `epoch-4.pt`, and for
    `dump.a` and `dump.b`.
    """
    match = re.search(r"[^\W\d_]+", path.stem)
    word = match[0] if match else ""
    is_file_type = re.fullmatch(r"\.[^\W\d]\w{1,7}", path.suffix)
    return word, path.suffix if is_file_type else ""


def _checksum(path: Path, size: int) -> int:
    """A checksum of all of a small file, and of samples of a large one."""
    checksum = 0
    with contextlib.suppress(OSError), path.open("rb") as file:
        stride = max(_SAMPLE_BYTES, size // _SAMPLES)
        last_offset = max(0, size - _SAMPLE_BYTES)
        for offset in [*range(0, size, stride), last_offset]:
            checksum = zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, offset), checksum)
    return checksum


def folders_named(words: Iterable[str], cwd: str) -> list[Path]:
    """The working directory, and the folder of each path among `words`, as in `--out=a/b.pt`."""
    found = [Path(os.path.abspath(cwd))]
    for word in words:
        text = word.rpartition("=")[2]
        if os.sep not in text:
            continue
        with contextlib.suppress(OSError, ValueError):  # it is no path after all
            path = Path(os.path.abspath(os.path.join(cwd, text)))
            folder = path if path.is_dir() else path.parent
            is_root = folder == folder.parent
            if not is_root and os.access(folder, os.W_OK):
                found.append(folder)
    return list(dict.fromkeys(found))
