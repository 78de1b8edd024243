"""The files that a trainer has written, as further pieces of one of our checkpoints.

So they are checksummed, mirrored and deleted with it, and count only once it does.
"""

import os
from pathlib import Path

from hpcrun.model.records import Stored
from hpcrun.store import files, streams, values
from hpcrun.store.layout import RunDirectory

_MARK = ".file-"  # after it comes the file's own path, in hex


def added_to(checkpoint: Stored, run: RunDirectory, folder: Path) -> Stored:
    """Move the folder's files beside a checkpoint that has just been written.

    Returns the checkpoint with those files as further pieces.
    """
    prefix = values.relative_path(checkpoint)
    pieces = [checkpoint]
    for name, stamp in sorted(files.listing(folder).items()):
        path = f"{prefix}{_MARK}{os.fsencode(name).hex()}"
        counter = streams.ChecksummedWriter(lambda block: None)
        with files.writing(run.root / path), (folder / name).open("rb") as file:
            for block in streams.read_blocks(file, stamp.size):
                counter.write(block)
            files.sync(folder / name)
            os.rename(folder / name, run.root / path)
        pieces.append(values.reference(path, 0, counter.size, counter.crc))
    with files.writing(folder):
        files.sync(run.root / "checkpoints")
    return " ".join(pieces)


def of(checkpoint: Stored) -> dict[str, Stored]:
    """Each piece that is such a file, by the name that the trainer gave it."""
    found = {}
    for piece in values.pieces(checkpoint):
        _, is_file, name = values.relative_path(piece).rpartition(_MARK)
        if is_file:
            found[os.fsdecode(bytes.fromhex(name))] = piece
    return found


def link_into(folder: Path, run: RunDirectory, checkpoint: Stored) -> None:
    """Give the files their own names again, for the trainer to read."""
    for name, piece in of(checkpoint).items():
        with files.writing(folder / name):
            files.make_folders((folder / name).parent)
            os.link(values.path_of(run, piece), folder / name)
