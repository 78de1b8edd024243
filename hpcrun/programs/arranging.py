"""Which recorded evaluation each row of a changed table is, going by what the rows hold."""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple


class Arrangement(NamedTuple):
    ids: list[int]  # of the rows, in the table's order
    new: list[int]  # the positions of the rows that must run
    replaced: list[int]  # the ids of recorded evaluations that no row is any more


def arrange(rows: Sequence[Hashable], recorded: Mapping[int, Hashable], next_id: int) -> Arrangement:
    """`recorded` is in the order of the table as it was. An edited row takes over the id of a row that has gone."""
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    # Of equal rows, those that have stayed in their place keep their ids.
    stayed = {
        position: id
        for position, (row, (id, was)) in enumerate(zip(rows, recorded.items(), strict=False))
        if row == was
    }
    for position, (id, was) in enumerate(recorded.items()):
        if position not in stayed:
            waiting[was].append(id)
    for position, row in enumerate(rows):
        if position not in stayed and waiting.get(row):
            stayed[position] = waiting[row].popleft()
    kept = set(stayed.values())
    replaced = [id for id in recorded if id not in kept]
    free = itertools.chain(replaced, itertools.count(next_id))
    ids = [stayed[position] if position in stayed else next(free) for position in range(len(rows))]
    return Arrangement(ids, [position for position in range(len(rows)) if position not in stayed], replaced)
