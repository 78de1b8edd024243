"""Which recorded evaluation each row of a changed table is, going by what the rows hold."""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple


class Arrangement(NamedTuple):
    ids: list[int]  # each row's id, in the table's order
    new: list[int]  # the positions of the rows that must run
    replaced: list[int]  # the ids of recorded evaluations that no row is any more


def arrange(
    rows: Sequence[Hashable],
    recorded: Mapping[int, Hashable],
    next_id: int,
    by_position: bool = False,
    settled: Mapping[int, int] | None = None,
) -> Arrangement:
    """Give each row the id of an equal recorded row, or else an id under which it must run.

    `recorded` has the old rows by their ids, in the order of the table as it was. A new or edited
    row takes over the id of a row that has gone, or else gets one from `next_id` on.

    With `by_position` the program may look its row up by its id, so a new row's id is its position.
    `settled` has the ids, by position, of the rows that have been matched already.
    """
    # Of several equal rows, those that are still in their place keep their ids.
    id_at = dict(settled or {})  # by the row's position
    settled_ids = set(id_at.values())
    displaced_ids: defaultdict[Hashable, deque[int]] = defaultdict(deque)  # by what the row holds
    for position, (id, old_row) in enumerate(recorded.items()):
        if id in settled_ids:
            continue
        if position < len(rows) and rows[position] == old_row and position not in id_at:
            id_at[position] = id
        else:
            displaced_ids[old_row].append(id)

    new = []
    for position, row in enumerate(rows):
        if position in id_at:
            continue
        if displaced_ids.get(row):
            id_at[position] = displaced_ids[row].popleft()
        else:
            new.append(position)

    kept = set(id_at.values())
    replaced = [id for id in recorded if id not in kept]
    free_ids: Iterator[int] = itertools.chain(replaced, itertools.count(next_id))
    if by_position and all(position == id for position, id in id_at.items()):
        free_ids = iter(new)
    id_at.update(zip(new, free_ids, strict=False))
    ids = [id_at[position] for position in range(len(rows))]
    return Arrangement(ids, new, replaced)
