"""Making a run directory from a mirror."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from hpcrun.mirror.manifest import File, Manifest
from hpcrun.mirror.remote import Remote
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

# Their contents carry checksums of their own, so what is intact in a damaged part can still be used.
_SELF_CHECKING = ("journal/", "values/", "checkpoints/")


class Download:
    """The files of one manifest, fetched as they are wanted and checked against it."""

    def __init__(self, remote: Remote, manifest: Manifest, warn: Callable[[str], None]) -> None:
        self.remote = remote
        self.manifest = manifest
        self._warn = warn

    def into_run(self, run: RunDirectory) -> None:
        """Bring a directory that is behind up to the mirror. A crash leaves one that is still behind."""
        staging = run.root / f"{files.TEMPORARY}download"
        while True:
            shutil.rmtree(staging, ignore_errors=True)
            damaged = self._fetch(staging, "")
            newest = self.remote.newest() if damaged else None
            if newest is None or newest.name == self.manifest.name:
                break
            self.manifest = newest  # a live writer has moved on, and dropped what we were reading
        self._report(damaged)
        with files.writing(run.root):
            for folder in ("values", "checkpoints", "script", "evaluations", "journal"):  # the journal names the rest
                for fetched in sorted((staging / folder).glob("*")):
                    if (target := run.root / folder / fetched.name).is_dir():
                        shutil.rmtree(target)
                    os.rename(fetched, target)
                files.sync(run.root / folder)
        shutil.rmtree(staging, ignore_errors=True)

    def fill_gaps(self, run: RunDirectory, folders: tuple[str, ...]) -> None:
        """Bring back the files and evaluations' folders that have gone missing from a directory."""
        staging = run.root / f"{files.TEMPORARY}{os.getpid()}"
        tops = {"/".join(path.split("/")[:2]) for path in self.manifest.files if path.startswith(folders)}
        if missing := [top for top in sorted(tops) if not os.path.lexists(run.root / top)]:
            self._warn(f"Fetching what is missing from {run}: {missing[0]}" + ", ..." * (len(missing) > 1))
        for top in missing:
            self.fetch(staging, top + "/" * top.startswith("evaluations"))
            with files.writing(run.root / top), contextlib.suppress(FileNotFoundError):
                os.rename(staging / top, run.root / top)
        shutil.rmtree(staging, ignore_errors=True)

    def fetch(self, root: Path, prefix: str) -> None:
        """The files whose path begins with `prefix`, unless they are there."""
        self._report(self._fetch(root, prefix))

    def _report(self, damaged: list[str]) -> None:
        for path in damaged:
            self._warn(f"Warning: {path} is damaged in the mirror {self.remote.url}. Only what is intact is used.")

    def _fetch(self, root: Path, prefix: str) -> list[str]:
        chosen = [(path, file) for path, file in self.manifest.files.items() if path.startswith(prefix)]
        damaged = []
        for path, file in sorted(chosen, key=lambda item: item[1].link is not None):  # never write through a link
            target = root / path
            if os.path.lexists(target) or not target.parent.resolve().is_relative_to(root.resolve()):
                continue
            with files.writing(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                if file.link is not None:
                    if (target.parent / file.link).resolve().is_relative_to(root.resolve()):
                        target.symlink_to(file.link)
                elif not self._write(target, file):
                    damaged.append(path)
                    if not path.startswith(_SELF_CHECKING):
                        target.unlink()
        return damaged

    def _write(self, target: Path, file: File) -> bool:
        intact = True
        with contextlib.closing(files.AppendOnly(target)) as out:
            for part in file.parts:
                data = self.remote.get("objects", part.object) or b""
                intact &= part.matches(data)
                out.write(data if len(data) == part.size else _gap(part.size))
            out.sync()
        if file.executable:
            target.chmod(target.stat().st_mode | 0o100)
        if file.mtime_ns:
            os.utime(target, ns=(file.mtime_ns, file.mtime_ns))  # so that the next upload sees no change
        return intact


def _gap(size: int) -> bytes:
    """Keeps later offsets true, and the next journal record on a line of its own."""
    return b"\n".rjust(size, b"\0")
