"""An attempt's messages and progress: a live display on a terminal, a few plain lines in a log."""

import contextlib
import math
import os
import sys
import time
from typing import Literal

from hpcrun.model.state import Status
from hpcrun.model.text import inert
from hpcrun.model.units import format_counts, format_duration
from hpcrun.model.view import Progress, View
from hpcrun.supervisor.driver.interpreter import has_live_display
from hpcrun.views import sentences

_REDRAW_S = 0.2
_QUIET_S = 0.02
_LISTED = 12
# A terminal's escape sequences. `_DOWN` scrolls at the bottom, and `_SAVE` saves the cursor's
# place.
_UP = b"\x1b[A"
_DOWN = b"\x1bD"
_SAVE = b"\x1b7"
_RESTORE = b"\x1b8"
_CLEAR_BELOW = b"\x1b[J"

Overflow = Literal["crop", "ellipsis"]


def make_view() -> View:
    return TerminalView() if has_live_display() else LogView()


def _write(data: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed pipe or a full disk must not cost the run
        while data:
            data = data[os.write(2, data) :]


def _encode(text: str) -> bytes:
    return text.encode(sys.stderr.encoding, "backslashreplace")


def _lines(prefix: str, text: str) -> bytes:
    return _encode("".join(f"{prefix}{line}\n" for line in inert(text).splitlines()))


def _describe(progress: Progress) -> str:
    if progress.replayed:
        text = "replaying {:,} of {:,}".format(*progress.replayed)
    else:
        text = format_counts(progress.state.counts())
    if progress.left_s < math.inf:
        text = f"{format_duration(max(1.0, round(progress.left_s)))} left; {text}"
    return f"draining; {text}" if progress.draining else text


class LogView:
    """Prints progress ever more rarely, down to once an hour, to keep a week's log readable."""

    def __init__(self) -> None:
        self._pause_s = 10.0
        self._due = time.monotonic() + self._pause_s

    def relay(self, output: bytes) -> None:
        _write(output)

    def say(self, text: str) -> None:
        prefix = time.strftime("%Y-%m-%d %H:%M:%S hpcrun: ")
        _write(_lines(prefix, text))

    def show(self, progress: Progress) -> None:
        if time.monotonic() > self._due:
            self._pause_s = min(3600.0, 2 * self._pause_s)
            self._due = time.monotonic() + self._pause_s
            parts = [_describe(progress), sentences.best(progress.state)]
            self.say("; ".join(filter(None, parts)))


class TerminalView:
    """Draws below all other output, and erases that before more comes."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._eraser = b""  # the bytes that take the present drawing away
        self._due = 0.0
        self._relayed_at = 0.0
        self._mid_line = False  # the other output has left its last line open

    def relay(self, output: bytes) -> None:
        if output:
            self._erase()
            _write(output)
            self._mid_line = not output.endswith(b"\n")
            self._relayed_at = time.monotonic()

    def say(self, text: str) -> None:
        new_line = b"\n" if self._mid_line else b""
        self.relay(new_line + _lines("hpcrun: ", text))

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        if now < self._due or not _in_foreground():
            return
        if self._mid_line:
            may_be_half_an_escape = now < self._relayed_at + _QUIET_S
            if may_be_half_an_escape or _may_be_at_a_prompt(progress):
                self._erase()
                return
        self._due = now + _REDRAW_S
        overflow: Overflow = "crop" if self._console.options.ascii_only else "ellipsis"
        with self._console.capture() as captured:
            self._console.print(_panel(progress, overflow), no_wrap=True, overflow=overflow)
        self._erase()
        self._draw(_encode(captured.get()))

    def _draw(self, drawing: bytes) -> None:
        height = drawing.count(b"\n")
        if self._mid_line:
            # The cursor must return to the open line. The screen is scrolled first, since scrolling
            # would move the line away from the place that was saved.
            make_room = _DOWN * height + _UP * height
            _write(make_room + _SAVE + b"\n" + drawing.removesuffix(b"\n") + _RESTORE)
            self._eraser = _SAVE + b"\n" + _CLEAR_BELOW + _RESTORE
        else:
            _write(drawing)
            self._eraser = b"\r" + _UP * height + _CLEAR_BELOW

    def _erase(self) -> None:
        _write(self._eraser)
        self._eraser = b""


def _may_be_at_a_prompt(progress: Progress) -> bool:
    """With no evaluation running, an open line may be the script's question to the user."""
    return Status.RUNNING not in progress.state.statuses


def _in_foreground() -> bool:
    """False after `&`, when redrawing would wipe the lines of whatever the user does next."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return True


def _panel(progress: Progress, overflow: Overflow) -> object:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    state = progress.state
    counts = state.counts()
    known = len(state.statuses)
    unfinished = counts["pending"] + counts["running"] + counts["paused"]
    done, total = progress.replayed or (known - unfinished, known)
    bar = Table.grid(padding=(0, 1))
    bar.add_column(width=14)
    bar.add_column(no_wrap=True, overflow=overflow)
    bar.add_row(
        ProgressBar(max(1, total), done, width=14),
        Text(_describe(progress), "yellow" if progress.draining else ""),
    )
    lines = filter(None, (_running(progress), sentences.best(state)))
    return Group(bar, *(Text(inert(line), "dim") for line in lines))


def _running(progress: Progress) -> str:
    """The evaluations that have run longest, with their ages."""
    state = progress.state
    starts = sorted((state.begun[id].started, id) for id in state.having(Status.RUNNING))
    listed = []
    for started, id in starts[:_LISTED]:
        age_s = max(0, round(progress.now - started))
        listed.append(f"{id} ({format_duration(age_s)})")
    return f"running: {', '.join(listed)}" if listed else ""
