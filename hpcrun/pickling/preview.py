"""A JSON view of a value, so that the supervisor and `hpcrun results` never unpickle."""

import dataclasses
import math
import re
import reprlib
from array import array
from collections.abc import Mapping
from typing import Any

from hpcrun.model.metrics import strict

_MOST_PARTS = 1000
_LONGEST_VALUE = 4000  # in a string's characters, or in an integer's bits
_LONGEST_REPR = 200
_PLAINLY_SMALL = 1e300  # a number under this is JSON as it is

_repr = reprlib.Repr()
_repr.maxother = _repr.maxstring = _LONGEST_REPR
_repr.maxlist = _repr.maxtuple = _repr.maxdict = 12


class _NotJson(Exception):
    pass


def preview(value: Any) -> tuple[Any, str | None]:
    """A pair: the value as strict JSON and None, or else None and a short repr.

    The repr is for a value that is too large, or has no form in JSON.
    """
    if type(value) in (int, float) and abs(value) < _PLAINLY_SMALL:  # NaN is not
        return value, None
    try:
        return _Converter().convert(value), None
    except Exception:
        return None, short_repr(value)


def short_repr(value: Any) -> str:
    try:
        text = _repr.repr(value[:_LONGEST_REPR] if isinstance(value, (bytes, bytearray)) else value)
        if " at 0x" in text:
            text = str(value)  # addresses tell nobody anything
        text = " ".join(text.split())
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= _LONGEST_REPR else text[: _LONGEST_REPR - 3] + "..."


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", text)


class _Converter:
    """Converts one value to JSON's types. It raises `_NotJson` if it cannot, or at some size."""

    _parts = 0

    def convert(self, value: Any) -> Any:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise _NotJson
        if isinstance(value, float):
            return strict(float(value))
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int) and value.bit_length() < _LONGEST_VALUE:
            return int(value)
        if isinstance(value, str) and len(value) <= _LONGEST_VALUE:
            self._parts += len(value) // 16
            return str.__str__(value)  # a plain string, whatever a subclass's `__str__` gives
        if isinstance(value, (list, tuple, array)):
            return [self.convert(item) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {self.convert(key): self.convert(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value):
            return {
                field.name: self.convert(getattr(value, field.name))
                for field in dataclasses.fields(value)
            }
        if hasattr(value, "tolist") and math.prod(value.shape) <= _MOST_PARTS:
            return self.convert(value.tolist())
        raise _NotJson
