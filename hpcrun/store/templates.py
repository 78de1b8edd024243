"""The files that `--template` gives, and the run's copy of them."""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

_PERMISSIONS = 0o775  # as for all of a run's files, others never get to write


class Entry(NamedTuple):
    """A file or a folder that each evaluation's folder gets."""

    name: str  # its path there
    copy: str | None  # its path among the run's copies of the code; None for a folder
    # None for a folder, and for a lone file, which is then executable only if it begins with "#!".
    mode: int | None


def copy_of(template: str) -> str:
    """The path of a template's copy, relative to the run's copies of the code.

    For a folder, the file at that path holds the list of its entries.
    """
    return f"templates/{os.path.basename(template)}"


def _tree_of(template: str) -> str:
    return f"trees/{os.path.basename(template)}"


def read(run: RunDirectory, template: str) -> dict[str, bytes]:
    """The contents of all that the run is to keep of a template, by the copies' paths.

    If the template itself is gone, the run's copies are read instead.
    """
    if os.path.isfile(template):
        return {copy_of(template): files.read(Path(template))}
    if not os.path.isdir(template):
        copies = [copy_of(template), *(entry.copy for entry in kept_entries(run, template))]
        return {copy: files.read(run.sources / copy) for copy in copies if copy}
    entries = list(_walk(run, template))
    texts = {one.copy: files.read(Path(template, one.name)) for one in entries if one.copy}
    if not texts:
        # Its tree is what tells a folder from a lone file, and only files are kept and mirrored.
        texts[f"{_tree_of(template)}/.empty"] = b""
    return texts | {copy_of(template): json.dumps(entries).encode()}


def entries(run: RunDirectory, template: str) -> list[Entry]:
    """The template's files and folders, or the kept ones if it is gone.

    A folder comes before what is in it.
    """
    if os.path.isdir(template):
        return list(_walk(run, template))
    return [_lone_file(template)] if os.path.exists(template) else kept_entries(run, template)


def kept_entries(run: RunDirectory, template: str) -> list[Entry]:
    """The template's entries by the run's copy, as they were when the attempt began."""
    if not (run.sources / _tree_of(template)).is_dir():
        return [_lone_file(template)]
    return [Entry(*fields) for fields in json.loads(files.read(run.sources / copy_of(template)))]


def is_text(data: bytes) -> bool:
    return b"\0" not in data


def _lone_file(template: str) -> Entry:
    return Entry(os.path.basename(template), copy_of(template), None)


def _walk(run: RunDirectory, template: str) -> Iterator[Entry]:
    """The entries of a template that is a folder, apart from the run's own directory.

    Links are followed, since a relative one would lead nowhere from an evaluation's folder.
    """
    for parent, folders, names in os.walk(template, followlinks=True):
        folders[:] = sorted(one for one in folders if Path(parent, one).resolve() != run.root)
        for name in [*folders, *sorted(names)]:
            path = os.path.join(parent, name)
            mode = os.stat(path).st_mode
            relative = os.path.relpath(path, template)
            if stat.S_ISDIR(mode):
                yield Entry(relative, None, None)
            elif stat.S_ISREG(mode):
                yield Entry(relative, f"{_tree_of(template)}/{relative}", mode & _PERMISSIONS)
