"""Texts that are run as one value, and may be meant as several."""

import re
from collections.abc import Iterator, Mapping

_NUMBER = r"\s*[-+]?[\d.]{1,30}\s*"
_RANGE = re.compile(
    rf"\{{?\s*[-+]?\d{{1,30}}\s*\.\.\.?{_NUMBER}\}}?|(?:np\.|numpy\.)?(?:a?range|linspace|logspace)\(.*"
)
_BRACKETS = {"[": "]", "(": ")", "{": "}"}


def is_range(text: str) -> bool:
    """Whether the text looks like a range, such as `1..5` or `linspace(0, 1, 5)`."""
    return bool(_RANGE.fullmatch(text))


def doubts_of_axis(name: str, values: list[str]) -> Iterator[str]:
    """Warn of a range, or of brackets round the list, among the values of one `--grid`."""
    first, last = values[0], values[-1]
    if range_text := next(filter(is_range, values), None):
        yield (
            f"In --grid {name}, {range_text} is run as one value. For several, list them, as in "
            f"--grid {name}=1,2,3 or --grid {name}=$(seq -s, 1 5)"
        )
    elif len(values) > 1 and first[:1] in _BRACKETS and _BRACKETS[first[0]] not in first:
        yield (
            f"In --grid {name}, the brackets are part of the values {first!r} and {last!r}. If "
            f"they are not meant so, write --grid {name}={','.join(values)[1:-1]}"
        )


def doubts_of_only_row(file: str, values: Mapping[str, str]) -> Iterator[str]:
    """Warn if a file's only row holds a whole column or list in one cell.

    That happens with a JSON file of one object, whose nested values are kept as JSON text.
    """
    if columns := [name for name, cell in values.items() if cell.startswith('{"0": ')]:
        yield (
            f"{file} is run as one row, whose {columns[0]} is a whole column. In pandas, save it "
            'with to_json(orient="records") or to_csv(index=False).'
        )
    elif lists := [name for name, cell in values.items() if cell.startswith("[")]:
        yield (
            f"{file} is run as one row, whose {lists[0]} is a whole list. For every combination, "
            f"write --grid {lists[0]}=A,B for each name. For a table, write an object for each row."
        )
