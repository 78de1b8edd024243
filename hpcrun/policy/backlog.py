"""Tasks that wait to start, with the oldest of them sorted by size."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterator

from hpcrun.policy.sizes import Sizes, Task

WINDOW = 2048


class Backlog:
    """Choosing within a window keeps a decision cheap, however much waits behind it."""

    def __init__(self) -> None:
        self.begun: OrderedDict[int, Task] = OrderedDict()  # cut or paused before, and so first in line
        self._window: OrderedDict[int, tuple[float, int, Task]] = OrderedDict()
        self._by_size: list[tuple[float, int, Task]] = []
        self._behind: OrderedDict[int, Task] = OrderedDict()
        self._sizes = Sizes()

    def __len__(self) -> int:
        return len(self.begun) + len(self._window) + len(self._behind)

    def __iter__(self) -> Iterator[Task]:
        yield from self.begun.values()
        yield from (task for _, _, task in self._window.values())
        yield from self._behind.values()

    def add(self, task: Task) -> None:
        if task.at_least_s or task.banked_s:
            self.begun[task.id] = task
        elif len(self._window) < WINDOW:
            entry = self._window[task.id] = self._sizes.of(task), -task.id, task
            insort(self._by_size, entry)
        else:
            self._behind[task.id] = task

    def remove(self, id: int) -> Task | None:
        if (entry := self._window.pop(id, None)) is None:
            return self.begun.pop(id, None) or self._behind.pop(id, None)
        del self._by_size[bisect_left(self._by_size, entry[:2])]
        if self._behind:
            self.add(self._behind.popitem(last=False)[1])
        return entry[2]

    def resize(self, sizes: Sizes) -> None:
        if sizes is not self._sizes:
            self._sizes = sizes
            for id, (_, order, task) in list(self._window.items()):
                self._window[id] = sizes.of(task), order, task
            self._by_size = sorted(self._window.values())

    def oldest(self) -> Task | None:
        """The oldest that never started."""
        return next(iter(self._window.values()))[2] if self._window else None

    def largest(self, at_most: float) -> Task | None:
        """The oldest among equals."""
        index = bisect_right(self._by_size, (at_most, 1))
        return self._by_size[index - 1][2] if index else None

    def smallest(self) -> Task | None:
        return self.largest(self._by_size[0][0]) if self._by_size else None
