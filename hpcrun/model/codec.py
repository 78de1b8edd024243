"""Records and messages as one line of JSON each: the class name, then the fields in order."""

import json
from typing import Any, get_args

from hpcrun.model.messages import Message
from hpcrun.model.records import Record

Item = Record | Message

_KINDS = {kind.__name__: kind for kind in get_args(Item)}
# What `json.dumps` builds anew at every call, which costs more than encoding a record does.
_to_json = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)
_from_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def encode(item: Item) -> bytes:
    return "".join(_to_json((type(item).__name__, *item), 0)).encode()


def decode(line: bytes) -> Any:
    name, *fields = _from_json(line.decode(), 0)[0]
    return _KINDS[name](*fields)


def decode_lines(lines: bytes) -> list[Item]:
    """Much faster than one by one, but only for what this release wrote: it fills in no defaults."""
    rows = _from_json("[" + lines.decode().replace("\n", ",") + "]", 0)[0]
    return [tuple.__new__(_KINDS[row.pop(0)], row) for row in rows]
