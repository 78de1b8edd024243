"""Where things lie in a run directory, and whether a directory is one."""

import contextlib
import json
import os
import shlex
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from hpcrun import debug
from hpcrun.model.errors import Damaged, HpcrunError, StorageError
from hpcrun.store import files

FORMAT = 3
IDENTITY = "run.json"
FOLDERS = ("attempts", "journal", "values", "checkpoints", "evaluations", "logs", "script")
# What may lie in a directory before its run does. Slurm opens the job's log before the job starts.
_HARMLESS = (files.TEMPORARY + "*", "slurm-*.out", "slurm-*.err", "lost+found")
_NUMBER = "[0-9]" * 6
# Files that only an attempt makes, after it has begun its journal.
_WORK = (
    "summary",
    "mirror.json",
    "evaluations/*",
    *(f"{name}/{_NUMBER}-*" for name in ("checkpoints", "values", "logs")),
)
_ONLY_IN_A_RUN = (
    f"journal/{_NUMBER}.log",
    f"attempts/{_NUMBER}*",
    f"checkpoints/{_NUMBER}-*.pkl",
    "mirror.json",
)


@dataclass(frozen=True)
class RunDirectory:
    """A run's paths. `shown_as` replaces `root` in messages, for the scratch copy of a mirror."""

    root: Path
    shown_as: str | None = None

    def __str__(self) -> str:
        """The path as a user would type it here."""
        if self.shown_as:
            return shlex.quote(self.shown_as)
        try:
            return shlex.quote(str(self.root.relative_to(Path.cwd())))
        except (ValueError, FileNotFoundError):
            return shlex.quote(str(self.root))

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "RunDirectory":
        try:
            return cls(Path(path).expanduser().resolve())
        except RuntimeError as error:  # no such user, or a loop of links
            raise HpcrunError(
                f"{path} leads nowhere ({str(error).rstrip('.')}). Check the path."
            ) from None

    def exists(self) -> bool:
        return files.exists(self.root / IDENTITY)

    def lost_part(self) -> str | None:
        """The name of a part that the run has lost and cannot be opened without.

        None if it has lost no such part, or if there is no run.
        """

        def has(*patterns: str) -> bool:
            return any(any(self.root.glob(pattern)) for pattern in patterns)

        # What is made later is looked for first, since another process may be making this run.
        with contextlib.suppress(OSError):
            has_folders = all((self.root / name).is_dir() for name in FOLDERS)
            if (has_folders or has(*_ONLY_IN_A_RUN)) and not self.exists():
                return IDENTITY
            if self.exists() and has(*_WORK) and not self.numbers("journal", ".log"):
                return "the journal"
        return None

    def check_not_thinned(self) -> None:
        """Raise if a purge of old files has taken what the run cannot do without."""
        part = self.lost_part()
        if not part:
            return
        if self.numbers("journal", ".log"):
            otherwise = f"Else go on with what is left, after: hpcrun verify {self} --repair"
        else:
            otherwise = "Else it cannot go on, since no journal is left. Choose another --dir."
        raise Damaged(
            f"Files are missing from the run in {self} ({part}), as after a purge of scratch "
            f"space. If it has a mirror: hpcrun resume {self} --remote URL\n{otherwise}"
        )

    def is_ours(self) -> bool:
        """Whether only this user, or a group of theirs, can have written it."""
        for name in ("", IDENTITY, *FOLDERS):
            path = self.root / name
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                status = files.reading(path, path.stat)
                if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
                    return False
        return True

    def identity(self) -> str:
        """The run's random id. Refuses a directory with no run that this release can read."""
        path = self.root / IDENTITY
        try:
            identity = json.loads(files.read(path))
            version = int(identity["hpcrun_format"])
            id = str(identity["id"])
        except (FileNotFoundError, NotADirectoryError):
            self.check_not_thinned()
            what = "holds no run" if os.path.exists(self.root) else "does not exist"
            raise HpcrunError(
                f"{self} {what}. Check the path, or begin a run: hpcrun start SCRIPT --dir {self}"
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise HpcrunError(
                f"{path} is not a readable hpcrun file ({error}). Check the path."
            ) from None
        if version > FORMAT:
            raise HpcrunError(
                f"{self} has format {version}, and this hpcrun reads up to format {FORMAT}. "
                "Upgrade hpcrun."
            )
        return id

    def check_is(self, id: str) -> None:
        """Raise unless the run with this id is still at this path."""
        if not self.exists() or self.identity() != id:
            raise self.gone()

    def gone(self) -> StorageError:
        return StorageError(
            f"{self} has been deleted, moved or replaced while running. If it was moved, resume it "
            "there."
        )

    def check_unused(self) -> None:
        """Refuse to put a new run among someone's other files."""
        try:
            names = sorted(os.listdir(self.root))
        except FileNotFoundError:
            return
        except OSError as error:
            raise HpcrunError(
                f"Cannot use {self} for a run: {error.strerror}. Choose another --dir."
            ) from None
        others = [
            name for name in names if not any(fnmatch(name, pattern) for pattern in _HARMLESS)
        ]
        if others and not self.exists() and not self.lost_part():
            raise HpcrunError(
                f"{self} holds other files ({', '.join(others[:3])}) and no run. "
                f"Choose a new or empty directory, such as --dir {RunDirectory(self.root / 'run')}"
            )

    def create(self, id: str | None = None) -> None:
        """Make whatever is missing. Any number of processes may do so at once.

        For a run that has lost its identity file, as in a purge of old files, `id` must be given.
        """
        if not self.exists():
            if id is None:
                self.check_not_thinned()
            self.check_unused()
            is_new = not self.root.exists()
            try:
                files.make_folders(self.root)
            except OSError as error:
                raise HpcrunError(
                    f"Cannot make {self}: {error.strerror}. Choose another --dir."
                ) from None
            try:
                files.create_once(self.root / IDENTITY, _identity(id or os.urandom(16).hex()))
            except files.NoHardLinks:
                if is_new:
                    with contextlib.suppress(OSError):
                        self.root.rmdir()
                raise
        with files.writing(self.root):
            if missing := set(FOLDERS) - set(os.listdir(self.root)):
                for name in missing:
                    (self.root / name).mkdir(files.FOLDER_MODE, exist_ok=True)
                files.sync(self.root)

    def take_identity(self, id: str) -> None:
        """Give the run this id, in place of the one that it has."""
        if self.identity() != id:
            files.replace(self.root / IDENTITY, _identity(id))

    def upgrade(self, id: str) -> None:
        """Mark the run as having this release's format.

        Call it before writing records, so that an older release refuses what it would misread.
        """
        current = _identity(id)
        if files.read(self.root / IDENTITY) != current:
            files.replace(self.root / IDENTITY, current)

    def segment(self, attempt: int) -> Path:
        return self.root / "journal" / f"{attempt:06}.log"

    def claim(self, attempt: int) -> Path:
        return self.root / "attempts" / f"{attempt:06}"

    def numbers(self, folder: str, suffix: str = "") -> list[int]:
        """The attempts that have a file in `folder`, in order."""
        try:
            names = files.reading(self.root / folder, lambda: os.listdir(self.root / folder))
        except FileNotFoundError:
            return []
        stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def log(self, attempt: int, slot: int | str) -> Path:
        return self.root / "logs" / f"{attempt:06}-{slot}.log"

    def trace(self, attempt: int) -> Path:
        return self.root / "logs" / f"{attempt:06}-trace.pkl"

    def begin_debug_log(self, attempt: int) -> None:
        debug.write_to(self.log(attempt, "debug"), files.opener)

    def evaluation(self, folder: str) -> Path:
        return self.root.joinpath("evaluations", folder)

    def new_place_aside(self) -> Path:
        """A folder, not made yet, for files that must make way and may be the only copy."""
        return self.root / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"

    @property
    def bookkeeping(self) -> tuple[str, ...]:
        """The prefixes of the paths of the files that hpcrun itself keeps open."""
        return tuple(f"{self.root}/{name}/" for name in ("journal", "values", "logs"))

    @property
    def sources(self) -> Path:
        return self.root / "script"

    @property
    def summary(self) -> Path:
        return self.root / "summary"

    @property
    def mirror_note(self) -> Path:
        return self.root / "mirror.json"

    @property
    def unattached_note(self) -> Path:
        """Where a process that cannot reach the supervisor says so."""
        return self.root / "logs" / "unattached"

    @property
    def joining(self) -> Path:
        return self.root / "joining"

    @property
    def stop_marker(self) -> Path:
        return self.root / "stopped"


def _identity(id: str) -> bytes:
    return json.dumps({"hpcrun_format": FORMAT, "id": id}).encode()


def find_runs(paths: Iterable[str]) -> Iterator[RunDirectory]:
    """Each path that is a run, and the runs below each one that is not."""
    seen = set()
    for path in paths:
        top = RunDirectory.at(path)
        if not top.root.is_dir():
            raise HpcrunError(
                f"{top} is not a directory. Give one that hpcrun start has made, or a folder above "
                "it."
            )
        for folder, below, names in os.walk(top.root):
            # Other tools write a run.json too, and a purge may have taken ours.
            run = RunDirectory(Path(folder))
            is_run = "journal" in below and (IDENTITY in names or run.lost_part())
            if not is_run:
                below[:] = sorted(name for name in below if not name.startswith("."))
                continue
            below.clear()
            if folder not in seen:
                seen.add(folder)
                yield RunDirectory.at(folder)
