"""Searching folders for recent files, within bounds: a working directory may be a whole home."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from hpcrun.store.files import Stamp
from hpcrun.store.layout import IDENTITY

MOST_ENTRIES = 20_000
# A search returns at most so many files, and those are the newest.
MOST_FILES = 500
_ENTRIES_IN_A_TURN = 500


class Search(NamedTuple):
    """What a search has found, and where it met one of its bounds."""

    files: dict[Path, Stamp]
    left_entries_out: bool
    left_files_out: bool

    @property
    def cut_short(self) -> str | None:
        """Why the search was not complete, and what the user can do. None if it was."""
        if self.left_entries_out:
            return (
                f"the folders hold over {MOST_ENTRIES:,} entries. "
                "Name the restart files' folder in an argument"
            )
        if self.left_files_out:
            return (
                f"over {MOST_FILES:,} files have been written since the run began. "
                "Write other output elsewhere"
            )
        return None


def search(folders: list[Path], since: float) -> Search:
    """Find the files below `folders` that were written from `since` on, but not our own output."""
    own_output = {(status.st_dev, status.st_ino) for status in map(os.fstat, (1, 2))}
    entries = list(itertools.islice(_entries(folders), MOST_ENTRIES + 1))
    found = {}
    for entry in entries:
        with contextlib.suppress(OSError):
            if entry.is_file(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                if status.st_mtime >= since and (status.st_dev, status.st_ino) not in own_output:
                    found[Path(entry.path)] = Stamp.of(status)
    oldest_first = sorted(found, key=lambda path: found[path].modified_ns)
    return Search(
        {path: found[path] for path in oldest_first[-MOST_FILES:]},
        left_entries_out=len(entries) > MOST_ENTRIES,
        left_files_out=len(found) > MOST_FILES,
    )


def _entries(folders: list[Path]) -> Iterator[os.DirEntry[str]]:
    """The entries below the folders, nearest first.

    Large folders take turns with the others, so that a data set hides no other folder.
    """
    listings = deque(_in_turns(folder) for folder in dict.fromkeys(map(str, folders)))
    while listings:
        listing = listings.popleft()
        entries = next(listing, [])
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "__")):
                    listings.append(_in_turns(entry.path))
        if len(entries) == _ENTRIES_IN_A_TURN:
            listings.append(listing)
        else:
            listing.close()
        yield from entries


def _in_turns(folder: str) -> Generator[list[os.DirEntry[str]], None, None]:
    """The folder's entries, a few at a time. A run's directory is passed over."""
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        while entries := list(itertools.islice(listing, _ENTRIES_IN_A_TURN)):
            if {IDENTITY, "journal"} <= {entry.name for entry in entries}:
                return
            yield entries
