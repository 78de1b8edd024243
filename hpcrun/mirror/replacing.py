"""Replacing a directory's files with its mirror's, without losing what only the directory has.

`staging` holds the fetched files, and `aside` gets those that must make way. Both are laid out like
the run.
"""

import os
import shutil
from pathlib import Path

from hpcrun.mirror.folder_use import folder_use
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

_CHUNK = 1 << 20


def put_in_place(path: str, root: Path, staging: Path, aside: Path) -> None:
    """Move `path` from `staging` into the run. It is a file or a folder, relative to the run.

    An old file whose bytes the new one does not hold is first linked into `aside`.
    """
    target = root / path
    is_folder = target.is_dir() and not target.is_symlink()
    if is_folder:
        olds = [f"{path}/{name}" for name in files.listing(target, with_links_to_folders=True)]
    else:
        olds = [path] if os.path.lexists(target) else []
    for old in olds:
        if not _is_contained(root / old, staging / old):
            files.make_folders((aside / old).parent)
            # This is a link and no move, since a crash must leave the run whole.
            os.link(root / old, aside / old, follow_symlinks=False)
    if is_folder:
        shutil.rmtree(target)
    elif olds and (staging / path).is_dir():
        target.unlink()
    os.rename(staging / path, target)


def set_aside_unmatched(root: Path, staging: Path, aside: Path) -> None:
    """Move to `aside` the checkpoints and evaluations' folders that the mirror does not have.

    This is for a directory that has lost its journal, and may have been further on than the mirror.
    If they stayed, those checkpoints would be deleted as leftovers, and evaluations would begin in
    used folders.
    """
    for folder in ("checkpoints", "evaluations"):
        for name in os.listdir(root / folder):
            if not os.path.lexists(staging / folder / name):
                files.make_folders(aside / folder)
                os.rename(root / folder / name, aside / folder / name)


def set_aside_restarted(root: Path, staging: Path, aside: Path, since: int) -> None:
    """Move to `aside` the folders that a restart has emptied in the mirror's copy of the run.

    `since` is the end of the directory's own journal. The mirror has no files to replace such a
    folder with, so the restarted evaluation would find the old ones.
    """
    unmatched = {
        folder.name
        for folder in (root / "evaluations").iterdir()
        if not os.path.lexists(staging / "evaluations" / folder.name)
        and files.listing(folder, with_links_to_folders=True)
    }
    if not unmatched:
        return
    for name in unmatched & folder_use(RunDirectory(staging), since).emptied:
        files.make_folders(aside / "evaluations")
        os.rename(root / "evaluations" / name, aside / "evaluations" / name)


def _is_contained(old: Path, new: Path) -> bool:
    """Whether `new` is the same link as `old`, or a file that begins with all of its bytes."""
    if old.is_symlink() or new.is_symlink():
        return old.is_symlink() and new.is_symlink() and os.readlink(old) == os.readlink(new)
    if not (old.is_file() and new.is_file()):
        return False
    with old.open("rb") as old_file, new.open("rb") as new_file:
        while chunk := old_file.read(_CHUNK):
            if new_file.read(len(chunk)) != chunk:
                return False
    return True
