"""The differences between two outlines, each as a path with both values."""

import itertools
import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from hpcrun.identity.fingerprint import OrderedWalk
from hpcrun.identity.outline import INNER, LiveNode, Node, StoredNode, is_array
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.pickling.rules import Rules

_CONTEXT_CHARACTERS = 12  # characters shown on each side of an offset
# Two byte strings that differ in at most this many bytes, and in at most a third of their length,
# may differ only in time stamps. The bytes of two different models would differ in more.
_FEW_BYTES = 256
# A value in a repr: all up to a comma or a bracket that is not its own.
_VALUE = r"(?:[^,(){}\[\]]|[({\[][^(){}\[\]]*[)}\]])*"
_NAME = re.compile(r"\.(\w+)|\['([^']+)'\]")
_NUMBER_SHAPE = re.compile(r"(builtins|numpy)\.(u?int|float|complex)\d*")
_OTHER_SINGLE_SHAPE = re.compile(
    r"(builtins|pathlib)\.[\w.]+|numpy\.(bool_?|str_|datetime64|timedelta64)"
)
_SEQUENCE_SHAPES = ("list", "collections.deque")
_BYTES_SHAPES = ("builtins.bytes", "builtins.bytearray")

Part = tuple[str, Node]  # a node, with the step that leads to it


class Difference(NamedTuple):
    """One part in which two values differ.

    `old` and `new` are its two texts. Where no texts show it, both are empty, and `how` says what
    differs.
    """

    path: str
    old: str
    new: str
    how: str = ""
    # False if the difference may lie only in something ignored. That cannot be told where the part
    # was too large for its outline to be kept.
    certain: bool = True
    # Whether the part is one value by itself, such as a time or a host's name. A whole structure is
    # not, and neither is a number in an array or a list, which may be one of a model's weights.
    is_single: bool = False
    is_in_bytes: bool = False
    reshapes: bool = False  # a part has come or gone, or has another type or size

    def __str__(self) -> str:
        return self.spelled("was", "is")

    @property
    def numbers(self) -> list[float]:
        """The two values, if both are numbers."""
        try:
            return [float(self.old), float(self.new)]
        except ValueError:
            return []

    def spelled(self, first: str, second: str) -> str:
        """The difference in words. `first` and `second` are the verbs before the two values."""
        values = f"{first} {self.old}, and {second} {self.new}" if self.old != self.new else ""
        return f"{self.path} {': it '.join(filter(None, (self.how, values)))}"


def differences(
    old: Node, new: Node, path: str, ignored: IgnoredPaths | None = None
) -> Iterator[Difference]:
    """Each part in which two outlines differ, apart from the `ignored` ones.

    `path` names the two values. Of an array, only the first element that differs is given.
    """
    return _Comparison(ignored or IgnoredPaths()).differences(old, new, path)


def common_length(one: str, other: str) -> int:
    """The length of the start that two texts have in common."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


class _Level(NamedTuple):
    """Two values whose parts are being compared."""

    old: Node
    new: Node
    path: str
    pairs: Iterator[tuple[str, Node, Node] | Difference]


class _Comparison:
    def __init__(self, ignored: IgnoredPaths) -> None:
        self._ignored = ignored
        self._levels: list[_Level] = []  # a stack, since values can be nested deeper than calls
        # The pairs of nodes that have been entered, by their keys. The nodes are held so that no
        # other value gets one of their ids.
        self._met: dict[tuple[int, int], object] = {}
        self._walks: dict[Rules, OrderedWalk] = {}

    def differences(self, old: Node, new: Node, path: str) -> Iterator[Difference]:
        if found := self._enter(old, new, path):
            yield found
        while self._levels:
            level = self._levels[-1]
            pair = next(level.pairs, None)
            if pair is None:
                self._levels.pop()
                continue
            if isinstance(pair, Difference):
                found = pair
            else:
                step, old_part, new_part = pair
                found = self._enter(old_part, new_part, level.path + step)
                if found and _is_one_of_many_numbers(new_part, level.new):
                    found = found._replace(is_single=False)
            if found:
                yield self._without_inner_steps(found)
                if is_array(level.new):
                    self._levels.pop()

    def _enter(self, old: Node, new: Node, path: str) -> Difference | None:
        """Compare two values as wholes or, if they have parts, make them the top level."""
        if self._ignored.cover(path):
            return None
        old_parts = old.parts()
        new_parts = new.parts()
        if old_parts is None or new_parts is None:
            return self._of_whole(old, new, path)
        if old.shape != new.shape:
            return _of_values(old, new, path)
        if (old.key, new.key) in self._met:
            return None
        self._met[old.key, new.key] = old, new
        if isinstance(old, LiveNode) and is_array(old) and old.digest() == new.digest():
            return None
        if isinstance(old, StoredNode) and isinstance(new, LiveNode):
            # The old one may have been stored before some names were ignored.
            old_parts = _without_names(old_parts, new.rules.left_out())
            new_parts = _without_names(new_parts, new.rules.left_out())
        self._levels.append(_Level(old, new, path, self._paired(old_parts, new_parts, path)))
        return None

    def _paired(
        self, old_parts: Iterator[Part], new_parts: Iterator[Part], path: str
    ) -> Iterator[tuple[str, Node, Node] | Difference]:
        """The parts that both values have, and a difference for each part that only one has."""
        for old_part, new_part in itertools.zip_longest(old_parts, new_parts):
            if old_part and new_part and old_part[0] == new_part[0]:
                step, old_node = old_part
                _, new_node = new_part
                yield step, old_node, new_node
                continue
            # The steps have stopped agreeing. This uses up both iterators, and so ends the loop.
            old_rest = dict(filter(None, [old_part, *old_parts]))
            new_rest = dict(filter(None, [new_part, *new_parts]))
            yield from self._paired_by_step(old_rest, new_rest, path)

    def _paired_by_step(
        self, old: dict[str, Node], new: dict[str, Node], path: str
    ) -> Iterator[tuple[str, Node, Node] | Difference]:
        """Like `_paired`, for parts that do not line up. Another order is a difference too."""
        for step, part in (old | new).items():
            if step in old and step in new:
                yield step, old[step], new[step]
            elif not self._ignored.cover(path + step):
                was = part.text if step in old else "missing"
                now = part.text if step in new else "missing"
                is_index = step[1:-1].isdecimal()
                is_single = _is_single(part) and not is_index
                yield Difference(path + step, was, now, is_single=is_single, reshapes=True)
        for first_then, first_now in zip(filter(new.get, old), filter(old.get, new), strict=True):
            if first_then != first_now:
                how = "has its keys in another order"
                yield Difference(path, f"led by {first_then}", f"led by {first_now}", how)
                return

    def _of_whole(self, old: Node, new: Node, path: str) -> Difference | None:
        """Compare two values by their digests, since at least one has no parts at hand."""
        if not (isinstance(old, StoredNode) and isinstance(new, LiveNode)):
            return None if old.digest() == new.digest() else _of_values(old, new, path)
        if old.parts() is not None:
            return _of_values(old, new, path)
        under_old_rules = self._digest(new, old.rules)
        if under_old_rules == old.digest():
            return None
        # The old digest may cover parts that are ignored in this comparison. If the value holds
        # such parts, and the two reprs agree elsewhere, those parts may be all that differs.
        names = [name for name in new.rules.ignored if name not in old.rules.ignored]
        names += self._ignored.last_steps_inside(path)
        holds_them = names and under_old_rules != self._digest(new, old.rules.ignoring(*names))
        certain = not (holds_them and _read_alike(old.text, new.text, names))
        return _of_values(old, new, path)._replace(certain=certain)

    def _digest(self, node: LiveNode, rules: Rules) -> str:
        if rules not in self._walks:
            self._walks[rules] = OrderedWalk(rules, lambdas_are_data=False)
        return self._walks[rules].fingerprint(node.value)

    def _without_inner_steps(self, difference: Difference) -> Difference:
        """Move a difference that lies in how an object is pickled up to the object itself.

        Two dates, say, are better shown whole than by the bytes that they are pickled as.
        """
        owner, found, inside = difference.path.rpartition(INNER)
        if found and not _NAME.search(inside):
            for level in self._levels:
                if level.path == owner and level.old.text != level.new.text:
                    return difference._replace(
                        path=owner,
                        old=level.old.text,
                        new=level.new.text,
                        how="",
                        is_in_bytes=False,
                        reshapes=False,
                    )
        return difference


def _without_names(parts: Iterator[Part], names: frozenset[str]) -> Iterator[Part]:
    steps = {step for name in names for step in (f".{name}", f"[{name!r}]")}
    return ((step, node) for step, node in parts if step not in steps)


def _is_single(node: Node) -> bool:
    return bool(_NUMBER_SHAPE.fullmatch(node.shape) or _OTHER_SINGLE_SHAPE.fullmatch(node.shape))


def _is_one_of_many_numbers(part: Node, whole: Node) -> bool:
    if whole.shape in _SEQUENCE_SHAPES:
        return bool(_NUMBER_SHAPE.fullmatch(part.shape))
    return is_array(whole)


def _of_values(old: Node, new: Node, path: str) -> Difference:
    """The difference of two values that are known to differ, in the texts that show it best."""
    is_old_known = bool(old.shape)  # runs in disk format 1 kept no shapes
    are_single = _is_single(old) and _is_single(new)
    is_single = are_single if is_old_known else _is_single(new)
    has_other_shape = is_old_known and old.shape != new.shape
    plain = Difference(
        path,
        old.text,
        new.text,
        is_single=is_single and new.shape not in _BYTES_SHAPES,
        reshapes=has_other_shape and not are_single,
    )
    one = old.characters
    other = new.characters
    if old.shape == new.shape and one is not None and other is not None:
        if new.shape in _BYTES_SHAPES:
            in_bytes = _at_offset(plain, one, other, as_bytes=True)
            are_few = _count_changes(one, other) <= min(_FEW_BYTES, len(one) // 3)
            return in_bytes._replace(is_single=are_few, is_in_bytes=True)
        if max(len(one), len(other)) > 4 * _CONTEXT_CHARACTERS:
            return _at_offset(plain, one, other, as_bytes=False)
    if has_other_shape and (old.text in (new.text, f"a {old.shape}") or is_array(new)):
        return plain._replace(old=_kind_in_words(old), new=_kind_in_words(new))
    if is_array(new):
        return plain._replace(old="", new="", how="holds other numbers")
    if old.text == new.text:
        how = f"differs somewhere inside, although both print as {new.text}"
        return plain._replace(old="", new="", how=how)
    return plain


def _kind_in_words(node: Node) -> str:
    return f"a {node.shape.removeprefix('builtins.')}"


def _at_offset(difference: Difference, one: str, other: str, as_bytes: bool) -> Difference:
    """Show two long texts around the first place at which they differ."""
    offset = common_length(one, other)

    def around(whole: str) -> str:
        piece = whole[max(0, offset - _CONTEXT_CHARACTERS) : offset + _CONTEXT_CHARACTERS]
        return repr(piece.encode("latin-1") if as_bytes else piece)

    return difference._replace(
        old=around(one), new=around(other), how=f"differs at offset {offset}"
    )


def _count_changes(one: str, other: str) -> int:
    """How many characters differ.

    Where the lengths differ, everything from the first change to the last is counted.
    """
    if len(one) == len(other):
        return sum(map(operator.ne, one, other))
    common_end = common_length(one[::-1], other[::-1])
    return max(len(one), len(other)) - common_length(one, other) - common_end


def _read_alike(old: str, new: str, names: list[str]) -> bool:
    """Whether two short reprs agree apart from the values of those names, as far as both go."""
    ignored = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\W?[:=]{_VALUE}")
    one, other = (ignored.sub("", text.partition("...")[0]) for text in (old, new))
    return one.startswith(other) or other.startswith(one)
