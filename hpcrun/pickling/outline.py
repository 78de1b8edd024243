"""A value as a graph of named parts, in which a difference can be pointed at.

A fingerprint says only whether two values differ. An outline has the same contents, so two that agree stand for equal
values. It is plain data, so it can be stored for what cannot be pickled, and read without the user's code.
"""

import itertools
import json
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MappingProxyType
from typing import Any, Protocol

from hpcrun import integrations
from hpcrun.integrations.base import Parts
from hpcrun.pickling import names
from hpcrun.pickling.fingerprint import CallArguments, OrderedWalk, function_parts, name_of
from hpcrun.pickling.preview import short_repr, without_addresses
from hpcrun.pickling.reach import PLAIN
from hpcrun.pickling.reduction import Reduction, Refusal, are_attributes, counted, reduce
from hpcrun.pickling.rules import Rules
from hpcrun.pickling.stand_in import StandIn

INNER = "<pickled "  # begins a step into how an object is pickled, which the user has no name for
_CHARACTERS_A_NODE = 100  # what a long string costs of the budget


class Node(Protocol):
    """One value in an outline."""

    @property
    def key(self) -> int:
        """The same whenever a cycle comes back to it."""

    @property
    def shape(self) -> str:
        """Its type, and all else that is not among its parts."""

    @property
    def text(self) -> str: ...

    @property
    def characters(self) -> str | None:
        """Of a string or of bytes, where they are known."""

    def parts(self) -> Iterator[tuple[str, "Node"]] | None:
        """Each with its step, such as `.name` or `[3]`. None if it has none, or they were not kept."""

    def digest(self) -> str: ...


class LiveNode:
    """A value at hand, taken apart only as far as it is asked."""

    def __init__(self, value: Any, walk: OrderedWalk) -> None:
        self.value = value
        self.key = id(value)
        self.rules = walk.rules
        self._walk = walk
        self._parts = _take_apart(value, walk)
        self.shape = self._parts.shape if self._parts else names.full_name(type(value))

    @classmethod
    def of(cls, value: Any, rules: Rules, lambdas_are_data: bool = False) -> "LiveNode":
        return cls(value, OrderedWalk(rules.newest(), lambdas_are_data))

    @property
    def text(self) -> str:
        return without_addresses(short_repr(self.value))

    @property
    def characters(self) -> str | None:
        if type(self.value) in (bytes, bytearray):
            return str(self.value, "latin-1")
        return self.value if type(self.value) is str else None

    @property
    def is_array(self) -> bool:
        """Whether its digest is much quicker than a look at each part."""
        return any(library.is_array(self.value) for library in integrations.loaded())

    def parts(self) -> Iterator[tuple[str, "LiveNode"]] | None:
        """Can be gone through once."""
        return self._parts and ((step, LiveNode(part, self._walk)) for step, part in self._parts.steps)

    def digest(self) -> str:
        return self._walk.fingerprint(self.value)


class StoredNode:
    """A value as `store` has kept it. A row holds its shape, text, characters, parts and digest."""

    def __init__(self, rows: list[list[Any]], key: int, rules: Rules) -> None:
        self.key = key
        self.rules = rules  # that its digests were made under
        self._rows = rows
        self.shape, self.text, self.characters, self._steps, self._digest = rows[key]

    @classmethod
    def load(cls, data: bytes) -> "StoredNode":
        fields = json.loads(zlib.decompress(data))
        return cls(fields["rows"], 0, Rules(fields["version"], tuple(fields["ignored"])))

    @classmethod
    def of_digest(cls, digest: str, text: str, rules: Rules) -> "StoredNode":
        """For a value of which nothing else was kept."""
        return cls([["", without_addresses(text), None, None, digest]], 0, rules)

    def parts(self) -> Iterator[tuple[str, "StoredNode"]] | None:
        if self._steps is None:
            return None
        return ((step, StoredNode(self._rows, key, self.rules)) for step, key in self._steps)

    def digest(self) -> str:
        return str(self._digest)


def store(value: Any, rules: Rules, nodes: int, lambdas_are_data: bool = False) -> bytes:
    """About that many nodes, outermost first. A value whose parts do not all fit is kept as its digest alone."""
    root = LiveNode.of(value, rules, lambdas_are_data)
    queue, numbered = deque([root]), {root.key: (0, root)}  # holding the nodes, lest an id recur
    rows: list[list[Any]] = []
    while queue:
        node = queue.popleft()
        every, characters = node.parts(), node.characters
        parts = list(itertools.islice(every or (), nodes + 1))
        if every is None or len(parts) > nodes:
            if characters is not None and len(characters) // _CHARACTERS_A_NODE > nodes:
                characters = None
            nodes -= len(characters or "") // _CHARACTERS_A_NODE
            rows.append([node.shape, node.text, characters, None, node.digest()])
            continue
        nodes -= len(parts)
        for _, part in parts:
            if part.key not in numbered:
                numbered[part.key] = len(numbered), part
                queue.append(part)
        # The repr of a whole structure is slow and says little, unless its parts have no names, as a date's have not.
        text = node.text if any(step.startswith(INNER) for step, _ in parts) or not parts else f"a {node.shape}"
        rows.append([node.shape, text, None, [(step, numbered[part.key][0]) for step, part in parts], None])
    newest = rules.newest()
    return zlib.compress(json.dumps({"version": newest.version, "ignored": newest.ignored, "rows": rows}).encode())


def _take_apart(value: Any, walk: OrderedWalk) -> Parts | None:
    """Follows `Walk._compound` case by case."""
    kind, left_out = type(value), walk.left_out
    if kind in PLAIN or kind in (bytearray, CodeType, StandIn) or isinstance(value, (set, frozenset)) or name_of(value):
        return None
    if kind is list or kind is tuple:
        return Parts(kind.__name__, _numbered(value))
    if kind is dict or kind is MappingProxyType or kind is CallArguments:
        return Parts("dict", _keyed(counted(value.items(), () if kind is CallArguments else left_out)))
    if kind is FunctionType:
        data, code = function_parts(value, walk.lambdas_are_data)
        steps = [(f".{name}", part) for name, part in counted(data.items(), left_out)]
        return Parts(f"function {names.full_name(value)}", steps + [(".__code__", code)] * (code is not None))
    for library in integrations.loaded():
        if parts := library.parts(value, left_out):
            return parts
        if library.is_array(value):
            return library.elements(value)
    reduced = reduce(value, left_out)
    return None if isinstance(reduced, str) else Parts(names.full_name(kind), _steps_of(value, reduced, left_out))


def _steps_of(value: Any, reduced: Reduction | Refusal, left_out: frozenset[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(reduced, Reduction):
        arguments = reduced.arguments[next(iter(reduced.arguments), None) is type(value) :]
        fields = [name for name in getattr(type(value), "_fields", ()) if name not in left_out]
        if isinstance(value, tuple) and fields and len(fields) == len(arguments):
            yield from zip((f".{name}" for name in fields), arguments, strict=True)
        elif arguments:
            yield f"{INNER}arguments>", arguments
        yield from _numbered(reduced.items)
        yield from _keyed(reduced.pairs)
    if are_attributes(reduced.state):
        yield from ((f".{name}", part) for name, part in reduced.state.items())
    elif reduced.state is not None:
        yield f"{INNER}state>", reduced.state


def _numbered(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"[{index}]", item) for index, item in enumerate(items))


def _keyed(pairs: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for index, (key, item) in enumerate(pairs):
        if type(key) in PLAIN:
            yield f"[{key!r}]", item
        else:
            yield f"<key {index}>", key
            yield f"<value {index}>", item
