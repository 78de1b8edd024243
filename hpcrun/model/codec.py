"""Records, and other named tuples, as one line of JSON each: the class name, then the fields in order."""

import json
from typing import Any, get_args

from hpcrun.model.records import Record

_RECORDS = {kind.__name__: kind for kind in get_args(Record)}
# msgspec is faster, but it writes NaN as null, and refuses the surrogates of a file name that is not UTF-8.
_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
from_json = json.JSONDecoder().raw_decode


def encode(item: tuple[Any, ...]) -> bytes:
    return _to_json((type(item).__name__, *item)).encode()


def decode(line: bytes, kinds: dict[str, Any] = _RECORDS) -> Any:
    name, *fields = from_json(line.decode())[0]
    return kinds[name](*fields)
