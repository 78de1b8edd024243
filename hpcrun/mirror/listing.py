"""What a mirror copies of a folder."""

import contextlib
import os
from pathlib import Path

from hpcrun.store import files


def files_and_links(folder: Path) -> files.Listing:
    """Like `files.listing`, but with the links to folders too, such as a trainer's `latest`."""
    found = {}
    for parent, below, names in os.walk(folder):
        links = [name for name in below if os.path.islink(Path(parent, name))]
        for name in names + links:
            path = Path(parent, name)
            with contextlib.suppress(FileNotFoundError):
                found[str(path.relative_to(folder))] = files.Stamp.of(path.lstat())
    return found
