"""Comparing two copies of a run by their journals: the same, ahead, behind or forked."""

from collections.abc import Sequence
from enum import Enum

from hpcrun.store.journal import Stretch


class Relation(Enum):
    SAME = "the same as"
    AHEAD = "further along than"
    BEHIND = "behind"
    FORKED = "forked from"


def relate(ours: Sequence[Stretch], theirs: Sequence[Stretch]) -> Relation:
    """How our copy stands to theirs."""
    if _leads_to(theirs, ours):
        return Relation.SAME if _leads_to(ours, theirs) else Relation.AHEAD
    return Relation.BEHIND if _leads_to(ours, theirs) else Relation.FORKED


def _leads_to(early: Sequence[Stretch], late: Sequence[Stretch]) -> bool:
    """Whether one history is the beginning of another, or all of it."""
    if len(early) > len(late):
        return False
    for one, other in zip(early, late, strict=False):
        # A token that damage has made unreadable is unknown, and not different.
        has_other_token = one.token and other.token and one.token != other.token
        if one.attempt != other.attempt or has_other_token:
            return False
        may_have_grown = one is early[-1]
        if one.size > other.size or (one.size < other.size and not may_have_grown):
            return False
    return True
