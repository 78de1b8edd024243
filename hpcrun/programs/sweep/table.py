"""Reading a sweep's file, as people save it: a table in some format, or a list of commands."""

import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from hpcrun.model.errors import HpcrunError
from hpcrun.programs.sweep import delimited_table, json_table
from hpcrun.programs.sweep.placeholders import Placeholders
from hpcrun.programs.sweep.rows import MOST_ROWS, BadLine, Rows, TableRow

_JSON_START = re.compile(r"""\s*(?P<array>\[\s*)?\{\s*["']""")
_YAML_START = re.compile(r"- +[\w\"']+: ")


def from_commands(data: bytes, name: str) -> Rows:
    """A row for each line that is not blank or a comment, with the one column `command`."""
    rows = _limited(_commands(_decode(data, name), name), name)
    if not rows:
        raise HpcrunError(
            f"{name} has only comments and blank lines. A sweep needs at least one command."
        )
    return rows


def _commands(text: str, name: str) -> Iterator[TableRow]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        command = line.strip()
        if not command or command.startswith("#"):
            continue
        if command.endswith("\\"):
            raise HpcrunError(
                f"{name}, line {number}: it ends in a backslash. Put each command on one line."
            )
        yield TableRow(number, {"command": command})


def from_file(
    data: bytes,
    name: str,
    wanted: Collection[str],
    optional: Collection[str] = (),
    columns: Sequence[str] = (),
) -> Rows:
    """The rows of a table in JSON, JSON Lines, or text with separators.

    `wanted` are the sweep's placeholders, and `optional` the names in braces in input decks, each
    of which may be a placeholder or the deck's own text. With `columns` the table has no header.
    """
    text = _without_fence(_decode(data, name))
    if not text.strip():
        raise HpcrunError(f"{name} is empty. A sweep needs at least one row.")
    try:
        found = _rows_by_format(text, name, Placeholders(wanted, optional), columns)
        rows = _limited(found, name)
    except BadLine as bad:
        raise HpcrunError(f"{name}, line {bad.line}: {bad.problem}.") from None
    if not rows:
        raise HpcrunError(f"{name} has 0 rows below its header. A sweep needs at least one.")
    return rows


def _rows_by_format(
    text: str, name: str, placeholders: Placeholders, columns: Sequence[str]
) -> Iterator[TableRow]:
    content_at = _end_of_preamble(text)
    json_start = _JSON_START.match(text, content_at)
    if json_start and json_start["array"]:
        return json_table.from_array(text, json_start.end("array"), placeholders)
    if json_start:
        return json_table.from_lines(text, placeholders)
    if _YAML_START.match(text, content_at) or name.lower().endswith((".yaml", ".yml")):
        raise HpcrunError(
            f"{name} looks like YAML, which is not read. Save the table as CSV or as JSON."
        )
    return delimited_table.read(text, placeholders, columns)


def _decode(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HpcrunError(
            f"{name}, line {line}: this is not UTF-8 text. Save the table as CSV UTF-8."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise HpcrunError(
            f"{name}, line {line}: it holds a NUL character. "
            "Remove that, or save the table as CSV UTF-8."
        )
    # Where files were joined, each has brought its byte-order mark, so those are removed too.
    return text.replace("\n\ufeff", "\n")


def _without_fence(text: str) -> str:
    """The text without the two lines of backticks round a table that was copied from Markdown.

    They become blank lines, so that the other lines keep their numbers.
    """
    opening = re.match(r"(?P<space>\s*)```\w*(?=\s)", text)
    if opening:
        inside = text[opening.end() :].rstrip()
        if inside.endswith("```"):
            return opening["space"] + inside.removesuffix("```")
    return text


def _end_of_preamble(text: str) -> int:
    """The offset of the first line that is not blank, a comment or YAML's `---`."""
    for match in re.finditer(r"[^\r\n]+", text):
        line = match[0]
        if not (json_table.is_blank_or_comment(line) or line.rstrip() == "---"):
            return match.start()
    return len(text)


def _limited(found: Iterator[TableRow], name: str) -> Rows:
    """The rows, if a sweep can hold them. Those beyond the limit are not read, nor counted."""
    rows = Rows(itertools.islice(found, MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise HpcrunError(
            f"{name} has more than {MOST_ROWS:,} rows, which is the most that a sweep holds. "
            "Split it into several."
        )
    return rows
