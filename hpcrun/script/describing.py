"""Recording enough of a function's bound data to point at a difference in a later attempt."""

from collections import Counter

from hpcrun.model.records import Bound
from hpcrun.pickling import rules
from hpcrun.pickling.preview import short_repr
from hpcrun.script.links import Link
from hpcrun.script.submissions import Callee

# Data that changes with every call gets ever smaller outlines, or they would outweigh the results.
_FIRST_NODES = 5000
_LEAST_NODES = 40
_SHORT = 40  # a string of up to this length is whole in its short repr


class Describer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._described: set[str] = set()  # the fingerprints of whole bound data
        self._outlined: set[str] = set()  # and those of its parts
        self._versions: Counter[tuple[str, str]] = Counter()  # how many outlines each function's part has had

    def describe(self, callee: Callee) -> None:
        if not callee.bound or callee.bound in self._described:
            return
        self._described.add(callee.bound)
        parts, outlines = {}, {}
        for part, digest in callee.fingerprints.items():
            value = callee.parts[part]
            parts[part] = [digest, short_repr(value)]
            if digest not in self._outlined and not _repr_says_all(value):
                from hpcrun.pickling import outline

                self._outlined.add(digest)
                self._versions[callee.name, part] += 1
                nodes = max(_LEAST_NODES, _FIRST_NODES // self._versions[callee.name, part] ** 2)
                outlines[digest] = self._link.put(outline.store(value, rules.current, nodes))
        self._link.send(Bound(callee.bound, parts, outlines))


def _repr_says_all(value: object) -> bool:
    return type(value) in (int, float, bool, type(None)) or (type(value) is str and len(value) <= _SHORT)
