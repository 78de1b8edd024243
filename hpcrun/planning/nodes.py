"""Telling a node that is at fault from an evaluation that is."""

from collections import defaultdict
from collections.abc import Collection

QUICK_FAILURE_S = 10.0  # a failure this soon may be the node's, as for want of a mount or a licence
_FAILURES_IN_A_ROW = 3


class NodeHealth:
    """Leaves a node out after several quick failures, if one of those then works elsewhere."""

    def __init__(self) -> None:
        self.left_out: set[int] = set()
        # By node, the evaluations that have failed there quickly since its last success.
        self._failed: defaultdict[int, set[int]] = defaultdict(set)
        # The nodes for which one of those evaluations has since succeeded on another node.
        self._worked_elsewhere: set[int] = set()

    def fail(self, id: int, nodes: Collection[int]) -> list[int]:
        """Note an evaluation's quick failure on these nodes. Returns the nodes newly left out."""
        for node in nodes:
            self._failed[node].add(id)
        return self._newly_left_out()

    def succeed(self, id: int, nodes: Collection[int]) -> list[int]:
        """Note an evaluation's success on these nodes. Returns the nodes newly left out."""
        for node in nodes:
            self._failed.pop(node, None)
            self._worked_elsewhere.discard(node)
        self._worked_elsewhere.update(node for node, ids in self._failed.items() if id in ids)
        return self._newly_left_out()

    def _newly_left_out(self) -> list[int]:
        suspects = sorted(self._worked_elsewhere - self.left_out)
        found = [node for node in suspects if len(self._failed[node]) >= _FAILURES_IN_A_ROW]
        self.left_out.update(found)
        return found
