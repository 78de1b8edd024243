"""The one home of durable writes, and of telling whether a file has been written.

Assumed of the file system: `rename` and `link` are atomic, and data that `fsync` accepted survives
a crash. Locks are not assumed: `flock` can succeed on NFS, Lustre and GPFS and exclude nobody.
"""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from hpcrun.model.errors import HpcrunError, StorageError
from hpcrun.system import IS_WINDOWS
from hpcrun.system.process_state import process_state

T = TypeVar("T")

TEMPORARY = ".hpcrun-tmp-"
# Never writable by all, whatever the umask, since whoever can write a pickle can run code.
FILE_MODE = 0o664
FOLDER_MODE = 0o775
_READ_PAUSES_S = (0.05, 0.2, 0.8, 3.0)
_WRITE_BYTES = os.O_WRONLY | getattr(os, "O_BINARY", 0)  # or Windows would change line ends
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class Stamp(NamedTuple):
    """A file's size and time. A file whose stamp is unchanged counts as not having been written."""

    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns)

    @classmethod
    def at(cls, path: Path) -> "Stamp | None":
        """The stamp of the file at `path`, or None if it is gone."""
        with contextlib.suppress(FileNotFoundError):
            return cls.of(path.stat())
        return None

    @property
    def modified(self) -> float:
        """When it was written, in seconds since 1970."""
        return self.modified_ns / 1e9


Write = Callable[[bytes | memoryview], None]
Listing = dict[str, Stamp]  # by relative path


class NoHardLinks(HpcrunError):
    pass


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an operating system error into one that tells the user what to do."""
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def reading(path: Path, read: Callable[[], T]) -> T:
    """Call `read`, and again if it fails: a network file system gives ESTALE or EIO in passing."""
    pauses_s = list(_READ_PAUSES_S)
    while True:
        try:
            return read()
        # Trying again would not cure these.
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            raise
        except OSError as error:
            if not pauses_s:
                raise cannot_read(path, error) from error
            time.sleep(pauses_s.pop(0))


def read(path: Path) -> bytes:
    return reading(path, path.read_bytes)


def exists(path: Path) -> bool:
    try:
        return bool(reading(path, path.stat))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def cannot_read(path: Path, error: OSError) -> StorageError:
    return _failure(f"Cannot read {path}: {error.strerror}. Fix that, then try again.")


def cannot_write(path: Path, error: OSError) -> StorageError:
    cure = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
    return _failure(f"Cannot write {path}: {error.strerror}. {cure}, then try again.")


def _failure(text: str) -> StorageError:
    """Make the error, and first show it to this process's hook, which may raise another."""
    error = StorageError(text)
    process_state.on_storage_failure(error)
    return error


def replace(path: Path, data: bytes | memoryview, mode: int = FILE_MODE) -> None:
    """Give `path` these contents. A crash leaves the old ones or the new."""
    with replacing(path, mode) as write:
        write(data)


@contextlib.contextmanager
def replacing(path: Path, mode: int = FILE_MODE) -> Iterator[Write]:
    """Like `replace`, for contents that come in parts. An exception leaves the old ones."""
    with _Staged(path, mode) as staged:
        yield staged.write
        staged.finish()
        with writing(path):
            os.rename(staged.path, path)
            sync(path.parent)


def create_once(path: Path, data: bytes) -> bool:
    """Create `path` unless it exists. Of all who race with different `data`, one gets True."""
    with writing(path), _Staged(path, FILE_MODE) as staged:
        staged.write(data)
        staged.finish()
        # NFS can report a link as failed after making it, so the contents decide.
        try:
            os.link(staged.path, path)
        except OSError as error:
            if error.errno in _NO_LINKS:
                raise NoHardLinks(
                    f"The file system of {path.parent} has no hard links, which keep two attempts "
                    "from writing one run. Put --dir on another, and use this one for --remote."
                ) from None
            if error.errno != errno.EEXIST:
                raise
            if read(path) != data:
                return False
        sync(path.parent)
        return True


def check_room(folder: Path) -> None:
    """Raise if a small file cannot be written there."""
    probe = folder / (TEMPORARY + os.urandom(8).hex())
    with writing(folder):
        try:
            probe.write_bytes(bytes(4096))
        finally:
            discard(probe)


def discard(path: Path) -> None:
    """Delete a file that nothing needs. A failure costs only space, and must not end the run."""
    with contextlib.suppress(OSError):
        path.unlink()


def make_folder(path: Path) -> None:
    """Make a folder, but not its parents: a run that was moved away must not grow back."""
    if not path.is_dir():
        with writing(path):
            path.mkdir(FOLDER_MODE, exist_ok=True)
            sync(path.parent)


def make_folders(path: Path) -> None:
    """Make the missing parents too, which `mkdir(parents=True)` would give the umask's mode."""
    for folder in [*reversed(path.parents), path]:
        if not folder.is_dir():
            folder.mkdir(FOLDER_MODE, exist_ok=True)


def opener(path: str, flags: int) -> int:
    """An opener for `open`, which gives a new file `FILE_MODE`."""
    return os.open(path, flags, FILE_MODE)


def listing(folder: Path, with_links_to_folders: bool = False) -> Listing:
    """The files below `folder`, without following links."""
    found = {}
    for parent, below, names in os.walk(folder):
        if with_links_to_folders:
            names += [name for name in below if os.path.islink(Path(parent, name))]
        for name in names:
            path = Path(parent, name)
            with contextlib.suppress(FileNotFoundError):
                found[str(path.relative_to(folder))] = Stamp.of(path.lstat())
    return found


def size_of(folder: Path, most_files: int) -> int | None:
    """The bytes in all files below `folder`, or None if there are more files than that."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    size = 0
    for count, path in enumerate(paths):
        if count == most_files:
            return None
        with contextlib.suppress(OSError):
            size += path.lstat().st_size
    return size


def holds_a_file(folder: Path) -> bool:
    """Whether a file lies in the folder, at any depth.

    Links do not count, since a mirror does not restore all of them.
    """
    return any(
        not os.path.islink(Path(parent, name))
        for parent, _, names in os.walk(folder)
        for name in names
    )


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, survive a crash."""
    if IS_WINDOWS:
        # Windows cannot open a folder, and there we write only temporary copies of mirrors.
        return
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        # Some file systems cannot sync a directory at all.
        if error.errno != errno.EINVAL or not path.is_dir():
            raise
    finally:
        os.close(fd)


class AppendOnly:
    """A file that only grows.

    Nothing is appended after a failure, which may have left half a write. A failed fsync is never
    retried, since that can report success for data which the kernel has dropped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._failure: StorageError | None = None
        self._sync_failure: StorageError | None = None
        with writing(path):
            self._fd = os.open(path, _WRITE_BYTES | os.O_CREAT | os.O_APPEND, FILE_MODE)
            self.size = os.fstat(self._fd).st_size
            sync(path.parent)

    def write(self, data: bytes | memoryview) -> None:
        if self._failure:
            raise self._failure
        try:
            _write_all(self._fd, data)
        except OSError as error:
            self._failure = cannot_write(self.path, error)
            raise self._failure from error
        self.size += len(data)

    def sync(self) -> None:
        if self._sync_failure:
            raise self._sync_failure
        try:
            os.fsync(self._fd)
        except OSError as error:
            self._failure = self._sync_failure = cannot_write(self.path, error)
            raise self._failure from error

    def size_on_disk(self) -> int:
        """The file's size, with whatever part of a failed write went through."""
        return os.fstat(self._fd).st_size

    def close(self) -> None:
        with contextlib.suppress(OSError):  # whatever mattered was synced, or reported
            os.close(self._fd)


class _Staged:
    """A temporary file beside `target`, which is gone after the `with` block."""

    def __init__(self, target: Path, mode: int) -> None:
        self.path = target.with_name(TEMPORARY + os.urandom(8).hex())
        self._target = target
        with writing(target):
            self._fd = os.open(self.path, _WRITE_BYTES | os.O_CREAT | os.O_EXCL, mode)
        self._is_open = True

    def __enter__(self) -> "_Staged":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_open:
            with contextlib.suppress(OSError):  # another error is on its way
                os.close(self._fd)
        discard(self.path)

    def write(self, data: bytes | memoryview) -> None:
        with writing(self._target):
            _write_all(self._fd, data)

    def finish(self) -> None:
        with writing(self._target):
            os.fsync(self._fd)
            self._is_open = False
            os.close(self._fd)


def _write_all(fd: int, data: bytes | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])
