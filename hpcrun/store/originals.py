"""What files held before a rehearsal changed them, so that they can be put back.

A rehearsal runs in a scratch folder. Before its Python code changes anything outside that, it
makes an entry there: a folder with the path, and with a copy of what the path held, if anything.
"""

import contextlib
import errno
import hashlib
import os
import shutil
from pathlib import Path

from hpcrun.store.files import Stamp
from hpcrun.system import file_events
from hpcrun.system.file_events import Change

_CANNOT_UNDO = "hpcrun could not undo the renaming of a folder outside its copy"


def keep(scratch: Path, change: Change, path: str) -> None:
    """Make the entry for a path that is about to change, unless an earlier change has made it."""
    if path.startswith(os.path.join(scratch, "")) or "__pycache__" in path:
        return
    entry = scratch / "originals" / hashlib.sha256(os.fsencode(path)).hexdigest()
    # An entry with no original means that the rehearsal itself has made what is at the path.
    is_new = entry.exists() and not os.path.lexists(entry / "original")
    if change is Change.MOVE and os.path.isdir(path) and not (is_new or os.path.islink(path)):
        raise PermissionError(errno.EPERM, _CANNOT_UNDO, path)
    if entry.exists() or not _is_worth_an_entry(path):
        return
    # Not by `tempfile`: the change may be one that it makes itself, while it holds its lock.
    new = scratch / os.urandom(8).hex()
    new.mkdir()
    (new / "path").write_bytes(os.fsencode(path))
    if os.path.islink(path) or os.path.isfile(path):
        shutil.copy2(path, new / "original", follow_symlinks=False)
        (new / "inode").write_text(str(os.lstat(path).st_ino))
    elif os.path.isdir(path):
        (new / "original").mkdir()
    entry.parent.mkdir(exist_ok=True)
    # This fails if another process was first, and our copy may then have that one's change in it.
    with contextlib.suppress(OSError):
        new.rename(entry)


def _is_worth_an_entry(path: str) -> bool:
    """Whether a change to this path is to be undone.

    A change to a device or a pipe is not. Nor is something new in a cache, which the real run may
    as well find.
    """
    if not os.path.lexists(path):
        return not file_events.is_in_cache(path)
    return os.path.islink(path) or os.path.isfile(path) or os.path.isdir(path)


def changed_paths(scratch: Path) -> list[str]:
    return [path for path in entries(scratch) if not file_events.is_in_cache(path)]


def put_back(scratch: Path) -> dict[str, Path]:
    """Undo all changes. Returns the entries of the paths for which that has failed, which stay."""
    entry_by_path = entries(scratch)
    failed = {}
    for path in sorted(entry_by_path, reverse=True):  # a folder's files come before the folder
        try:
            _undo(Path(path), entry_by_path[path])
        except OSError:
            failed[path] = entry_by_path[path]
        else:
            shutil.rmtree(entry_by_path[path])
    return failed


def _undo(path: Path, entry: Path) -> None:
    original = entry / "original"
    if original.is_symlink() or original.is_file():
        _put_file_back(path, original, int((entry / "inode").read_text()))
    elif original.is_dir():
        path.mkdir(parents=True, exist_ok=True)
    elif path.is_symlink() or path.is_file():
        path.unlink()
    elif path.is_dir():
        path.rmdir()  # fails if a program, or anyone else, has written in it


def _put_file_back(path: Path, original: Path, inode: int) -> None:
    is_same_file = os.path.lexists(path) and path.lstat().st_ino == inode
    if original.is_symlink() or path.is_symlink() or not is_same_file:
        path.unlink(missing_ok=True)  # or the copy would go through a link, into another file
    elif Stamp.at(path) == Stamp.at(original):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original, path, follow_symlinks=False)
    with contextlib.suppress(OSError):  # only a file's owner may set its times
        shutil.copystat(original, path, follow_symlinks=False)


def entries(scratch: Path) -> dict[str, Path]:
    """The folder of each entry, by the path that it is for."""
    found = (scratch / "originals").glob("*")
    return {os.fsdecode((entry / "path").read_bytes()): entry for entry in found}
