"""Writing to a terminal, a log or a page, where users' text must stay text."""

import re
from collections.abc import Callable, Sequence

Say = Callable[[str], None]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    """Control characters spelled out, so that none can move the cursor or retitle the window."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def first_few(items: Sequence[object], most: int) -> str:
    """The items with commas between them, and dots in place of those beyond the first `most`."""
    shown = list(map(str, items[:most]))
    if len(items) > most:
        shown.append("...")
    return ", ".join(shown)


def nothing_is_recorded(advice: str) -> str:
    return (
        "Nothing has been recorded so far, so a resume would run all of the script again, unless "
        f"it saves by its own means. {advice}"
    )


def error_text(error: BaseException) -> str:
    """A library's error, on one line, to stand inside a message of ours."""
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
