"""What travels on a channel: messages and records, spelled as the journal spells records.

Both ends of a channel run the same release, so a line holds every field of its class.
"""

from typing import get_args

from hpcrun.ipc.attaching import AttachingMessage
from hpcrun.ipc.joining import JoiningMessage
from hpcrun.ipc.messages import Message
from hpcrun.model import codec
from hpcrun.model.records import Record

Item = Record | Message | AttachingMessage | JoiningMessage

# The function that rebuilds each class from its fields, by the class's name. These are made at
# import, so that forked workers need not make them.
_REBUILDERS = {cls.__name__: codec.tuple_rebuilder(cls) for cls in get_args(Item)}


def decode(line: bytes) -> Item:
    (item,) = decode_lines(line)
    return item


def decode_lines(lines: bytes) -> list[Item]:
    """The item on each line. All are parsed as one JSON array, which is much faster."""
    rows = codec.from_json("[" + lines.decode().replace("\n", ",") + "]")
    return [_REBUILDERS[row.pop(0)](row) for row in rows]
