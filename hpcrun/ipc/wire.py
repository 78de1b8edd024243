"""What travels on a channel: messages and records, spelled as the journal spells records."""

from typing import Any, get_args

from hpcrun.ipc.messages import Message
from hpcrun.model import codec
from hpcrun.model.records import Record

Item = Record | Message

_KINDS = {kind.__name__: kind for kind in get_args(Item)}


def decode(line: bytes) -> Any:
    return codec.decode(line, _KINDS)


def decode_lines(lines: bytes) -> list[Item]:
    """Much faster than one by one, but only for what this release wrote: it fills in no defaults."""
    rows = codec.from_json("[" + lines.decode().replace("\n", ",") + "]")[0]
    return [tuple.__new__(_KINDS[row.pop(0)], row) for row in rows]
