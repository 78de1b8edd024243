"""Evaluations that wait to start, with the oldest of them sorted by size."""

import itertools
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterator

from hpcrun.planning.sizes import Evaluation, Sizes

WINDOW = 2048


class Backlog:
    """Choosing within a window keeps a decision cheap, however much waits behind it."""

    def __init__(self, sizes: Sizes) -> None:
        self.begun: OrderedDict[int, Evaluation] = OrderedDict()  # cut or paused before, and so first in line
        # Evaluations enter the window only once sizes can differ. Until then this is a plain queue.
        self._window: OrderedDict[int, tuple[float, int, Evaluation]] = OrderedDict()
        self._by_size: list[tuple[float, int, Evaluation]] = []
        self._behind: OrderedDict[int, Evaluation] = OrderedDict()
        self._sizes = sizes
        self._sized = bool(sizes.terms)

    def __len__(self) -> int:
        return len(self.begun) + len(self._window) + len(self._behind)

    def __iter__(self) -> Iterator[Evaluation]:
        return itertools.chain(self.begun.values(), self._fresh())

    def add(self, evaluation: Evaluation) -> None:
        if evaluation.at_least_s or evaluation.banked_s:
            self.begun[evaluation.id] = evaluation
            return
        self._behind[evaluation.id] = evaluation
        if self._sized or evaluation.cost is not None:
            self._fill()

    def remove(self, id: int) -> Evaluation | None:
        if (entry := self._window.pop(id, None)) is None:
            return self._behind.pop(id, None) or self.begun.pop(id, None)
        del self._by_size[bisect_left(self._by_size, entry[:2])]
        self._fill()
        return entry[2]

    def resize(self, sizes: Sizes) -> None:
        if sizes is not self._sizes:
            self._sizes = sizes
            for id, (_, order, evaluation) in list(self._window.items()):
                self._window[id] = sizes.of(evaluation), order, evaluation
            self._by_size = sorted(self._window.values())
            if sizes.terms:
                self._fill()

    def oldest(self) -> Evaluation | None:
        """The oldest that never started."""
        return next(self._fresh(), None)

    def largest(self, at_most: float) -> Evaluation | None:
        """The oldest among equals."""
        index = bisect_right(self._by_size, (at_most, 1))
        return self._by_size[index - 1][2] if index else None

    def smallest(self) -> Evaluation | None:
        return self.largest(self._by_size[0][0]) if self._by_size else self.oldest()

    def _fresh(self) -> Iterator[Evaluation]:
        return itertools.chain((evaluation for _, _, evaluation in self._window.values()), self._behind.values())

    def _fill(self) -> None:
        self._sized = True
        while self._behind and len(self._window) < WINDOW:
            id, evaluation = self._behind.popitem(last=False)
            entry = self._window[id] = self._sizes.of(evaluation), -id, evaluation
            insort(self._by_size, entry)
