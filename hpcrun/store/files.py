"""The one home of durable writes.

Assumed of the file system: `rename` and `link` are atomic, and data that `fsync` accepted survives a crash.
Locks are not assumed: `flock` can succeed on NFS, Lustre and GPFS while it excludes nobody.
"""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from hpcrun.model.errors import HpcrunError, StorageError

T = TypeVar("T")

TEMPORARY = ".hpcrun-tmp-"
FILE_MODE, FOLDER_MODE = 0o664, 0o775  # whatever the umask, since whoever can write a pickle can run code
_READ_PAUSES_S = (0.05, 0.2, 0.8, 3.0)
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)

Listing = dict[str, tuple[int, int]]  # size and modification time, by relative path

# Hears of each failed write or read before it is raised, in a process where the user's code could catch it.
on_failure: Callable[[StorageError], None] = lambda error: None  # noqa: E731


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
    """`read`, again if it fails: a network file system gives ESTALE or EIO in passing. Other errors last."""
    pauses_s = iter(_READ_PAUSES_S)
    while True:
        try:
            return read()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            raise
        except OSError as error:
            if (pause_s := next(pauses_s, None)) is None:
                raise _failure(f"Cannot read {path}: {error.strerror}. Fix that, then try again.") from error
            time.sleep(pause_s)


def read(path: Path) -> bytes:
    return reading(path, path.read_bytes)


def exists(path: Path) -> bool:
    try:
        return bool(reading(path, path.stat))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def cannot_write(path: Path, error: OSError) -> StorageError:
    cure = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
    return _failure(f"Cannot write {path}: {error.strerror}. {cure}, then try again.")


def _failure(text: str) -> StorageError:
    on_failure(error := StorageError(text))
    return error


def replace(path: Path, data: bytes | memoryview, mode: int = FILE_MODE) -> None:
    """Give `path` these contents. A crash leaves the old ones or the new."""
    with writing(path), _staged(path, data, mode) as staged:
        os.rename(staged, path)
        sync(path.parent)


def create_once(path: Path, data: bytes) -> bool:
    """Create `path` unless it exists. Of all who race with different `data`, exactly one gets True."""
    with writing(path), _staged(path, data, FILE_MODE) as staged:
        # NFS can report a link as failed after making it, so the contents decide.
        try:
            os.link(staged, path)
        except OSError as error:
            if error.errno in _NO_LINKS:
                raise NoHardLinks(
                    f"The file system of {path.parent} has no hard links, which keep two attempts from writing one "
                    "run. Put --dir on another, and use this one for --remote."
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
            probe.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    """Never makes parents: a run directory that was moved away must not grow back."""
    if not path.is_dir():
        with writing(path):
            path.mkdir(FOLDER_MODE, exist_ok=True)
            sync(path.parent)


def listing(folder: Path) -> Listing:
    """The files below `folder`, without following links."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                status = path.lstat()
                found[str(path.relative_to(folder))] = status.st_size, status.st_mtime_ns
    return found


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL or not path.is_dir():  # some file systems cannot sync a directory at all
            raise
    finally:
        os.close(fd)


class AppendOnly:
    """A file that only grows. Nothing is appended after a failure, which may have left half a write, and
    a failed fsync is never retried: that can report success for data which the kernel has dropped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._failure: StorageError | None = None
        self._sync_failure: StorageError | None = None
        with writing(path):
            self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, FILE_MODE)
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
        """With whatever part of a failed write went through."""
        return os.fstat(self._fd).st_size

    def close(self) -> None:
        with contextlib.suppress(OSError):  # whatever mattered was synced, or reported
            os.close(self._fd)


@contextlib.contextmanager
def _staged(path: Path, data: bytes | memoryview, mode: int) -> Iterator[Path]:
    staged = path.with_name(TEMPORARY + os.urandom(8).hex())
    fd = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        try:
            _write_all(fd, data)
            os.fsync(fd)
        finally:
            os.close(fd)
        yield staged
    finally:
        staged.unlink(missing_ok=True)


def _write_all(fd: int, data: bytes | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])
