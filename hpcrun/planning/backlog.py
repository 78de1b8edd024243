"""Evaluations that wait to start, with the oldest of them sorted by size."""

import itertools
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from hpcrun.planning.costs import CostModel
from hpcrun.planning.evaluation import Evaluation

WINDOW = 2048  # how many of a backlog's oldest evaluations the planner looks at


class _Sized(NamedTuple):
    """An evaluation in the window. Of two with one size, the older sorts last."""

    size: float
    minus_id: int
    evaluation: Evaluation


class Backlog:
    """The waiting evaluations of one pool, function and need.

    The planner chooses by size only within a window of the oldest. That keeps a decision cheap,
    however much waits behind it.
    """

    def __init__(self, costs: CostModel) -> None:
        # Those that were cut or paused before, and so are first in line.
        self.begun: OrderedDict[int, Evaluation] = OrderedDict()
        self._window: OrderedDict[int, _Sized] = OrderedDict()  # by id
        self._by_size: list[_Sized] = []  # the same ones, sorted
        self._behind: OrderedDict[int, Evaluation] = OrderedDict()  # not yet in the window
        self._costs = costs
        # Evaluations enter the window only once sizes can differ. Until then this is a plain queue.
        self._sizes_differ = bool(costs.terms)

    def __len__(self) -> int:
        return len(self.begun) + len(self._window) + len(self._behind)

    def __iter__(self) -> Iterator[Evaluation]:
        return itertools.chain(self.begun.values(), self._never_started())

    def add(self, evaluation: Evaluation) -> None:
        if evaluation.at_least_s or evaluation.banked_s:
            self.begun[evaluation.id] = evaluation
            return
        self._behind[evaluation.id] = evaluation
        if self._sizes_differ or evaluation.cost is not None:
            self._fill_window()

    def remove(self, id: int) -> Evaluation | None:
        """Take the evaluation out, and return it. None if it is not here."""
        sized = self._window.pop(id, None)
        if sized is None:
            return self._behind.pop(id, None) or self.begun.pop(id, None)
        del self._by_size[bisect_left(self._by_size, (sized.size, sized.minus_id))]
        self._fill_window()
        return sized.evaluation

    def resize(self, costs: CostModel) -> None:
        """Sort the window anew, if this is another model of the sizes."""
        if costs is self._costs:
            return
        self._costs = costs
        for id, sized in list(self._window.items()):
            self._window[id] = sized._replace(size=costs.of(sized.evaluation))
        self._by_size = sorted(self._window.values())
        if costs.terms:
            self._fill_window()

    def oldest(self) -> Evaluation | None:
        """The oldest that never started."""
        return next(self._never_started(), None)

    def largest(self, at_most: float) -> Evaluation | None:
        """The largest of that size or less, and the oldest among equals."""
        index = bisect_right(self._by_size, (at_most, 1))  # 1 is above every `minus_id`
        return self._by_size[index - 1].evaluation if index else None

    def smallest(self) -> Evaluation | None:
        if not self._by_size:
            return self.oldest()
        return self.largest(self._by_size[0].size)

    def _never_started(self) -> Iterator[Evaluation]:
        if not self._window:  # for speed: this runs for every evaluation
            return iter(self._behind.values())
        in_window = (sized.evaluation for sized in self._window.values())
        return itertools.chain(in_window, self._behind.values())

    def _fill_window(self) -> None:
        self._sizes_differ = True
        while self._behind and len(self._window) < WINDOW:
            id, evaluation = self._behind.popitem(last=False)
            self._window[id] = _Sized(self._costs.of(evaluation), -id, evaluation)
            insort(self._by_size, self._window[id])
