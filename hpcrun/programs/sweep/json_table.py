"""A sweep's rows from JSON objects: an array of them, or one on each line."""

import io
import json
import re
from collections.abc import Iterator

from hpcrun.programs.sweep.placeholders import Placeholders
from hpcrun.programs.sweep.rows import BadLine, TableRow

_BETWEEN_ITEMS = re.compile(r"\s*,?\s*")
# NUL, and the surrogates apart from those by which Python spells bytes that are not UTF-8.
_NOT_IN_ARGUMENTS = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
_ONE_ON_EACH_LINE = "JSON Lines has a whole object on each line"


def is_blank_or_comment(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", "//"))


def from_lines(text: str, placeholders: Placeholders) -> Iterator[TableRow]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not is_blank_or_comment(line):
            yield _row(line, number, placeholders)


def from_array(text: str, start: int, placeholders: Placeholders) -> Iterator[TableRow]:
    """The rows of a JSON array, whose first object is at the offset `start`.

    The objects are decoded one by one, so that each row knows its line.
    """
    decoder = json.JSONDecoder()
    line = text.count("\n", 0, start) + 1
    while not text.startswith("]", start):
        try:
            _, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"this is not a JSON array of objects: {_cause(error)}"
            raise BadLine(error.lineno, problem) from None
        except (ValueError, RecursionError):
            raise BadLine(line, "this is not a JSON array of objects") from None
        yield _row(text[start:end], line, placeholders)
        between = _BETWEEN_ITEMS.match(text, end)
        assert between  # the pattern matches an empty text too
        line += text.count("\n", start, between.end())
        start = between.end()
    if text[start + 1 :].strip():
        raise BadLine(line, "there is more after the JSON array. Remove it")


def _row(text: str, line: int, placeholders: Placeholders) -> TableRow:
    names, values = _names_and_values(text, line)
    row = dict(zip(placeholders.respell(names, line), values, strict=True))
    for name in placeholders.required:
        if name not in row:
            raise BadLine(line, f"there is no {name!r} for {{{name}}}, only {', '.join(row)}")
        if unfit := _NOT_IN_ARGUMENTS.search(row[name]):
            problem = f"{name} holds the character {unfit[0]!r}, which no argument can. Remove it"
            raise BadLine(line, problem)
    return TableRow(line, row)


def _names_and_values(text: str, line: int) -> tuple[list[str], list[str]]:
    """One object's pairs. A number stays as typed, and a name that stands twice is kept."""
    try:
        parsed = json.loads(text)
        if not isinstance(parsed, dict):
            raise BadLine(line, f"this is not one JSON object. {_ONE_ON_EACH_LINE}")
        as_typed = json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=list
        )
        names = []
        values = []
        for name, item in as_typed:
            names.append(name)
            values.append(item if isinstance(item, str) else json.dumps(parsed[name]))
    except RecursionError:
        raise BadLine(line, "this is nested too deeply") from None
    except json.JSONDecodeError as error:
        problem = f"this is not one JSON object: {_cause(error)}. {_ONE_ON_EACH_LINE}"
        raise BadLine(line, problem) from None
    except ValueError:
        raise BadLine(line, "a number has too many digits. Put it in quotes") from None
    return names, values


def _cause(error: json.JSONDecodeError) -> str:
    """What is wrong with the JSON, in words for the user."""
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos :].strip()
    ends_after_comma = before.endswith(",") and after.startswith(("}", "]"))
    names_the_comma = "trailing comma" in error.msg  # as Python does from 3.13 on
    if ends_after_comma or names_the_comma or after == ",":
        return "it has a comma too many"
    return f"{error.msg.removesuffix(' at')} at column {error.colno}"
