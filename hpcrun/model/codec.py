"""Records, and other named tuples, as one line of JSON each: the class name, then the fields in order."""

import json
from typing import Any, get_args

from hpcrun.model.records import Record

_RECORDS = {kind.__name__: kind for kind in get_args(Record)}
# What `json.dumps` builds anew at every call, which costs more than encoding a record does.
_to_json = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)
from_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def encode(item: tuple[Any, ...]) -> bytes:
    return "".join(_to_json((type(item).__name__, *item), 0)).encode()


def decode(line: bytes, kinds: dict[str, Any] = _RECORDS) -> Any:
    name, *fields = from_json(line.decode(), 0)[0]
    return kinds[name](*fields)
