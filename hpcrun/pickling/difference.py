"""The first difference between two outlines, as a path with both values."""

import itertools
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcrun.pickling.fingerprint import OrderedWalk
from hpcrun.pickling.outline import INNER, LiveNode, Node, StoredNode

_AROUND = 12  # characters shown on each side of an offset
_VALUE = r"(?:[^,(){}\[\]]|[({\[][^)}\]]*[)}\]])*"  # in a repr: up to a comma or bracket that is not its own
_NAME = re.compile(r"\.(\w+)|\['([^']+)'\]")


class Difference(NamedTuple):
    """`old` and `new` are never equal. Where no two texts show it, they are empty and `how` says what differs."""

    path: str
    old: str
    new: str
    how: str = ""
    # False inside a part that was too large to keep, and that holds a name which has been ignored only since.
    certain: bool = True

    def __str__(self) -> str:
        return self.spelled("was", "is")

    def spelled(self, first: str, second: str) -> str:
        values = f"{first} {self.old}, and {second} {self.new}" if self.old != self.new else ""
        return f"{self.path} {': it '.join(filter(None, (self.how, values)))}"

    def last_name(self) -> str | None:
        """The innermost attribute or key on the path, for `--ignore`."""
        return next((attribute or key for attribute, key in reversed(_NAME.findall(self.path))), None)


def first_difference(old: Node, new: Node, path: str) -> Difference | None:
    """A certain one if there is any."""
    uncertain = None
    for difference in _Comparison().differences(old, new, path):
        if difference.certain:
            return difference
        uncertain = uncertain or difference
    return uncertain


def common_length(one: str, other: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


class _Comparison:
    def __init__(self) -> None:
        self._met: dict[tuple[int, int], object] = {}  # pairs, which are held lest an id recur
        self._walks: dict[Any, OrderedWalk] = {}

    def differences(self, old: Node, new: Node, path: str) -> Iterator[Difference]:
        """Depth first, with a stack of its own, since values can be nested deeper than calls."""
        stack: list[tuple[Node, Node, str, Iterator[Any]]] = []
        yield from self._enter(old, new, path, stack)
        while stack:
            old, new, path, pairs = stack[-1]
            if (pair := next(pairs, None)) is None:
                stack.pop()
                continue
            (old_step, old_part), (new_step, new_part) = pair
            if old_step != new_step:
                yield _unpaired(path, pair, pairs)
                return
            for difference in self._enter(old_part, new_part, path + old_step, stack):
                yield _without_inner_steps(difference, stack)

    def _enter(self, old: Node, new: Node, path: str, stack: list[Any]) -> Iterator[Difference]:
        old_parts, new_parts = old.parts(), new.parts()
        if old_parts is None or new_parts is None:
            if difference := self._of_whole(old, new, path):
                yield difference
        elif old.shape != new.shape:
            yield _of_values(old, new, path)
        elif (old.key, new.key) not in self._met:
            self._met[old.key, new.key] = old, new
            if isinstance(old, StoredNode) and isinstance(new, LiveNode):  # kept before some names were ignored
                steps = {form for name in new.rules.left_out() for form in (f".{name}", f"[{name!r}]")}
                old_parts, new_parts = ((p for p in parts if p[0] not in steps) for parts in (old_parts, new_parts))
            if not (isinstance(old, LiveNode) and old.is_array and old.digest() == new.digest()):
                stack.append((old, new, path, itertools.zip_longest(old_parts, new_parts, fillvalue=("", None))))

    def _of_whole(self, old: Node, new: Node, path: str) -> Difference | None:
        if not (isinstance(old, StoredNode) and isinstance(new, LiveNode)):
            return None if old.digest() == new.digest() else _of_values(old, new, path)
        if old.parts() is not None:
            return _of_values(old, new, path)
        as_then = self._digest(new, old.rules)
        if as_then == old.digest():
            return None
        names = [name for name in new.rules.ignored if name not in old.rules.ignored]
        holds_them = names and as_then != self._digest(new, old.rules._replace(ignored=new.rules.ignored))
        certain = not (holds_them and _read_alike(old.text, new.text, names))
        return _of_values(old, new, path)._replace(certain=certain)

    def _digest(self, node: LiveNode, rules: Any) -> str:
        if rules not in self._walks:
            self._walks[rules] = OrderedWalk(rules, lambdas_are_data=False)
        return self._walks[rules].fingerprint(node.value)


def _of_values(old: Node, new: Node, path: str) -> Difference:
    if old.shape == new.shape and (one := old.characters) is not None and (other := new.characters) is not None:
        offset = common_length(one, other)
        if old.shape != "builtins.str" or max(len(one), len(other)) > 4 * _AROUND:
            pieces = [whole[max(0, offset - _AROUND) : offset + _AROUND] for whole in (one, other)]
            shown = [repr(piece if old.shape == "builtins.str" else piece.encode("latin-1")) for piece in pieces]
            return Difference(path, shown[0], shown[1], f"differs at offset {offset}")
    if old.shape and old.shape != new.shape and (old.text == new.text or old.text == f"a {old.shape}"):
        return Difference(path, f"a {old.shape.removeprefix('builtins.')}", f"a {new.shape.removeprefix('builtins.')}")
    if old.text == new.text:
        return Difference(path, "", "", f"differs somewhere inside, although both print as {new.text}")
    return Difference(path, old.text, new.text)


def _unpaired(path: str, pair: Any, rest: Iterator[Any]) -> Difference:
    """The two have other parts from here on."""
    old, new = (dict(side) for side in zip(pair, *rest, strict=True))
    for step in filter(None, old | new):
        if step not in old or step not in new:
            was, now = (side[step].text if step in side else "missing" for side in (old, new))
            return Difference(path + step, was, now)
    return Difference(path, f"led by {pair[0][0]}", f"led by {pair[1][0]}", "has its keys in another order")


def _without_inner_steps(difference: Difference, stack: list[Any]) -> Difference:
    """Two dates, say, are better shown whole than by the bytes that they are pickled as."""
    owner, found, inside = difference.path.rpartition(INNER)
    if found and not _NAME.search(inside):
        for old, new, path, _ in stack:
            if path == owner and old.text != new.text:
                return Difference(path, old.text, new.text, certain=difference.certain)
    return difference


def _read_alike(old: str, new: str, names: list[str]) -> bool:
    """Whether two short reprs agree apart from the values of those names, as far as both go."""
    ignored = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\W?[:=]{_VALUE}")
    one, other = (ignored.sub("", text.partition("...")[0]) for text in (old, new))
    return one.startswith(other) or other.startswith(one)
