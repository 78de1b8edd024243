"""Bringing a mirror up to date: upload new parts, then a manifest, then delete unneeded parts."""

import functools
import itertools
import json
import os
import socket
import stat
from collections.abc import Collection, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from hpcrun.mirror.folder_use import folder_of, folder_use
from hpcrun.mirror.lineage import Relation, relate
from hpcrun.mirror.manifest import File, Manifest, Part, number_in
from hpcrun.mirror.remote import Remote
from hpcrun.model.errors import HpcrunError
from hpcrun.store import files
from hpcrun.store.journal import Stretch
from hpcrun.store.layout import RunDirectory

_PART_BYTES = 1 << 25
_NEVER_DELETED = ("values/", "journal/", "script/")
# This many small parts of a file are merged into one. A file that grows by a part a minute would
# otherwise swell every manifest.
_MERGED_PARTS = 64
_MERGED = "m"  # ends the name of a part that was made by merging


class Conflict(HpcrunError):
    """The mirror holds a history that is not ours to overwrite."""


class Snapshot(NamedTuple):
    """The run at a synced point of its journal. Its checkpoints stay until the upload has ended."""

    epoch: float
    history: list[Stretch]
    checkpoints: dict[str, str | None]  # each file, with its evaluation's folder if it has one
    # The folders whose evaluation has saved, paused or ended since the last snapshot.
    saved_or_ended: set[str]
    busy: set[str]  # folders of running evaluations that have no checkpoint
    set_aside: Collection[str] = ()  # checkpoints that no longer count
    restarted: Collection[str] = ()  # unfinished evaluations' folders that a restart has emptied


class MirrorNote(NamedTuple):
    """What `status` knows of the mirror."""

    url: str
    epoch: float | None = None
    attempt: int = 0
    size: int = 0
    error: str | None = None

    @classmethod
    def read(cls, run: RunDirectory) -> "MirrorNote | None":
        try:
            return cls(*json.loads(run.mirror_note.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    @classmethod
    def of(cls, run: RunDirectory, url: str) -> "MirrorNote":
        note = cls.read(run)
        return note if note and note.url == url else cls(url)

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
        self._base = Manifest(self._id)  # the newest manifest in the mirror
        self._files: dict[str, File] = {}  # the uploaded files, even if no manifest names them yet
        self._folders: set[str] | None = None  # the folders to look at; None stands for all
        self._unnamed: set[str] = set()  # objects to delete once no kept manifest names them
        self._used: set[str] = set()  # folders whose evaluations have run in this attempt

    def upload(self, snapshot: Snapshot) -> None:
        """Bring the mirror up to `snapshot`. After any failure, another call goes on from there."""
        self._used |= snapshot.saved_or_ended | snapshot.busy
        if self._folders is not None:
            self._folders |= snapshot.saved_or_ended
        names = self._follow_newest_manifest(snapshot)
        behind = self._upload_folders(snapshot)

        wanted = self._files_under("evaluations/") | self._upload_checkpoints(snapshot, behind)
        # These stay in the mirror even if the directory has lost them, as in a purge of scratch
        # space. Such a loss is just what a mirror is for.
        wanted |= self._files_under(_NEVER_DELETED)
        for path, stamp in _listing(self._run, "script").items():
            wanted[path] = self._upload_changed(path, stamp)
        for path, stamp in _listing(self._run, "values").items():
            wanted[path] = self._upload_growth(path, stamp.size)
        for stretch in snapshot.history:
            path = f"journal/{self._run.segment(stretch.attempt).name}"
            wanted[path] = self._upload_growth(path, stretch.size)

        self._files = dict(wanted)
        if wanted != self._base.files:
            host = socket.gethostname()
            self._commit(Manifest(self._id, snapshot.epoch, host, snapshot.history, wanted), names)

    def _files_under(self, prefix: str | tuple[str, ...]) -> dict[str, File]:
        return {path: file for path, file in self._files.items() if path.startswith(prefix)}

    def _upload_checkpoints(self, snapshot: Snapshot, folders_behind: set[str]) -> dict[str, File]:
        """Upload the checkpoints that the mirror lacks, and return all that it should keep."""
        uploaded = {}
        for path, folder in snapshot.checkpoints.items():
            if path in self._files:
                uploaded[path] = self._files[path]
            # A checkpoint may depend on its evaluation's folder, so it is left out while the mirror
            # has an old version of that folder. A resume then goes on from further back.
            elif folder not in folders_behind and (self._run.root / path).exists():
                uploaded[path] = self._upload_whole(path)
        for path in snapshot.set_aside:
            if (self._run.root / path).exists():  # the user is free to delete it
                uploaded[path] = self._files.get(path) or self._upload_whole(path)
        return uploaded

    def _follow_newest_manifest(self, snapshot: Snapshot) -> list[str]:
        """Build on the mirror's newest manifest, and return the names of all its manifests.

        Raises `Conflict` unless that manifest holds this copy's history, or a beginning of it.
        """
        names = self._remote.manifest_names()
        newest_name = names[0] if names else ""
        if newest_name == self._base.name:
            return names
        newest = self._remote.newest(names) or Manifest(self._id)
        if newest.id != self._id:
            raise Conflict(f"{self._remote.url} is the mirror of another run")
        if relate(snapshot.history, newest.history) not in (Relation.SAME, Relation.AHEAD):
            raise Conflict(
                f"{self._remote.url} has been written by another copy of this run, on {newest.host}"
            )
        if newest.name != self._base.name:
            self._build_on(newest, snapshot)
        return names

    def _build_on(self, manifest: Manifest, snapshot: Snapshot) -> None:
        """Take `manifest` as what is uploaded already, less its files that have lost a part."""
        objects = set(self._remote.names("objects"))
        self._base = manifest
        self._folders = None
        self._files = {}
        for path, file in manifest.files.items():
            if all(part.object in objects for part in file.parts):
                self._files[path] = file
        # An object's name begins with its attempt's token. Only those of our own history may be
        # deleted.
        our_tokens = {stretch.token for stretch in snapshot.history}
        self._unnamed = {name for name in objects if name.partition("-")[0] in our_tokens}

    def _commit(self, manifest: Manifest, names: list[str]) -> None:
        """Write `manifest`, and then delete the manifests and objects that are not needed."""
        if self._remote.manifest_names() != names:  # the next upload will find out why
            raise HpcrunError(f"The mirror {self._remote.url} changed during the upload.")
        number = max(map(number_in, names), default=0) + 1
        manifest.name = f"{number:09}-{self._token}"
        self._remote.put("manifests", manifest.name, manifest.encode())
        # The previous manifest stays whole, for a reader that is half way through it.
        before = self._base
        self._base = manifest
        self._unnamed |= before.objects()
        self._remote.remove("manifests", [name for name in names if name != before.name])
        unneeded = self._unnamed - manifest.objects() - before.objects()
        self._remote.remove("objects", unneeded)
        self._unnamed -= unneeded

    def _upload_folders(self, snapshot: Snapshot) -> set[str]:
        """Upload the evaluations' folders that are due, and return those that were left behind.

        A folder keeps its old version in the mirror if it is busy, or changes while it is copied.
        """
        mirrored: dict[str, dict[str, File]] = {}  # by folder
        for path, file in self._files_under("evaluations/").items():
            mirrored.setdefault(folder_of(path), {})[path] = file
        here = set(os.listdir(self._run.root / "evaluations"))
        use = functools.cache(lambda: folder_use(self._run, since=self._base.end))

        def has_run_again(folder: str) -> bool:
            return folder in self._used or folder in use().written or folder in use().emptied

        if self._folders is None:
            # An emptied folder may stay missing or busy for long. If the mirror kept its old files
            # meanwhile, a resume from there would hand them to the restarted evaluation.
            for folder in mirrored.keys() & snapshot.restarted:
                if folder in use().emptied:
                    for path in mirrored.pop(folder):
                        del self._files[path]

        due = here if self._folders is None else self._folders & here
        self._folders = due | (snapshot.saved_or_ended & mirrored.keys())
        behind = self._folders & snapshot.busy
        for folder in sorted(self._folders - behind):
            old = mirrored.get(folder, {})
            new = self._upload_folder(folder)
            if new is None:
                behind.add(folder)
                continue
            # A file leaves the mirror only when its evaluation has run again without it.
            missing = old.keys() - new.keys()
            if missing and has_run_again(folder):
                for path in missing:
                    del self._files[path]
            self._files |= new
            self._folders.discard(folder)
        return behind

    def _upload_folder(self, folder: str) -> dict[str, File] | None:
        """Upload a folder's changes, and return all its files. None if it changed meanwhile."""
        before = _listing(self._run, f"evaluations/{folder}")
        try:
            uploaded = {path: self._upload_changed(path, stamp) for path, stamp in before.items()}
        except (FileNotFoundError, EOFError):
            return None
        return uploaded if _listing(self._run, f"evaluations/{folder}") == before else None

    def _upload_changed(self, path: str, stamp: files.Stamp) -> File:
        old = self._files.get(path)
        if old and stamp == files.Stamp(old.size, old.mtime_ns):
            return old
        return self._upload_file(path)

    def _upload_whole(self, path: str) -> File:
        file = self._files[path] = self._upload_file(path)
        return file

    def _upload_file(self, path: str) -> File:
        local = self._run.root / path
        status = local.lstat()
        link = self._link_target(local) if stat.S_ISLNK(status.st_mode) else None
        parts = list(self._parts(local, 0, status.st_size)) if stat.S_ISREG(status.st_mode) else []
        is_executable = bool(status.st_mode & stat.S_IXUSR)
        return File(parts, status.st_size, status.st_mtime_ns, is_executable, link)

    def _link_target(self, link: Path) -> str:
        """Where a link leads. A path into the run is made relative, so that it holds in a copy."""
        target = os.readlink(link)
        if Path(target).is_relative_to(self._run.root):
            return os.path.relpath(target, link.parent)
        return target

    def _upload_growth(self, path: str, size: int) -> File:
        """Upload what is new of a file that is only appended to."""
        file = self._files.get(path) or File([], 0)
        if size <= file.size:
            return file
        parts = list(file.parts)
        start = file.size
        suffix = ""
        tail = parts[-_MERGED_PARTS:]
        unmerged = [part for part in tail if not part.object.endswith(_MERGED)]
        tail_size = sum(part.size for part in tail)
        if len(unmerged) == _MERGED_PARTS and tail_size < _PART_BYTES:
            del parts[-_MERGED_PARTS:]
            start -= tail_size
            suffix = _MERGED
        parts += self._parts(self._run.root / path, start, size, suffix)
        self._files[path] = File(parts, size)
        return self._files[path]

    def _parts(self, path: Path, start: int, end: int, suffix: str = "") -> Iterator[Part]:
        """Upload the file's bytes from `start` to `end`, and yield each part once it is stored."""
        with path.open("rb") as file:
            file.seek(start)
            while start < end:
                data = file.read(min(_PART_BYTES, end - start))
                if not data:
                    raise EOFError(f"{path} is shorter than it was")
                name = f"{self._token}-{next(self._numbers)}{suffix}"
                self._unnamed.add(name)
                self._remote.put("objects", name, data)
                start += len(data)
                yield Part(name, len(data), sha256(data).hexdigest())


def _listing(run: RunDirectory, folder: str) -> files.Listing:
    found = files.listing(run.root / folder, with_links_to_folders=True).items()
    return {f"{folder}/{path}": stamp for path, stamp in found if files.TEMPORARY not in path}
