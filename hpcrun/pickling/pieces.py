"""Pickles in pieces, so that a large value which many candidates hold can be recognised without being copied."""

import contextlib
import itertools
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from hashlib import sha256
from pickle import PickleBuffer
from typing import Any, Generic, NamedTuple, TypeVar

K = TypeVar("K")
V = TypeVar("V")

LARGE_BYTES = 1 << 16
_FRAME_BYTES = 1 << 17  # pickle writes small objects in frames of under this size, and each large one by itself
_TRUSTED_BYTES = 1 << 22
_SAMPLED_BYTES = 4099  # a prime, so that the samples fall on every part of an element


class Pieces(NamedTuple):
    stream: list[memoryview]  # joined, these are the pickle
    buffers: list[memoryview]  # which it refers to: the memory of its large arrays


class Collector:
    """The file, and the `buffer_callback`, of a pickler."""

    def __init__(self) -> None:
        self._written: list[Any] = []
        self._buffers: list[memoryview] = []
        self.write = self._written.append

    def keeps_in_stream(self, buffer: PickleBuffer) -> bool:
        if buffer.raw().nbytes <= LARGE_BYTES:
            return True
        self._buffers.append(buffer.raw())
        return False

    def collected(self) -> bytes | Pieces:
        if len(self._written) == 1 and not self._buffers:
            return bytes(self._written[0])
        stream: list[Any] = []
        views = (PickleBuffer(chunk).raw() for chunk in self._written)
        for are_frames, group in itertools.groupby(views, lambda view: view.nbytes < _FRAME_BYTES):
            # Candidates that share a long list differ before it or after it.
            run = list(group)
            stream += [run[0], b"".join(run[1:-1]), run[-1]] if are_frames and len(run) > 2 else run
        return Pieces([memoryview(piece) for piece in stream], self._buffers)


class RecentlyUsed(Generic[K, V]):
    """Keeps the entries that were used last."""

    def __init__(self, most: int = 256) -> None:
        self._most = most
        self._entries: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: K, value: V) -> V:
        self._entries[key] = value
        if len(self._entries) > self._most:
            self._entries.popitem(last=False)
        return value


class _Seen(NamedTuple):
    """What lay at some address when it was last looked at."""

    crc: int
    digest: str
    sample: bytes
    owner: Callable[[], Any]  # a weak reference; once that is dead, the address may be another array's
    span: object | None  # the `unchanged` block in which that was


_seen: RecentlyUsed[tuple[int, int], _Seen] = RecentlyUsed()
_span: object | None = None


@contextlib.contextmanager
def unchanged() -> Iterator[None]:
    """Within this block, a large array that has been looked at is only sampled. It is for one call's candidates."""
    global _span
    outer, _span = _span, _span or object()
    try:
        yield
    finally:
        _span = outer


def digest(piece: memoryview) -> str:
    """An array is hashed once. After that a CRC-32, which is several times faster, shows whether it has changed."""
    holder = piece.obj
    if not (interface := getattr(holder, "__array_interface__", None)):
        return sha256(piece).hexdigest()
    place = interface["data"][0], piece.nbytes
    seen, sample = _seen.get(place), piece[:: piece.nbytes // _SAMPLED_BYTES + 1].tobytes()
    if seen and seen.sample != sample:
        seen = None
    if seen and _span and seen.span is _span and piece.nbytes >= _TRUSTED_BYTES and seen.owner() is not None:
        return seen.digest
    crc, base = zlib.crc32(piece), getattr(holder, "base", None)
    found = seen.digest if seen and seen.crc == crc else sha256(piece).hexdigest()
    owner = weakref.ref(base if hasattr(base, "__array_interface__") else holder)
    return _seen.put(place, _Seen(crc, found, sample, owner, _span)).digest
