"""Reading and writing a mirror, through fsspec.

Nothing there is ever overwritten or renamed, and all of it is checksummed. So no back end need
offer atomic writes, conditional writes or a cheap move, and a file left half written is simply
ignored.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, TimeoutError
from functools import cached_property
from typing import Any, TypeVar

from hpcrun.mirror.folder_filesystem import FolderFileSystem
from hpcrun.mirror.manifest import Manifest, Part, number_in
from hpcrun.model.errors import HpcrunError
from hpcrun.model.secrets import scrub
from hpcrun.model.text import error_text
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import is_url, normalise

T = TypeVar("T")

ANSWER_S = 20.0  # how long `promptly` waits for the mirror by default
_MANIFEST = re.compile(r"\d+-[0-9a-f]+")


class Unreachable(HpcrunError):
    """The mirror did not answer, or refused. It says nothing about what the mirror holds."""


def promptly(call: Callable[[], T], url: str, patience_s: float = ANSWER_S) -> T:
    """Call on another thread, with a time limit: drivers retry a dead server for minutes."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return answer.result(patience_s)
    except TimeoutError:
        raise Unreachable(f"The mirror {url} gave no answer in {patience_s:.0f}s.") from None


class Remote:
    """A mirror's objects and manifests, on any file system that fsspec reaches."""

    def __init__(self, location: str) -> None:
        self.url = normalise(location)
        self.answered_at = time.monotonic()

    def refuse_if_in_a_run(self, run: RunDirectory) -> None:
        with self._reaching():
            if not is_url(self.url) and self._fs.is_in_a_run(self.url, run):
                raise HpcrunError(
                    f"{self.url} is a run directory, or lies in this one. Give --remote a place of "
                    "its own."
                )

    def manifest_names(self) -> list[str]:
        """Newest first."""
        return sorted(filter(_MANIFEST.fullmatch, self.names("manifests")), reverse=True)

    def newest(self, names: Iterable[str] | None = None) -> Manifest | None:
        """The newest intact manifest, among `names` if given. None if the mirror holds no run."""
        names = list(self.manifest_names() if names is None else names)
        for name in names:
            if manifest := Manifest.decode(name, self.get("manifests", name) or b""):
                return manifest
        # A mirror whose very first manifest is torn has never held a run.
        if len(names) > 1 or any(number_in(name) > 1 for name in names):
            raise Unreachable(f"The mirror {self.url} has no intact manifest.")
        return None

    def probe(self) -> None:
        """Try a write, since only that shows a missing bucket or missing rights."""
        name = f"probe-{os.urandom(8).hex()}"
        self.put("objects", name, b"")
        self.remove("objects", [name])

    def names(self, folder: str) -> list[str]:
        with self._reaching(), contextlib.suppress(FileNotFoundError):
            self._fs.invalidate_cache()  # listings are otherwise kept for ever
            return [
                path.rpartition("/")[2] for path in self._fs.ls(self._path(folder), detail=False)
            ]
        return []

    def get(self, folder: str, name: str) -> bytes | None:
        with self._reaching(), contextlib.suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self._path(folder, name)))
        return None

    def has_intact(self, part: Part) -> bool:
        return part.matches(self.get("objects", part.object) or b"")

    def put(self, folder: str, name: str, data: bytes) -> None:
        with self._reaching():
            try:
                self._fs.pipe_file(self._path(folder, name), data)
            except FileNotFoundError:  # some file systems need the folder to be made first
                parent, _, _ = self._path().rpartition("/")
                if not self._fs.isdir(parent):  # `makedirs` would make a misspelt bucket
                    raise
                self._fs.makedirs(self._path(folder), exist_ok=True)
                self._fs.pipe_file(self._path(folder, name), data)

    def remove(self, folder: str, names: Iterable[str]) -> None:
        for name in names:
            with self._reaching(), contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(self._path(folder, name))

    @property
    def _fs(self) -> Any:
        return self._opened[0]

    def _path(self, *names: str) -> str:
        return "/".join([self._opened[1], *names])

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        """The file system, and the mirror's root path in it. It connects at the first use."""
        if not is_url(self.url):
            return FolderFileSystem(), self.url
        import fsspec

        try:
            fs, root = fsspec.url_to_fs(self.url, skip_instance_cache=True)
        except (ImportError, ValueError) as error:
            cure = "Check the URL."
            if self.url.startswith("s3"):
                cure = 'Install it with: pip install "hpcrun-checkpoint[s3]"'
            raise HpcrunError(
                f"There is no driver for {self.url}: {str(error).rstrip('.')}. {cure}"
            ) from None
        return fs, root

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """Wrap a use of the mirror: note when it answers, and turn a failure into `Unreachable`."""
        try:
            yield
            self.answered_at = time.monotonic()
        except Exception as error:  # each driver has exceptions of its own
            if type(error) is HpcrunError:
                raise
            # The next call connects anew, which some drivers, such as SFTP's, never do themselves.
            vars(self).pop("_opened", None)
            raise Unreachable(
                f"The mirror {self.url} cannot be reached: {scrub(error_text(error))}."
            ) from None
