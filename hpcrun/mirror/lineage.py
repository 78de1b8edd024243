"""How two copies of a run stand to each other."""

from collections.abc import Sequence
from enum import Enum

from hpcrun.store.journal import Stretch


class Relation(Enum):
    SAME = "the same as"
    AHEAD = "further along than"
    BEHIND = "behind"
    FORKED = "forked from"


def relate(ours: Sequence[Stretch], theirs: Sequence[Stretch]) -> Relation:
    def leads_to(early: Sequence[Stretch], late: Sequence[Stretch]) -> bool:
        if not early or len(early) > len(late):
            return not early
        pairs = list(zip(early, late, strict=False))
        # A token that damage has made unreadable is unknown, not different.
        same = all(a.attempt == b.attempt and (a.token == b.token or "" in (a.token, b.token)) for a, b in pairs)
        return same and all(a.size == b.size for a, b in pairs[:-1]) and pairs[-1][0].size <= pairs[-1][1].size

    if leads_to(theirs, ours):
        return Relation.SAME if leads_to(ours, theirs) else Relation.AHEAD
    return Relation.BEHIND if leads_to(ours, theirs) else Relation.FORKED
