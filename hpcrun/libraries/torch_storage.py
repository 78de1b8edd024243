"""Pickling a tensor's memory a piece at a time.

PyTorch's own pickle makes a copy of each tensor, and the pickler keeps them all until it ends.

Stored pickles call `empty`, `fill`, `filled` and `typed`, so their paths and signatures are part of
the disk format.
"""

import pickle
import threading
from typing import Any

import torch

_PIECE_BYTES = 4 << 20
_of_thread = threading.local()  # `buffer` carries each piece, which is written before the next


def reduced(value: Any) -> tuple[Any, ...] | None:
    """How to pickle a storage. None for any other value, and for a storage that holds no data."""
    if type(value) is torch.TypedStorage and value._untyped_storage.device.type != "meta":
        return typed, (value._untyped_storage, value.dtype)
    if type(value) is not torch.UntypedStorage or value.device.type == "meta":
        return None
    target = _Empty(value)
    starts = range(0, value.nbytes(), _PIECE_BYTES)
    return filled, (target, [_Piece(target, start) for start in starts])


class _Empty:
    """Loads as a new storage like this one, which the pieces then fill."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return empty, (self.storage.nbytes(), str(self.storage.device))


class _Piece:
    """Loads as a call of `fill`, which copies one piece of the storage into the new one."""

    def __init__(self, target: _Empty, start: int) -> None:
        self._target = target
        self._start = start

    def __reduce__(self) -> tuple[Any, ...]:
        source = _as_bytes(self._target.storage)[self._start : self._start + _PIECE_BYTES]
        if not hasattr(_of_thread, "buffer"):
            _of_thread.buffer = bytearray(_PIECE_BYTES)
        piece = memoryview(_of_thread.buffer)[: len(source)]
        torch.frombuffer(piece, dtype=torch.uint8).copy_(source)
        return fill, (self._target, self._start, pickle.PickleBuffer(piece))


def empty(size: int, device: str) -> Any:
    """A new storage of `size` bytes on `device`.

    With no GPU it is made on the CPU, so that a trained model opens on a login node.
    """
    if device.startswith("cuda") and not torch.cuda.is_available():
        device = "cpu"
    return torch.UntypedStorage(size, device=device)


def fill(storage: Any, start: int, piece: bytearray) -> None:
    source = torch.frombuffer(memoryview(piece), dtype=torch.uint8)
    _as_bytes(storage)[start : start + len(piece)].copy_(source)
    del source
    piece.clear()  # the unpickler keeps every object that it has made until it ends


def filled(storage: Any, pieces: list[None]) -> Any:
    """The storage, once its pieces are in it, as a typed storage of bytes.

    `pieces` is passed only so that the unpickler runs each `fill` first. From PyTorch's own pickle
    too, an untyped storage comes back as a typed one of bytes.
    """
    return torch.TypedStorage(wrap_storage=storage, dtype=torch.uint8, _internal=True)


def typed(of_bytes: Any, dtype: Any) -> Any:
    return torch.TypedStorage(wrap_storage=of_bytes._untyped_storage, dtype=dtype, _internal=True)


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
