"""Making a run directory from a mirror."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from hpcrun.mirror.manifest import File, Manifest
from hpcrun.mirror.remote import Remote
from hpcrun.mirror.replacing import put_in_place, set_aside_restarted, set_aside_unmatched
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

# Files in these folders hold checksums, so what is intact in a damaged part can still be used.
_SELF_CHECKING = ("journal/", "values/", "checkpoints/")
# The journal comes last, since it names the rest.
_FOLDERS_IN_TURN = ("values", "checkpoints", "script", "evaluations", "journal")


class Download:
    """The files of one manifest, fetched as they are wanted and checked against it."""

    def __init__(self, remote: Remote, manifest: Manifest, warn: Callable[[str], None]) -> None:
        self.remote = remote
        self.manifest = manifest
        self._warn = warn

    def into_run(self, run: RunDirectory, journal_end: int) -> None:
        """Update a directory that is behind its mirror, and whose journal ends at `journal_end`.

        After a crash it still counts as behind.
        """
        staging = run.root / f"{files.TEMPORARY}download"
        while True:
            shutil.rmtree(staging, ignore_errors=True)
            damaged = self._fetch(staging, self.manifest.files)
            newest = self.remote.newest() if damaged else None
            if newest is None or newest.name == self.manifest.name:
                break
            self.manifest = newest  # a live writer has moved on, and dropped what we were reading
        self._report(damaged)
        aside = run.new_place_aside()
        with files.writing(run.root):
            if not run.numbers("journal", ".log"):
                set_aside_unmatched(run.root, staging, aside)
            set_aside_restarted(run.root, staging, aside, since=journal_end)
            for folder in _FOLDERS_IN_TURN:
                for fetched in sorted((staging / folder).glob("*")):
                    path = f"{folder}/{fetched.name}"
                    if not (path in damaged and self._has_whole(run, path)):
                        put_in_place(path, run.root, staging, aside)
                files.sync(run.root / folder)
        shutil.rmtree(staging, ignore_errors=True)
        if aside.exists():
            self._warn(
                f"Files of {run} that the mirror does not have are now in {RunDirectory(aside)}."
            )

    def add_to(self, root: Path, paths: list[str]) -> list[str]:
        """Fetch files that `root` lacks, and return those that came.

        Each comes whole or not at all, and never over another.
        """
        staging = root / f"{files.TEMPORARY}{os.urandom(8).hex()}"
        added = []
        try:
            self._report(self._fetch(staging, paths))
            for path in paths:
                target = root / path
                top = root / path.partition("/")[0]
                if not os.path.lexists(staging / path) or not _lies_in(target.parent, top):
                    continue
                with files.writing(target), contextlib.suppress(FileExistsError):
                    files.make_folders(target.parent)
                    os.link(staging / path, target, follow_symlinks=False)
                    added.append(path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return added

    def fetch(self, root: Path, prefix: str) -> None:
        """Fetch the files whose path begins with `prefix`, unless they are there."""
        paths = [path for path in self.manifest.files if path.startswith(prefix)]
        self._report(self._fetch(root, paths))

    def _has_whole(self, run: RunDirectory, path: str) -> bool:
        local = run.root / path
        return local.is_file() and local.stat().st_size >= self.manifest.files[path].size

    def _report(self, damaged: list[str]) -> None:
        for path in damaged:
            self._warn(
                f"Warning: {path} is damaged in the mirror {self.remote.url}. Only what is intact "
                "is used."
            )

    def _fetch(self, root: Path, paths: Iterable[str]) -> list[str]:
        """Write these files under `root`, unless they are there. Returns the damaged paths."""
        damaged = []
        # Links come last, so that nothing is written through one.
        for path in sorted(paths, key=lambda path: self.manifest.files[path].link is not None):
            file = self.manifest.files[path]
            target = root / path
            if os.path.lexists(target) or not _lies_in(target.parent, root):
                continue
            with files.writing(target):
                files.make_folders(target.parent)
                if file.link is not None:
                    if _lies_in(target.parent / file.link, root):
                        target.symlink_to(file.link)
                elif not self._write(target, file):
                    damaged.append(path)
                    if not path.startswith(_SELF_CHECKING):
                        target.unlink()
        return damaged

    def _write(self, target: Path, file: File) -> bool:
        """Fetch the file's parts into `target`, and return whether all were intact."""
        intact = True
        with contextlib.closing(files.AppendOnly(target)) as out:
            for part in file.parts:
                data = self.remote.get("objects", part.object) or b""
                intact &= part.matches(data)
                out.write(data if len(data) == part.size else gap(part.size))
            out.sync()
        if file.executable:
            target.chmod(target.stat().st_mode | 0o100)
        if file.mtime_ns:  # with its old time, the next upload sees no change
            os.utime(target, ns=(file.mtime_ns, file.mtime_ns))
        return intact


def gap(size: int) -> bytes:
    """Filling for lost bytes. It keeps later offsets true, and the next record on its own line."""
    return b"\n".rjust(size, b"\0")


def _lies_in(path: Path, folder: Path) -> bool:
    """Whether `path` is in `folder` once links are followed. A mirror's links could lead out."""
    return path.resolve().is_relative_to(folder.resolve())
