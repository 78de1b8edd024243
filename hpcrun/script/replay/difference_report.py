"""Showing differences to the user, with the narrowest values of `--ignore` that get past them."""

import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable

from hpcrun.identity.difference import Difference
from hpcrun.identity.paths import ANY_INDEX, without_quotes

MOST_DIFFERENCES = 5000  # the search ends once it has found so many
_MOST_SHOWN = 20
_MOST_ALIKE = 3  # more that differ only in an index are shown, and ignored, as one
_EARLIEST_TIME_OF_DAY = 1.5e9  # in seconds since 1970
_LATEST_TIME_OF_DAY = 4e9
_INDEX = re.compile(r"\[\d+\]")
_LAST_INDEX = re.compile(r"\[\d+\]$")


def collected(found: Iterable[Difference]) -> list[Difference]:
    """The first difference at each path."""
    by_path: dict[str, Difference] = {}
    for difference in itertools.islice(found, MOST_DIFFERENCES):
        by_path.setdefault(difference.path, difference)
    return list(by_path.values())


def listed(found: list[Difference], first: str = "was", second: str = "is") -> list[str]:
    """A line for each difference, or for each group of like ones.

    `first` and `second` are the verbs that stand before the two values.
    """
    groups = _grouped(found)
    lines = []
    for path, group in itertools.islice(groups.items(), _MOST_SHOWN):
        line = group[0].spelled(first, second)
        if len(group) > 1:
            line += f" ({len(group) - 1:,} more of {path} differ)"
        lines.append(line)
    if len(groups) > _MOST_SHOWN:
        lines.append(f"{len(groups) - _MOST_SHOWN:,} other parts differ too")
    return lines


def paths_to_ignore(found: list[Difference]) -> list[str]:
    """Paths that cover these differences and nothing else.

    Empty unless the differences are few, and each is of a single value.
    """
    groups = _grouped(found)
    if len(groups) > _MOST_SHOWN or len(found) >= MOST_DIFFERENCES:
        return []
    if not all(difference.is_single for difference in found):
        return []
    if any(len(group) > 1 and _may_be_weight(group[0]) for group in groups.values()):
        return []
    # Several items of one sequence are more likely a genome or a point than several time stamps.
    item_paths = [one.path for one in found if _LAST_INDEX.search(one.path)]
    sequences = {_INDEX.sub("[]", path) for path in item_paths}
    if len(sequences) < len(item_paths):
        return []
    return [without_quotes(path) for path in groups]


def as_options(paths: Iterable[str]) -> str:
    return " ".join(f"--ignore {shlex.quote(path)}" for path in paths)


def _may_be_weight(difference: Difference) -> bool:
    """Whether one of many like parts may be a model's weight: a number that is no time stamp."""
    return any(
        not _EARLIEST_TIME_OF_DAY < number < _LATEST_TIME_OF_DAY for number in difference.numbers
    )


def _grouped(found: list[Difference]) -> dict[str, list[Difference]]:
    """The differences by path, with a wildcard for each index where a path stands for several."""
    alike = defaultdict(list)
    for difference in found:
        alike[_INDEX.sub(f"[{ANY_INDEX}]", difference.path)].append(difference)
    groups = {}
    for pattern, group in alike.items():
        if len(group) > _MOST_ALIKE:
            groups[pattern] = group
        else:
            groups |= {difference.path: [difference] for difference in group}
    return groups
