"""Noticing that a script's ranks give `restore` or `loop` another default than they began with."""

import itertools
from typing import Any

from hpcrun.identity import outline
from hpcrun.identity.difference import differences
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.pickling import rules

_OUTLINE_NODES = 2_000
_MOST_NAMED = 5  # the most differences that a warning names


def outline_of(default: Any) -> bytes:
    """The stored outline of a default.

    It is empty if the default cannot be taken apart, as may happen with a sharded model. That is no
    error, since the outline serves only a warning.
    """
    try:
        return outline.store(default, rules.current(), _OUTLINE_NODES, elements=False)
    except Exception:
        return b""


def warning(earlier: bytes, default: Any) -> str | None:
    """A warning if `default` differs from the one whose outline is `earlier`, and else None."""
    if not (present := outline_of(default)):
        return None
    nodes = outline.StoredNode.load(earlier), outline.StoredNode.load(present)
    found = differences(*nodes, "state", IgnoredPaths(rules.current().ignored))
    paths = [difference.path for difference in itertools.islice(found, _MOST_NAMED)]
    if not paths:
        return None
    return (
        "The default given to restore() or loop() differs from the one that the ranks began with, "
        f"in {', '.join(paths)}. They go on from their checkpoint, with the values that are in "
        "there. To start from the new default, resume with --from-top."
    )
