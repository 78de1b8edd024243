"""A value as a graph of named parts, in which a difference can be pointed at.

A fingerprint says only whether two values differ. An outline has the same contents, so two that
agree stand for equal values. It is plain data, so it can be stored for what cannot be pickled, and
read without the user's code.
"""

import itertools
import json
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, Protocol

from hpcrun import libraries
from hpcrun.identity.fingerprint import DICTS, OrderedWalk, function_parts, name_of
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.identity.reduction import Reduction, Refusal, are_attributes, counted
from hpcrun.identity.stand_in import StandIn
from hpcrun.libraries.base import Parts
from hpcrun.pickling import names
from hpcrun.pickling.attributes import PLAIN
from hpcrun.pickling.preview import short_repr, without_addresses
from hpcrun.pickling.rules import Rules

INNER = "<pickled "  # begins a step into how an object is pickled, which the user has no name for
# A value with an ignored part inside is taken apart if it has at most this many parts, however
# little is left of the budget of nodes.
_PARTS_AROUND_IGNORED = 5000
_CHARACTERS_A_NODE = 100  # this many characters of a string cost one node of the budget


class Node(Protocol):
    """One value in an outline."""

    @property
    def key(self) -> int:
        """A number for the value, which is the same whenever a cycle comes back to it."""

    @property
    def shape(self) -> str:
        """Its type, and all else that is not among its parts."""

    @property
    def text(self) -> str: ...

    @property
    def characters(self) -> str | None:
        """The characters of a string or of bytes, where they are known."""

    def parts(self) -> Iterator[tuple[str, "Node"]] | None:
        """The value's parts, each with its step, such as `.name` or `[3]`.

        None if it has none, or if none were kept.
        """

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
        return cls(value, OrderedWalk(rules.for_outlines(), lambdas_are_data))

    @property
    def text(self) -> str:
        return without_addresses(short_repr(self.value))

    @property
    def characters(self) -> str | None:
        if type(self.value) in (bytes, bytearray):
            return str(self.value, "latin-1")
        return self.value if type(self.value) is str else None

    def parts(self) -> Iterator[tuple[str, "LiveNode"]] | None:
        """The value's parts, as for any `Node`. They can be gone through only once."""
        if self._parts is None:
            return None
        return ((step, LiveNode(part, self._walk)) for step, part in self._parts.steps)

    def digest(self) -> str:
        return self._walk.fingerprint(self.value)


class StoredNode:
    """A value as `store` has kept it. A row holds its shape, text, characters, parts and digest."""

    def __init__(self, rows: list[list[Any]], key: int, rules: Rules) -> None:
        self.key = key
        self.rules = rules  # the rules under which its digests were made
        self._rows = rows
        self.shape, self.text, self.characters, self._steps, self._digest = rows[key]

    @classmethod
    def load(cls, data: bytes) -> "StoredNode":
        fields = json.loads(zlib.decompress(data))
        return cls(fields["rows"], 0, Rules(fields["version"], tuple(fields["ignored"])))

    @classmethod
    def of_digest(cls, digest: str, text: str, rules: Rules) -> "StoredNode":
        """A node for a value of which nothing but its digest was kept."""
        return cls([["", without_addresses(text), None, None, digest]], 0, rules)

    def parts(self) -> Iterator[tuple[str, "StoredNode"]] | None:
        if self._steps is None:
            return None
        return ((step, StoredNode(self._rows, key, self.rules)) for step, key in self._steps)

    def digest(self) -> str:
        return str(self._digest)


def is_array(node: Node) -> bool:
    """Whether its parts are the elements of an array or a tensor."""
    return " of shape " in node.shape


def store(
    value: Any,
    rules: Rules,
    nodes: int,
    path: str = "",
    ignored: IgnoredPaths | None = None,
    elements: bool = True,
) -> bytes:
    """An outline of about that many nodes, outermost first, for `StoredNode.load`.

    A value whose parts do not all fit is kept as its digest alone. Each value that has an
    `ignored` part inside it is taken apart in any case, so that all else can be compared without
    that part. Without `elements`, each array is kept as its shape and its digest.
    """
    ignored = ignored or IgnoredPaths()
    root = LiveNode.of(value, rules)
    queue = deque([(path, root)])
    numbered = {root.key: (0, root)}  # holds each node, so that no id is used again
    rows: list[list[Any]] = []
    budget = nodes
    while queue:
        path, node = queue.popleft()
        room = max(budget, _PARTS_AROUND_IGNORED) if ignored.last_steps_inside(path) else budget
        parts = _parts_within(node, room) if elements or not is_array(node) else None
        if parts is None:
            characters = node.characters
            if characters is not None and len(characters) // _CHARACTERS_A_NODE > budget:
                characters = None
            budget -= len(characters or "") // _CHARACTERS_A_NODE
            rows.append([node.shape, node.text, characters, None, node.digest()])
            continue
        budget = max(0, budget - len(parts))
        for step, part in parts:
            if part.key not in numbered:
                numbered[part.key] = len(numbered), part
                queue.append((path + step if ignored else "", part))  # paths only serve `ignored`
        # The repr of a whole structure is slow and says little. It is needed only where the parts
        # have no names, as those of a date have not.
        has_named_parts = parts and not any(step.startswith(INNER) for step, _ in parts)
        text = f"a {node.shape}" if has_named_parts else node.text
        steps = [(step, numbered[part.key][0]) for step, part in parts]
        rows.append([node.shape, text, None, steps, None])
    fields = {"version": root.rules.version, "ignored": root.rules.ignored, "rows": rows}
    return zlib.compress(json.dumps(fields).encode())


def _parts_within(node: LiveNode, room: int) -> list[tuple[str, LiveNode]] | None:
    """The node's parts as a list. None if it has none, or more than `room`."""
    if isinstance(node.value, (list, tuple, dict)) and len(node.value) > room:
        return None  # without going through it
    every = node.parts()
    if every is None:
        return None
    parts = list(itertools.islice(every, room + 1))
    return parts if len(parts) <= room else None


def _take_apart(value: Any, walk: OrderedWalk) -> Parts | None:
    """The parts that `walk` fingerprints, with names. None for a value that counts as a whole."""
    kind = type(value)
    if kind in PLAIN or kind in (bytearray, CodeType, StandIn):
        return None
    if isinstance(value, (set, frozenset)) or name_of(value):
        return None
    if kind is list or kind is tuple:
        return Parts(kind.__name__, _numbered(value))
    if kind in DICTS:
        return Parts("dict", _keyed(walk.items_of(value)))
    if kind is FunctionType:
        data, code = function_parts(value, walk.lambdas_are_data)
        steps = [(f".{name}", part) for name, part in counted(data.items(), walk.left_out)]
        if code is not None:
            steps.append((".__code__", code))
        return Parts(f"function {names.full_name(value)}", steps)
    for library in libraries.loaded():
        if parts := walk.parts_by(library, value):
            return parts
        if library.is_array(value):
            return library.elements(value)
    reduced = walk.reduce(value)
    if isinstance(reduced, str):
        return None
    return Parts(names.full_name(kind), _steps_of(value, reduced, walk.left_out))


def _steps_of(
    value: Any, reduced: Reduction | Refusal, left_out: frozenset[str]
) -> Iterator[tuple[str, Any]]:
    """The parts of an object that pickle's protocol has taken apart, each with its step."""
    if isinstance(reduced, Reduction):
        arguments = reduced.arguments
        if arguments and arguments[0] is type(value):  # as `__new__` takes it
            arguments = arguments[1:]
        # Any class but a tuple's may use the name `_fields` for something else.
        every_field = getattr(type(value), "_fields", ()) if isinstance(value, tuple) else ()
        fields = [name for name in every_field if name not in left_out]
        if fields and len(fields) == len(arguments):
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
    """A dict's items as parts. A key that is not a plain value is a part of its own."""
    for index, (key, item) in enumerate(pairs):
        if type(key) in PLAIN:
            yield f"[{key!r}]", item
        else:
            yield f"<key {index}>", key
            yield f"<value {index}>", item
