"""Fingerprints by structure: equal in any process for values that were built the same way.

Pickle bytes will not do, because they vary with sharing and interning, and neither will `==`, which
classes redefine. Journals hold these fingerprints, so how they are derived is part of the disk
format.
"""

import binascii
import itertools
import logging
import struct
import sys
from collections.abc import Callable, Collection, Iterable
from hashlib import blake2b
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from hpcrun import libraries
from hpcrun.identity.binding import is_generated
from hpcrun.identity.reduction import Reduction, Refusal, are_attributes, counted, reduce
from hpcrun.identity.stand_in import StandIn
from hpcrun.libraries.base import Library, Parts
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import names, pickles, pieces
from hpcrun.pickling import rules as run_rules
from hpcrun.pickling.attributes import captured
from hpcrun.pickling.rules import Rules

# The recursion limit during a walk. A walk takes more frames for each level of a value than pickle
# does, and must reach as deep.
_RECURSION_LIMIT = 6000
_SKETCH_DEPTHS = (4, 12, 36)
_DOUBLE = struct.Struct("<cd").pack
# For each type that holds no other values, the function that gives a value's digest.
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
    """A call's `args` and `kwargs`. It counts as a dict from which `--ignore` takes no key."""


DICTS = (dict, MappingProxyType, CallArguments)


def fingerprint(value: Any, rules: Rules | None = None, lambdas_are_data: bool = False) -> str:
    """The value's fingerprint.

    With `lambdas_are_data`, as in a candidate, a lambda's code counts. Without it a lambda is taken
    as part of the script, whose code may be edited.
    """
    if leaf := _LEAVES.get(type(value)):
        return _spelled(leaf(value))
    rules = rules or run_rules.current()
    walk = Walk(rules, lambdas_are_data)
    found = walk.fingerprint(value)
    if walk.met_cycle and walk.met_set_of_objects and rules.version >= 2:
        return OrderedWalk(rules, lambdas_are_data).fingerprint(value)
    return found


def depends_on_bytecode(value: Any, lambdas_are_data: bool) -> bool:
    """Whether the fingerprint covers bytecode, and so differs in each minor version of Python."""
    walk = _Uncached(run_rules.current(), lambdas_are_data)
    walk.fingerprint(value)
    return walk.met_bytecode


def function_parts(
    function: FunctionType, lambdas_are_data: bool
) -> tuple[dict[str, Any], CodeType | None]:
    """What counts of a function beside its name: the data that it captured, and maybe its code."""
    data = {} if names.is_importable(function) else captured(function, defaults=True)
    by_code = is_generated(function) or (lambdas_are_data and function.__name__ == "<lambda>")
    return data, function.__code__ if by_code else None


def name_of(value: Any) -> tuple[bytes, Any] | None:
    """The tag and name of a value that is known by its name alone."""
    if isinstance(value, type):
        return b"c", names.full_name(value)
    if isinstance(value, logging.Logger):
        return b"m", value.name
    if isinstance(value, ModuleType):
        return b"m", value.__name__
    if generator := names.global_generator_name(value):
        return b"g", generator
    if isinstance(value, PurePath):  # its class has moved between Python versions
        return b"p", names.within_run(value) or [str(value)]
    return None


def _spelled(digest: bytes) -> str:
    """The text of a fingerprint: a hash of the digest, in base 64."""
    return binascii.b2a_base64(_hash(b"", digest)[1:], newline=False).decode().rstrip("=")


def _hash(tag: bytes, *parts: Any) -> bytes:
    hasher = blake2b(tag, digest_size=16)
    for part in parts:
        hasher.update(part)
    return b"#" + hasher.digest()


class Walk:
    """Fingerprints values depth first, and goes over what they share only once."""

    met_cycle = met_set_of_objects = met_bytecode = False

    def __init__(self, rules: Rules, lambdas_are_data: bool) -> None:
        self.rules = rules
        self.lambdas_are_data = lambdas_are_data
        self.left_out = rules.left_out()
        self._open: dict[int, int] = {}  # by id, the depth of each value being visited, for cycles
        # By id, the digest of each value that has been visited. The value is held too, so that no
        # other gets its id. This only saves time: a shared value gives the same bytes as a copy.
        self._done: dict[Any, tuple[bytes, Any]] = {}

    def fingerprint(self, value: Any) -> str:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            return _spelled(self._visit(value))
        except RecursionError:
            raise HpcrunError(
                f"A {type(value).__name__} is nested too deeply to be compared. "
                "Drop its links to others, such as its parents."
            ) from None
        finally:
            sys.setrecursionlimit(limit)

    def parts_by(self, library: Library, value: Any) -> Parts | None:
        """The parts that the library says count, or None. Runs under early rules do not ask."""
        if self.rules.version < library.parts_since_rules:
            return None
        return library.parts(value, self.left_out)

    def items_of(self, value: Any) -> Iterable[Any]:
        """The items that count, of a value of one of the `DICTS`."""
        return counted(value.items(), () if type(value) is CallArguments else self.left_out)

    def reduce(self, value: Any) -> Reduction | Refusal | str:
        """The value as pickle takes it apart, without the parts that do not count."""
        reduced = reduce(value, self.left_out)
        if self.rules.version < 3 or isinstance(reduced, str) or not are_attributes(reduced.state):
            return reduced
        attributes = reduced.state
        for library in libraries.loaded():
            attributes = library.counted_attributes(value, attributes)
        return reduced if attributes is reduced.state else reduced._replace(state=attributes)

    def _visit(self, value: Any) -> bytes:
        """The value's digest. A reference that closes a cycle gives how many levels up it goes."""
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
        """The order in which to visit a set's members."""
        if len(members) > 1 and any(type(member) not in _LEAVES for member in members):
            self.met_set_of_objects = True
        return members

    def _compound(self, value: Any) -> bytes:
        """The digest of a value that is not one of the `_LEAVES`."""
        kind = type(value)
        if kind is list or kind is tuple:
            return self._join(b"l" if kind is list else b"t", value)
        if kind in DICTS:  # a function can see its order, so that counts
            return self._join(b"d", itertools.chain.from_iterable(self.items_of(value)))
        if isinstance(value, (set, frozenset)):
            members = b"".join(sorted(map(self._visit, self._in_order(value))))
            return self._join(b"S", (kind, members, getattr(value, "__dict__", None)))
        if kind is FunctionType:
            data, code = function_parts(value, self.lambdas_are_data)
            return self._join(b"F", (names.full_name(value), data, code))
        if kind is StandIn:
            return self._join(b"F", (names.full_name(value), {}, None))
        if kind is CodeType:
            self.met_bytecode = True
            return self._join(b"C", (value.co_code, value.co_consts, value.co_names))
        if named := name_of(value):
            tag, name = named
            return self._join(tag, [name])
        return self._of_library(value) or self._reduced(value)

    def _of_library(self, value: Any) -> bytes | None:
        """The digest of a value that a loaded library knows, such as an array. Else None."""
        for library in libraries.loaded():
            if library.is_large(value) and type(self) is Walk:
                return self._of_large(library, value)
            if digest := self._by_library(library, value):
                return digest
        return None

    def _by_library(self, library: Library, value: Any) -> bytes | None:
        if library.is_array(value):
            return self._join(*library.contents(value))
        if parts := self.parts_by(library, value):
            return self._join(b"L", (parts.shape, *parts.steps))
        return None

    def _of_large(self, library: Library, value: Any) -> bytes | None:
        """The digest of a large array or table, from a cache that is keyed by its pickle.

        The same data set may come with every candidate. If its pickle is unchanged, so is its
        digest.
        """
        try:
            pickled = pickles.dumps_candidate(value)
        except pickles.Unpicklable:
            return self._by_library(library, value)
        stream, buffers = pieces.as_pieces(pickled)
        key = (
            self.rules,
            self.left_out,
            self.lambdas_are_data,
            *map(pieces.digest, stream + buffers),
        )
        if digest := _large_digests.get(key):
            return digest
        alone = _Uncached(self.rules, self.lambdas_are_data)
        alone._open[id(value)] = 0
        digest = alone._by_library(library, value)
        # Such a digest depends on how the value was reached, so it cannot be cached.
        if alone.met_cycle or alone.met_set_of_objects:
            return self._by_library(library, value)
        if digest:
            _large_digests.put(key, digest)
        return digest

    def _reduced(self, value: Any) -> bytes:
        reduced = self.reduce(value)
        # The type counts, and not the constructor, since libraries rename their private helpers.
        if isinstance(reduced, Reduction):
            return self._join(b"o", (type(value), *reduced))
        if isinstance(reduced, Refusal):
            return self._join(b"?", (type(value), reduced.state))
        return self._join(b"n", (type(value), reduced))


class _Uncached(Walk):
    """A walk without the cache of large values, which `_of_library` uses only in a plain `Walk`."""


class OrderedWalk(Walk):
    """A walk for values whose cycles run through sets.

    The digest of a value on a cycle says where the walk entered the cycle. A set's order follows
    its members' addresses, so here they are visited in the order of what they hold instead.
    """

    def __init__(self, rules: Rules, lambdas_are_data: bool) -> None:
        super().__init__(rules, lambdas_are_data)
        self._sketch = _Sketch(rules, lambdas_are_data)

    def _in_order(self, members: Collection[Any]) -> Iterable[Any]:
        listed = list(members)
        # Look deeper only while some members still look alike.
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
        key = id(value), self._depth
        if key not in self._done:
            self._depth -= 1
            self._done[key] = self._compound(value), value
            self._depth += 1
        return self._done[key][0]
