"""DEAP's genetic programming."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from hpcrun.libraries.base import Library, is_heap_type
from hpcrun.system import patches


class _SetOfTypes(set[Any]):
    """Replaces `set` in `deap.gp`, to give an intersection of classes a repeatable order.

    Typed crossover draws from a set of classes, whose order would follow their addresses.
    """

    def intersection(self, *others: Iterable[Any]) -> Any:
        common = super().intersection(*others)
        # Built-in types alone need no sorting. They lie at the same place in their memory page in
        # every process, so their order is repeatable.
        if any(isinstance(one, type) and is_heap_type(one) for one in common):
            return dict.fromkeys(sorted(common, key=repr)).keys()
        return common


class Deap(Library):
    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        patches.DEAP_SET.apply(sys.modules["deap.gp"], _SetOfTypes)


LIBRARY = Deap()
