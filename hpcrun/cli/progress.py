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
from hpcrun.supervisor.interpreter import has_live_display
from hpcrun.views import sentences

_REDRAW_S = 0.2
_QUIET_S = 0.02
_LISTED = 12
_UP, _DOWN, _SAVE, _RESTORE, _CLEAR_BELOW = b"\x1b[A", b"\x1bD", b"\x1b7", b"\x1b8", b"\x1b[J"

Overflow = Literal["crop", "ellipsis"]


def make_view() -> View:
    return TerminalView() if has_live_display() else LogView()


def _write(data: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed pipe or a full disk must not cost the run
        while data:
            data = data[os.write(2, data) :]


def _encode(text: str) -> bytes:
    return text.encode(sys.stderr.encoding, "backslashreplace")


def _describe(progress: Progress) -> str:
    if progress.replayed:
        text = "replaying {:,} of {:,}".format(*progress.replayed)
    else:
        text = format_counts(progress.state.counts())
    if progress.left_s < math.inf:
        text = f"{format_duration(max(1.0, round(progress.left_s)))} left; {text}"
    return "draining; " * progress.draining + text


class LogView:
    """Progress comes ever more rarely, down to once an hour, so that a week's log can still be read."""

    def __init__(self) -> None:
        self._pause_s = 10.0
        self._due = time.monotonic() + self._pause_s

    def relay(self, output: bytes) -> None:
        _write(output)

    def say(self, text: str) -> None:
        prefix = time.strftime("%Y-%m-%d %H:%M:%S hpcrun: ")
        _write(_encode("".join(f"{prefix}{line}\n" for line in inert(text).splitlines())))

    def show(self, progress: Progress) -> None:
        if time.monotonic() > self._due:
            self._pause_s = min(3600.0, 2 * self._pause_s)
            self._due = time.monotonic() + self._pause_s
            self.say("; ".join(filter(None, (_describe(progress), sentences.best(progress.state)))))


class TerminalView:
    """Draws below all other output, and erases that before more comes."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._eraser = b""
        self._due = self._relayed_at = 0.0
        self._mid_line = False

    def relay(self, output: bytes) -> None:
        if output:
            self._erase()
            _write(output)
            self._mid_line, self._relayed_at = not output.endswith(b"\n"), time.monotonic()

    def say(self, text: str) -> None:
        lines = "".join(f"hpcrun: {line}\n" for line in inert(text).splitlines())
        self.relay(b"\n" * self._mid_line + _encode(lines))

    def show(self, progress: Progress) -> None:
        if (now := time.monotonic()) < self._due or not _in_foreground():
            return
        # An open line may be half of an escape sequence, or with nothing running a prompt.
        if self._mid_line and (now < self._relayed_at + _QUIET_S or Status.RUNNING not in progress.state.statuses):
            self._erase()
            return
        self._due = now + _REDRAW_S
        overflow: Overflow = "crop" if self._console.options.ascii_only else "ellipsis"
        with self._console.capture() as captured:
            self._console.print(_panel(progress, overflow), no_wrap=True, overflow=overflow)
        drawing = _encode(captured.get())
        height = drawing.count(b"\n")
        self._erase()
        if self._mid_line:  # the cursor must stay in it; scrolling comes first, as it would move a saved place
            _write(_DOWN * height + _UP * height + _SAVE + b"\n" + drawing.removesuffix(b"\n") + _RESTORE)
            self._eraser = _SAVE + b"\n" + _CLEAR_BELOW + _RESTORE
        else:
            _write(drawing)
            self._eraser = b"\r" + _UP * height + _CLEAR_BELOW

    def _erase(self) -> None:
        _write(self._eraser)
        self._eraser = b""


def _in_foreground() -> bool:
    """After `&`, redrawing would wipe the lines of whatever the user does next."""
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
    counts, known = state.counts(), len(state.statuses)
    done, total = progress.replayed or (known - counts["pending"] - counts["running"] - counts["paused"], known)
    bar = Table.grid(padding=(0, 1))
    bar.add_column(width=14)
    bar.add_column(no_wrap=True, overflow=overflow)
    bar.add_row(ProgressBar(max(1, total), done, width=14), Text(_describe(progress), "yellow" * progress.draining))
    running = sorted(state.having(Status.RUNNING), key=lambda id: state.begun[id].started)[:_LISTED]
    ages = ", ".join(
        f"{id} ({format_duration(max(0, round(progress.now - state.begun[id].started)))})" for id in running
    )
    lines = filter(None, (ages and f"running: {ages}", sentences.best(state)))
    return Group(bar, *(Text(inert(line), "dim") for line in lines))
