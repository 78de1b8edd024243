"""Named tuples as JSON. The journal and the channels between processes both use this spelling.

A record or a message is one line: an array of its class's name and then its fields, in order. A
named tuple inside a field is an array of its fields alone, and the field's annotation says which
class to rebuild.
"""

import functools
import json
from collections.abc import Callable
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from hpcrun.model.records import Record

# Takes a value as JSON gives it, and returns it with its named tuples and enums made again.
Rebuilder = Callable[[Any], Any]

_RECORD_CLASSES = {cls.__name__: cls for cls in get_args(Record)}

# The json module's C encoder, which gives a value's JSON as pieces of text. It is made once here.
# `JSONEncoder.encode` makes a new one for each value, which takes longer than the encoding.
#
# msgspec is faster than json, but it writes NaN as null, and refuses the surrogates of a file name
# that is not UTF-8.
_json_pieces = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    markers=None,
    default=json.JSONEncoder().default,
    encoder=json.encoder.encode_basestring_ascii,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=True,
)
_parse_json = json.JSONDecoder().raw_decode


def encode(item: tuple[Any, ...]) -> bytes:
    """The line for a record or a message, without a line end."""
    row = (type(item).__name__, *item)
    return "".join(_json_pieces(row, 0)).encode()


def decode_record(line: bytes) -> Record:
    """A record from any release. Fields that were added after that release get their defaults."""
    name, *fields = from_json(line.decode())
    record: Record = _RECORD_CLASSES[name](*fields)
    return record


def from_json(text: str) -> Any:
    """Parse JSON. This is quicker than `json.loads`, which first looks for white space round it."""
    value, _ = _parse_json(text)
    return value


def as_stored(value: Any) -> Any:
    """A copy of `value` as it comes back from JSON, with a list in place of each tuple."""
    return from_json("".join(_json_pieces(value, 0)))


def rebuild(annotation: Any, stored: Any) -> Any:
    """The inverse of `as_stored`, for a value of the type `annotation`."""
    rebuilder = _rebuilder(annotation)
    return stored if rebuilder is None else rebuilder(stored)


def tuple_rebuilder(cls: Any) -> Rebuilder:
    """A function that makes the named tuple `cls` from a list of all its fields.

    Every message passes through one of these. So the annotations are read here, once, and the
    function skips the class's own `__new__`, which is slow and would only fill in defaults.
    """
    nested_fields = []
    for index, name in enumerate(cls._fields):
        rebuilder = _rebuilder(cls.__annotations__[name])
        if rebuilder is not None:
            nested_fields.append((index, rebuilder))
    if not nested_fields:
        return functools.partial(tuple.__new__, cls)

    def rebuild_tuple(stored: list[Any]) -> Any:
        fields = stored.copy()
        for index, rebuild_field in nested_fields:
            if fields[index]:  # None and an empty container are right as they are
                fields[index] = rebuild_field(fields[index])
        return tuple.__new__(cls, fields)

    return rebuild_tuple


@functools.cache
def _rebuilder(annotation: Any) -> Rebuilder | None:
    """The function that rebuilds values of this type. None if JSON gives them back as they were."""
    origin = get_origin(annotation)
    if origin is not None:
        return _generic_rebuilder(origin, get_args(annotation))
    if hasattr(annotation, "_fields"):
        return tuple_rebuilder(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return annotation
    return None


def _generic_rebuilder(origin: Any, arguments: tuple[Any, ...]) -> Rebuilder | None:
    """The rebuilder for a type such as `list[Node]`, with the origin `list` and one argument."""
    rebuilders = [rebuilder for rebuilder in map(_rebuilder, arguments) if rebuilder is not None]
    if not rebuilders:
        return tuple if origin is tuple else None
    rebuild_part = rebuilders[0]
    if origin is list:
        return lambda items: list(map(rebuild_part, items))
    if origin is dict and arguments[0] is str:
        return lambda entries: {key: rebuild_part(value) for key, value in entries.items()}
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return lambda value: None if value is None else rebuild_part(value)
    raise TypeError(f"JSON does not show how to rebuild {origin} of {arguments}")
