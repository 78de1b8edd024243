"""Fingerprints by structure: equal in any process for values built the same way.

Pickle bytes will not do, because they vary with sharing and interning, and neither will `==`, which classes
redefine. Journals hold these fingerprints, so how they are derived is part of the disk format.
"""

import binascii
import logging
import struct
import sys
from collections.abc import Callable, Collection, Iterable
from hashlib import blake2b
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from hpcrun import integrations
from hpcrun.integrations.base import Library
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import names, pickles, pieces
from hpcrun.pickling import rules as run_rules
from hpcrun.pickling.binding import is_generated
from hpcrun.pickling.reach import captured
from hpcrun.pickling.reduction import Reduction, Refusal, counted, reduce
from hpcrun.pickling.rules import Rules
from hpcrun.pickling.stand_in import StandIn

_FRAMES = 6000  # the walk takes more for each level than pickle does, and must reach as deep
_SKETCH_DEPTHS = (4, 12, 36)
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
_large_digests: pieces.RecentlyUsed[object, bytes] = pieces.RecentlyUsed()


class CallArguments(dict[str, Any]):
    """A call's `args` and `kwargs`. It counts as a plain dict, but `--ignore args` cannot take its keys away."""


def fingerprint(value: Any, rules: Rules | None = None, lambdas_are_data: bool = False) -> str:
    """A lambda in a candidate is known by its code. Elsewhere it is part of the script, and may be edited."""
    if leaf := _LEAVES.get(type(value)):
        return _spelled(leaf(value))
    rules = rules or run_rules.current
    walk = Walk(rules, lambdas_are_data)
    found = walk.fingerprint(value)
    if walk.met_cycle and walk.met_set_of_objects and rules.version >= 2:
        return OrderedWalk(rules, lambdas_are_data).fingerprint(value)
    return found


def function_parts(function: FunctionType, lambdas_are_data: bool) -> tuple[dict[str, Any], CodeType | None]:
    """What counts of a function beside its name: the data that it has captured, and perhaps its code."""
    data = {} if names.is_importable(function) else captured(function, defaults=True)
    by_code = is_generated(function) or (lambdas_are_data and function.__name__ == "<lambda>")
    return data, function.__code__ if by_code else None


def name_of(value: Any) -> tuple[bytes, Any] | None:
    """The tag and name of a value that is known by its name alone."""
    if isinstance(value, type):
        return b"c", names.full_name(value)
    if isinstance(value, (ModuleType, logging.Logger)):
        return b"m", value.name if isinstance(value, logging.Logger) else value.__name__
    if generator := names.global_generator_name(value):
        return b"g", generator
    if isinstance(value, PurePath):  # its class has moved between Python versions
        return b"p", names.within_run(value) or [str(value)]
    return None


def _spelled(digest: bytes) -> str:
    return binascii.b2a_base64(_hash(b"", digest)[1:], newline=False).decode().rstrip("=")


def _hash(tag: bytes, *parts: Any) -> bytes:
    hasher = blake2b(tag, digest_size=16)
    for part in parts:
        hasher.update(part)
    return b"#" + hasher.digest()


class Walk:
    """Fingerprints values depth first, and goes over what they share only once."""

    met_cycle = met_set_of_objects = False

    def __init__(self, rules: Rules, lambdas_are_data: bool) -> None:
        self.rules = rules
        self.lambdas_are_data = lambdas_are_data
        self.left_out = rules.left_out()
        self._open: dict[int, int] = {}  # the depth of each value being visited, to spell out cycles
        # Only saves time: a shared value gives the same bytes as a copy. It holds the values, lest ids recur.
        self._done: dict[Any, tuple[bytes, Any]] = {}

    def fingerprint(self, value: Any) -> str:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _FRAMES))
        try:
            return _spelled(self._visit(value))
        except RecursionError:
            raise HpcrunError(
                f"A {type(value).__name__} is nested too deeply to be compared. "
                "Drop its links to others (its parents, say), or give key= the part that matters."
            ) from None
        finally:
            sys.setrecursionlimit(limit)

    def _visit(self, value: Any) -> bytes:
        if leaf := _LEAVES.get(type(value)):
            return leaf(value)
        key = id(value)
        if key in self._done:
            return self._done[key][0]
        if key in self._open:
            self.met_cycle = True
            return b"^%x;" % (len(self._open) - self._open[key])
        self._open[key] = len(self._open)
        digest = self._compound(value)
        del self._open[key]
        self._done[key] = digest, value
        return digest

    def _join(self, tag: bytes, values: Iterable[Any]) -> bytes:
        return _hash(tag, b"".join(map(self._visit, values)))

    def _in_order(self, members: Collection[Any]) -> Iterable[Any]:
        self.met_set_of_objects |= len(members) > 1 and not _LEAVES.keys() >= set(map(type, members))
        return members

    def _compound(self, value: Any) -> bytes:
        kind = type(value)
        if kind is list or kind is tuple:
            return self._join(b"l" if kind is list else b"t", value)
        if kind is dict or kind is MappingProxyType or kind is CallArguments:  # in order, which a function can see
            items = counted(value.items(), () if kind is CallArguments else self.left_out)
            return self._join(b"d", (part for item in items for part in item))
        if isinstance(value, (set, frozenset)):
            members = b"".join(sorted(map(self._visit, self._in_order(value))))
            return self._join(b"S", (kind, members, getattr(value, "__dict__", None)))
        if kind is FunctionType:
            return self._join(b"F", (names.full_name(value), *function_parts(value, self.lambdas_are_data)))
        if kind is StandIn:
            return self._join(b"F", (names.full_name(value), {}, None))
        if kind is CodeType:
            return self._join(b"C", (value.co_code, value.co_consts, value.co_names))
        if named := name_of(value):
            return self._join(named[0], named[1:])
        return self._of_library(value) or self._reduced(value)

    def _of_library(self, value: Any) -> bytes | None:
        for library in integrations.loaded():
            if library.is_large(value) and type(self) is Walk:
                return self._of_large(library, value)
            if digest := self._by(library, value):
                return digest
        return None

    def _by(self, library: Library, value: Any) -> bytes | None:
        if library.is_array(value):
            return self._join(*library.contents(value))
        if self.rules.version >= 2 and (parts := library.parts(value, self.left_out)):
            return self._join(b"L", (parts.shape, *parts.steps))
        return None

    def _of_large(self, library: Library, value: Any) -> bytes | None:
        """A data set comes with every candidate. If its pickle is as it was, so is its digest."""
        try:
            pickled = pickles.dumps_candidate(value)
        except pickles.Unpicklable:
            return self._by(library, value)
        views = [memoryview(pickled)] if isinstance(pickled, bytes) else [*pickled.stream, *pickled.buffers]
        key = self.rules, self.left_out, self.lambdas_are_data, *map(pieces.digest, views)
        if digest := _large_digests.get(key):
            return digest
        alone = _Uncached(self.rules, self.lambdas_are_data)
        alone._open[id(value)] = 0
        digest = alone._by(library, value)
        if alone.met_cycle or alone.met_set_of_objects:  # so it depends on how the value was reached
            return self._by(library, value)
        if digest:
            _large_digests.put(key, digest)
        return digest

    def _reduced(self, value: Any) -> bytes:
        reduced = reduce(value, self.left_out)
        if isinstance(reduced, Reduction):  # the type, not the constructor: libraries rename their private helpers
            return self._join(b"o", (type(value), *reduced))
        if isinstance(reduced, Refusal):
            return self._join(b"?", (type(value), reduced.state))
        return self._join(b"n", (type(value), reduced))


class _Uncached(Walk):
    """Only a plain `Walk` remembers large values."""


class OrderedWalk(Walk):
    """For cycles that run through sets.

    The digest of a value on a cycle says where the walk entered the cycle. A set's order follows its members'
    addresses, so here they are visited in the order of what they hold instead.
    """

    def __init__(self, rules: Rules, lambdas_are_data: bool) -> None:
        super().__init__(rules, lambdas_are_data)
        self._sketch = _Sketch(rules, lambdas_are_data)

    def _in_order(self, members: Collection[Any]) -> Iterable[Any]:
        listed = list(members)
        for depth in _SKETCH_DEPTHS:
            sketches = {id(member): self._sketch.down_to(depth, member) for member in listed}
            if len(set(sketches.values())) == len(listed):
                break
        return sorted(listed, key=lambda member: sketches[id(member)])


class _Sketch(Walk):
    """Digests that stop at some depth, and so do not depend on where a cycle was entered."""

    _depth = 0

    def down_to(self, depth: int, value: Any) -> bytes:
        self._depth = depth
        return self._visit(value)

    def _visit(self, value: Any) -> bytes:
        if leaf := _LEAVES.get(type(value)):
            return leaf(value)
        if not self._depth:
            return b"."
        if (key := (id(value), self._depth)) not in self._done:
            self._depth -= 1
            self._done[key] = self._compound(value), value
            self._depth += 1
        return self._done[key][0]
