"""Bringing a mirror up to date: the new parts first, then a manifest, then away with what none needs."""

import itertools
import json
import os
import socket
import stat
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from hpcrun.mirror.lineage import Relation, relate
from hpcrun.mirror.manifest import File, Manifest, Part
from hpcrun.mirror.remote import Remote
from hpcrun.model.errors import HpcrunError
from hpcrun.store import files
from hpcrun.store.journal import Stretch
from hpcrun.store.layout import RunDirectory

_PART_BYTES = 1 << 25
_MERGED_PARTS = 64  # a file that grows by a part a minute would otherwise swell every manifest


class Conflict(HpcrunError):
    """The mirror holds a history that is not ours to overwrite."""


class Snapshot(NamedTuple):
    """The run at a synced point of its journal. Its checkpoints stay on disk until the upload has ended."""

    epoch: float
    history: list[Stretch]
    checkpoints: dict[str, str | None]  # each file, and the folder of the evaluation that it belongs to
    settled: set[str]  # folders whose evaluation has checkpointed, paused or ended since the last snapshot
    busy: set[str]  # folders of the other running evaluations


class MirrorNote(NamedTuple):
    """What `status` knows of the mirror."""

    url: str
    epoch: float | None = None
    attempt: int = 0
    size: int = 0
    error: str | None = None

    @classmethod
    def of(cls, run: RunDirectory, url: str) -> "MirrorNote":
        try:
            note = cls(*json.loads(run.mirror_note.read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls(url)
        return note if note.url == url else cls(url)

    def write(self, run: RunDirectory) -> None:
        files.replace(run.mirror_note, json.dumps(self).encode())


class Uploader:
    """Sends what has changed since the last manifest, and then a new one, which makes it count."""

    def __init__(self, run: RunDirectory, remote: Remote, token: str) -> None:
        self._run = run
        self._remote = remote
        self._token = token
        self._id = run.identity()
        self._numbers = itertools.count()
        self._base = Manifest(self._id)
        self._files: dict[str, File] = {}  # what is up, whether or not a manifest names it yet
        self._folders: set[str] | None = None  # to look at; None stands for all
        self._unnamed: set[str] = set()

    def upload(self, snapshot: Snapshot) -> None:
        """May be called again after any failure, and goes on from there."""
        if self._folders is not None:
            self._folders |= snapshot.settled
        names = self._adopt(snapshot)
        behind = self._upload_folders(snapshot)
        wanted = {path: file for path, file in self._files.items() if path.startswith("evaluations/")}
        for path, folder in snapshot.checkpoints.items():
            # A checkpoint may depend on its folder. Without it, a resume goes on from an earlier point.
            if (path in self._files or folder not in behind) and (self._run.root / path).exists():
                wanted[path] = self._files.get(path) or self._upload_whole(path)
        for path, (size, mtime_ns) in _listing(self._run, "script").items():
            wanted[path] = self._upload_changed(path, size, mtime_ns)
        # What has gone missing here, as in a purge of scratch space, is just what a mirror is for.
        wanted |= {path: file for path, file in self._files.items() if path.startswith(("values/", "journal/"))}
        sizes = {path: size for path, (size, _) in _listing(self._run, "values").items()}
        sizes |= {f"journal/{self._run.segment(s.attempt).name}": s.size for s in snapshot.history}
        wanted |= {path: self._upload_growth(path, size) for path, size in sizes.items()}
        self._files = dict(wanted)
        if wanted != self._base.files:
            self._commit(Manifest(self._id, snapshot.epoch, socket.gethostname(), snapshot.history, wanted), names)

    def _adopt(self, snapshot: Snapshot) -> list[str]:
        """Make sure that we build on the newest manifest, and that it is part of our own past."""
        names = self._remote.manifest_names()
        if names[:1] != [self._base.name] and (names or self._base.name):
            newest = self._remote.newest(names) or Manifest(self._id)
            if newest.id != self._id:
                raise Conflict(f"{self._remote.url} is the mirror of another run")
            if relate(snapshot.history, newest.history) not in (Relation.SAME, Relation.AHEAD):
                raise Conflict(f"{self._remote.url} has been written by another copy of this run, on {newest.host}")
            if newest.name != self._base.name:
                there, ours = set(self._remote.names("objects")), {stretch.token for stretch in snapshot.history}
                self._base, self._folders = newest, None
                self._files = {p: f for p, f in newest.files.items() if all(part.object in there for part in f.parts)}
                self._unnamed = {name for name in there if name.partition("-")[0] in ours}
        return names

    def _commit(self, manifest: Manifest, names: list[str]) -> None:
        if self._remote.manifest_names() != names:
            raise HpcrunError(f"The mirror {self._remote.url} changed during the upload.")  # the next will say why
        number = max((int(name.partition("-")[0]) for name in names), default=0) + 1
        manifest.name = f"{number:09}-{self._token}"
        self._remote.put("manifests", manifest.name, manifest.encode())
        # The one before stays whole, for a reader that is half way through it.
        before, self._base = self._base, manifest
        self._unnamed |= before.objects()
        self._remote.remove("manifests", [name for name in names if name != before.name])
        unneeded = self._unnamed - manifest.objects() - before.objects()
        self._remote.remove("objects", unneeded)
        self._unnamed -= unneeded

    def _upload_folders(self, snapshot: Snapshot) -> set[str]:
        """Returns the folders that changed while they were copied, and keep their earlier version."""
        up: dict[str, dict[str, File]] = {}
        for path, file in self._files.items():
            if path.startswith("evaluations/"):
                up.setdefault(path.split("/")[1], {})[path] = file
        here = set(os.listdir(self._run.root / "evaluations"))
        # A folder leaves the mirror only when its evaluation has run again without it.
        self._folders = (here if self._folders is None else self._folders & here) | (snapshot.settled & up.keys())
        behind = self._folders & snapshot.busy
        for folder in sorted(self._folders - behind):
            old, before = up.get(folder, {}), _listing(self._run, f"evaluations/{folder}")
            try:
                new = {path: self._upload_changed(path, size, mtime) for path, (size, mtime) in before.items()}
                steady = _listing(self._run, f"evaluations/{folder}") == before
            except (FileNotFoundError, EOFError):
                new, steady = {}, False
            for path in old.keys() | before.keys():
                self._files.pop(path, None)
            self._files |= new if steady else old
            (self._folders.discard if steady else behind.add)(folder)
        return behind

    def _upload_changed(self, path: str, size: int, mtime_ns: int) -> File:
        old = self._files.get(path)
        if old and (old.size, old.mtime_ns) == (size, mtime_ns):
            return old
        return self._describe(path)

    def _upload_whole(self, path: str) -> File:
        file = self._files[path] = self._describe(path)
        return file

    def _describe(self, path: str) -> File:
        local = self._run.root / path
        status = local.lstat()
        link = os.readlink(local) if stat.S_ISLNK(status.st_mode) else None
        parts = list(self._parts(local, 0, status.st_size)) if stat.S_ISREG(status.st_mode) else []
        return File(parts, status.st_size, status.st_mtime_ns, bool(status.st_mode & stat.S_IXUSR), link)

    def _upload_growth(self, path: str, size: int) -> File:
        file = self._files.get(path) or File([], 0)
        if size > file.size:
            parts, start = list(file.parts), file.size
            tail = parts[-_MERGED_PARTS:]
            merge = len(tail) == _MERGED_PARTS and not any(part.object.endswith("m") for part in tail)
            if merge and (again := sum(part.size for part in tail)) < _PART_BYTES:
                parts, start = parts[:-_MERGED_PARTS], start - again
            parts += self._parts(self._run.root / path, start, size, "m" * (start < file.size))
            file = self._files[path] = File(parts, size)
        return file

    def _parts(self, path: Path, start: int, end: int, suffix: str = "") -> Iterator[Part]:
        with path.open("rb") as file:
            file.seek(start)
            while start < end:
                if not (data := file.read(min(_PART_BYTES, end - start))):
                    raise EOFError(f"{path} is shorter than it was")
                self._unnamed.add(name := f"{self._token}-{next(self._numbers)}{suffix}")
                self._remote.put("objects", name, data)
                start += len(data)
                yield Part(name, len(data), sha256(data).hexdigest())


def _listing(run: RunDirectory, folder: str) -> files.Listing:
    found = files.listing(run.root / folder).items()
    return {f"{folder}/{path}": facts for path, facts in found if files.TEMPORARY not in path}
