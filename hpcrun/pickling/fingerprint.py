"""Fingerprints by structure: equal in any process for values built the same way.

Pickle bytes will not do, because they vary with sharing and interning, and neither will `==`, which classes
redefine. Journals hold these fingerprints, so how they are derived is part of the disk format.
"""

import binascii
import copyreg
import logging
import struct
import sys
from collections.abc import Callable, Iterable
from hashlib import blake2b
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from hpcrun import integrations
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import names
from hpcrun.pickling.binding import is_generated
from hpcrun.pickling.reach import captured
from hpcrun.pickling.stand_in import StandIn

_FRAMES = 6000  # the walk takes more for each level than pickle does, and must reach as deep
_DOUBLE = struct.Struct("<cd").pack
_LEAVES: dict[type, Callable[[Any], bytes]] = {
    float: lambda value: _DOUBLE(b"f", value),
    int: lambda value: b"i%x;" % value,
    bool: lambda value: b"T" if value else b"F",
    type(None): lambda value: b"N",
    str: lambda value: _hash(b"s", value.encode("utf-8", "surrogatepass")),
    bytes: lambda value: _hash(b"b", value),
    bytearray: lambda value: _hash(b"B", value),
}


def fingerprint(value: Any, lambdas_are_data: bool = False) -> str:
    """A lambda in a candidate is known by its code. Elsewhere it is part of the script, and may be edited."""
    leaf = _LEAVES.get(type(value))
    digest = _hash(b"", leaf(value) if leaf else _walk(value, lambdas_are_data))[1:]
    return binascii.b2a_base64(digest, newline=False).decode().rstrip("=")


def _walk(value: Any, lambdas_are_data: bool) -> bytes:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        return _Walk(lambdas_are_data).visit(value)
    except RecursionError:
        raise HpcrunError(
            f"A {type(value).__name__} is nested too deeply to be compared. "
            "Drop its links to others (its parents, say), or give key= the part that matters."
        ) from None
    finally:
        sys.setrecursionlimit(limit)


def _hash(tag: bytes, *parts: Any) -> bytes:
    hasher = blake2b(tag, digest_size=16)
    for part in parts:
        hasher.update(part)
    return b"#" + hasher.digest()


class _Walk:
    def __init__(self, lambdas_are_data: bool) -> None:
        self._lambdas_are_data = lambdas_are_data
        self._open: dict[int, int] = {}  # the depth of each value being visited, to spell out cycles
        # Only saves time: a shared value gives the same bytes as a copy. It holds the values, lest ids recur.
        self._done: dict[int, tuple[bytes, Any]] = {}

    def visit(self, value: Any) -> bytes:
        if leaf := _LEAVES.get(type(value)):
            return leaf(value)
        key = id(value)
        if key in self._done:
            return self._done[key][0]
        if key in self._open:
            return b"^%x;" % (len(self._open) - self._open[key])
        self._open[key] = len(self._open)
        digest = self._compound(value)
        del self._open[key]
        self._done[key] = digest, value
        return digest

    def _join(self, tag: bytes, values: Iterable[Any]) -> bytes:
        return _hash(tag, b"".join(map(self.visit, values)))

    def _compound(self, value: Any) -> bytes:
        kind = type(value)
        if kind is list or kind is tuple:
            return self._join(b"l" if kind is list else b"t", value)
        if kind is dict or kind is MappingProxyType:  # in order, which a function can see
            return self._join(b"d", (part for item in value.items() for part in item))
        if isinstance(value, (set, frozenset)):
            members = b"".join(sorted(map(self.visit, value)))
            return self._join(b"S", (kind, members, getattr(value, "__dict__", None)))
        if isinstance(value, type):
            return self._join(b"c", [names.full_name(value)])
        if kind is FunctionType:
            data = {} if names.is_importable(value) else captured(value, defaults=True)
            by_code = is_generated(value) or (self._lambdas_are_data and value.__name__ == "<lambda>")
            return self._join(b"F", (names.full_name(value), data, value.__code__ if by_code else None))
        if kind is StandIn:
            return self._join(b"F", (names.full_name(value), {}, None))
        if kind is CodeType:
            return self._join(b"C", (value.co_code, value.co_consts, value.co_names))
        return self._by_name(value) or self._array(value) or self._reduced(value)

    def _by_name(self, value: Any) -> bytes | None:
        if isinstance(value, (ModuleType, logging.Logger)):
            return self._join(b"m", [value.name if isinstance(value, logging.Logger) else value.__name__])
        if generator := names.global_generator_name(value):
            return self._join(b"g", [generator])
        if isinstance(value, PurePath):  # its class has moved between Python versions
            return self._join(b"p", (names.within_run(value) or [str(value)],))
        return None

    def _array(self, value: Any) -> bytes | None:
        for library in integrations.loaded():
            if contents := library.contents(value):
                return self._join(*contents)
        return None

    def _reduced(self, value: Any) -> bytes:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except (RecursionError, MemoryError):
            raise
        except Exception:
            # A lock or a file says nothing by its state, but an object that refuses pickling may.
            return self._join(b"?", (type(value), _merged(getattr(value, "__dict__", None))))
        if isinstance(reduced, str):
            return self._join(b"n", (type(value), reduced))
        _, args, state, items, pairs = (*reduced, None, None, None)[:5]
        # The type, not the constructor: libraries rename their private helpers.
        return self._join(b"o", (type(value), args, _merged(state), list(items or ()), list(pairs or ())))


def _merged(state: Any) -> Any:
    """Attributes by name, whether they are held in a dict or in slots, and whenever they were set."""
    if type(state) is tuple and len(state) == 2 and _are_attributes(*state):
        state = (state[0] or {}) | state[1]
    if type(state) is dict and all(type(name) is str for name in state):
        return dict(sorted(state.items())) or None
    return state


def _are_attributes(in_dict: Any, in_slots: Any) -> bool:
    if type(in_slots) is not dict:
        return False
    # A name is in both when a class attribute hides its slot, as in DEAP's constants once they are unpickled.
    return in_dict is None or (type(in_dict) is dict and all(in_dict.get(k, v) is v for k, v in in_slots.items()))
