"""Pickles in pieces, so that a large value which many candidates hold is seen to be the same."""

import contextlib
import itertools
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from hashlib import sha256
from pickle import PickleBuffer
from typing import Any, Generic, NamedTuple, TypeVar

from hpcrun.system.process_state import process_state

K = TypeVar("K")
V = TypeVar("V")

LARGE_BYTES = 1 << 16
# pickle writes small objects in frames of under this size, and each large one by itself.
_FRAME_BYTES = 1 << 17
_TRUSTED_BYTES = 1 << 22  # from this size on, an array is only sampled within `unchanged`
# About how many bytes of an array are sampled, at even steps. A step may be a multiple of the
# element's size, and then the samples all fall on the same byte of their elements.
_SAMPLED_BYTES = 4099


class Pieces(NamedTuple):
    stream: list[memoryview]  # joined, these are the pickle
    buffers: list[memoryview]  # the memory of the large arrays to which the pickle refers


def as_pieces(pickled: bytes | Pieces) -> Pieces:
    return Pieces([memoryview(pickled)], []) if isinstance(pickled, bytes) else pickled


class Collector:
    """Gathers a pickle in pieces. It serves as a pickler's file and as its `buffer_callback`."""

    def __init__(self) -> None:
        self._written: list[Any] = []
        self._buffers: list[memoryview] = []
        self.write = self._written.append

    def keeps_in_stream(self, buffer: PickleBuffer) -> bool:
        """The `buffer_callback`: True for a small buffer, while a large one is kept apart."""
        if buffer.raw().nbytes <= LARGE_BYTES:
            return True
        self._buffers.append(buffer.raw())
        return False

    def collected(self) -> bytes | Pieces:
        """The pickle: as bytes if it came in one write with no large buffer, else in pieces."""
        if len(self._written) == 1 and not self._buffers:
            return bytes(self._written[0])
        stream: list[Any] = []
        views = (PickleBuffer(chunk).raw() for chunk in self._written)
        for are_frames, group in itertools.groupby(views, lambda view: view.nbytes < _FRAME_BYTES):
            chunks = list(group)
            if are_frames and len(chunks) > 2:
                # Candidates that share a long list differ only before it or after it. So the frames
                # in the middle become one piece, which is the same for all of them.
                first, *middle, last = chunks
                stream += [first, b"".join(middle), last]
            else:
                stream += chunks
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
    # A weak reference to the array. Once that is dead, the address may be another array's.
    owner: Callable[[], Any]
    span: object | None  # stands for the `unchanged` block in which it was looked at


_seen: RecentlyUsed[tuple[int, int], _Seen] = RecentlyUsed()


@contextlib.contextmanager
def unchanged() -> Iterator[None]:
    """Assume within this block that a large array is unchanged if a sample of its bytes is.

    The block is for pickling the candidates of one call, such as a `map`. Each array is still read
    in full the first time that the block meets it.
    """
    outer = process_state.unchanged_span
    process_state.unchanged_span = outer or object()
    try:
        yield
    finally:
        process_state.unchanged_span = outer


def digest(piece: memoryview) -> str:
    """The SHA-256 of a piece.

    An array is hashed once. After that a CRC-32, which is several times faster, shows whether it
    has changed.
    """
    array = piece.obj
    interface = getattr(array, "__array_interface__", None)
    if not interface:
        return sha256(piece).hexdigest()
    address, _ = interface["data"]
    place = address, piece.nbytes
    sample = piece[:: piece.nbytes // _SAMPLED_BYTES + 1].tobytes()
    seen = _seen.get(place)
    if seen and seen.sample != sample:
        seen = None
    if seen and piece.nbytes >= _TRUSTED_BYTES and _is_trusted(seen):
        return seen.digest
    crc = zlib.crc32(piece)
    found = seen.digest if seen and seen.crc == crc else sha256(piece).hexdigest()
    base = getattr(array, "base", None)  # a view may be made anew for each pickle
    owner = weakref.ref(base if hasattr(base, "__array_interface__") else array)
    _seen.put(place, _Seen(crc, found, sample, owner, process_state.unchanged_span))
    return found


def _is_trusted(seen: _Seen) -> bool:
    """Whether the array was read in full in the present `unchanged` block, and still exists."""
    return (
        process_state.unchanged_span is not None
        and seen.span is process_state.unchanged_span
        and seen.owner() is not None
    )
