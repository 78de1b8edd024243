"""A rank's part of a checkpoint: its pickle, less the blocks that another rank has written.

The file holds the rank's own blocks, then an index in JSON, then that index's length in 8 bytes.
"""

import hashlib
import itertools
import json
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from hpcrun.model.records import Stored
from hpcrun.store import files, streams, values
from hpcrun.store.layout import RunDirectory

_SUFFIX = ".part"
_LENGTH_BYTES = 8
_LEAST_SHARED_BYTES = 1 << 16  # a pickler writes an array of this size by itself
_BLOCK_BYTES = 4 << 20

# Gets a block's digest and where this rank would write it. Returns where the first block with that
# digest is, and the rank writes its own only if that is the first.
ShareBlock = Callable[[str, Stored], Stored]


class Index(NamedTuple):
    python: str  # the version that made the pickle, which need not be hpcrun's own
    blocks: list[Stored]  # the pickle is these in a row


def write(
    run: RunDirectory, path: str, dump: values.Dump, python: str, share_block: ShareBlock | None
) -> Stored:
    """Write the pickle that `dump` makes as this rank's part, and return where the part is.

    `path` is relative to the run, and has no suffix. With no `share_block`, nothing is shared.
    """
    path += _SUFFIX
    with files.replacing(run.root / path) as write_to_file:
        file = streams.ChecksummedWriter(write_to_file)
        if share_block:
            sharing = _SharingWriter(file, path, share_block)
            dump(sharing)
            blocks = sharing.blocks
        else:
            dump(file)
            blocks = [values.reference(path, 0, file.size, file.crc)]
        index = json.dumps(Index(python, blocks)).encode()
        file.write(index + len(index).to_bytes(_LENGTH_BYTES, "big"))
    return values.reference(path, 0, file.size, file.crc)


class _SharingWriter:
    """A file for a pickler, which leaves out each large block that is stored already."""

    def __init__(self, file: streams.ChecksummedWriter, path: str, share_block: ShareBlock) -> None:
        self.blocks: list[Stored] = []
        self._file = file
        self._path = path
        self._share_block = share_block

    def write(self, data: Any) -> None:
        for block in streams.blocks_of(data, _BLOCK_BYTES):
            own = values.reference(self._path, self._file.size, len(block), zlib.crc32(block))
            first = own
            if len(block) >= _LEAST_SHARED_BYTES:
                first = self._share_block(hashlib.sha256(block).hexdigest(), own)
            if first == own:
                self._file.write(block)
            self.blocks.append(first)


def parts_of(checkpoint: Stored) -> list[Stored]:
    """A checkpoint's parts in the order of their ranks. Empty unless attached processes made it."""
    pieces = values.pieces(checkpoint)
    return [piece for piece in pieces if values.relative_path(piece).endswith(_SUFFIX)]


def checked_index(run: RunDirectory, part: Stored) -> Index:
    """Read a part's index.

    Raises `Damaged` unless the part is whole, and so is each block that it takes from others.
    """
    values.check(run, part)
    path = values.path_of(run, part)

    def read() -> Index:
        with path.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES, 2)
            length = int.from_bytes(file.read(), "big")
            file.seek(end - length)
            return Index(*json.loads(file.read(length)))

    index = files.reading(path, read)
    for block in index.blocks:
        if values.path_of(run, block) != path:
            values.check(run, block)
    return index


def open_pickle(run: RunDirectory, index: Index) -> BinaryIO:
    each = (values.blocks(run, block) for block in index.blocks)
    return streams.file_of(itertools.chain.from_iterable(each))
