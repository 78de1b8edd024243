"""Recording enough of a function's bound data to point at a difference in a later attempt."""

from collections import Counter

from hpcrun.identity.binding import labels
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.model.records import Bound
from hpcrun.pickling import rules
from hpcrun.pickling.preview import short_repr
from hpcrun.script.client.links import Link
from hpcrun.script.client.submissions import Callee

# Data that changes with every call gets ever smaller outlines, or they would outweigh the results.
_FIRST_NODES = 5000
_LEAST_NODES = 40
_SHORT = 40  # a string of up to this length is whole in its short repr


class Describer:
    """Sends a `Bound` record for each new set of bound data."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._described: set[str] = set()  # the fingerprints of whole bound data
        self._outlined: set[str] = set()  # the fingerprints of the parts that have outlines
        self._outline_counts: Counter[tuple[str, str]] = Counter()  # by function and part

    def describe(self, callee: Callee) -> None:
        if not callee.bound or callee.bound in self._described:
            return
        self._described.add(callee.bound)
        parts = {}
        outlines = {}
        for part, digest in callee.fingerprints.items():
            value = callee.parts[part]
            parts[part] = [digest, short_repr(value)]
            if digest not in self._outlined and not _repr_says_all(value):
                self._outlined.add(digest)
                outlines[digest] = self._link.put(self._outline(callee, part))
        self._link.send(Bound(callee.bound, parts, outlines))

    def _outline(self, callee: Callee, part: str) -> bytes:
        from hpcrun.identity import outline

        self._outline_counts[callee.name, part] += 1
        nodes = max(_LEAST_NODES, _FIRST_NODES // self._outline_counts[callee.name, part] ** 2)
        label = labels(callee.function)[part]
        ignored = IgnoredPaths(rules.current().ignored, callee.name)
        with callee.reductions:
            return outline.store(callee.parts[part], rules.current(), nodes, label, ignored)


def _repr_says_all(value: object) -> bool:
    if type(value) is str:
        return len(value) <= _SHORT
    return type(value) in (int, float, bool, type(None))
