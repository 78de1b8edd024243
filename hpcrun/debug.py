"""The debug log, which all the processes of an attempt write to one file in the run.

Warnings, which tell of a fault in hpcrun itself, are always written. The rest is written only
when `HPCRUN_DEBUG` is set.
"""

import collections
import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

_LINE = "%(asctime)s %(process)d %(levelname)s %(module)s: %(message)s"
_MOST_EARLY_LINES = 1000


def is_on() -> bool:
    return bool(os.environ.get("HPCRUN_DEBUG"))


class _SharedFile(logging.Handler):
    """Appends to a file that is opened anew for each record.

    A descriptor that stayed open would be inherited by the user's forks and closed in workers, and
    its number could then belong to a file of the user's.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(_LINE))
        self.path: Path | None = None
        self.opener: Callable[[str, int], int] | None = None
        # An attempt has a file only once it has claimed its run. Until then the lines wait here.
        self._unwritten: collections.deque[str] = collections.deque(maxlen=_MOST_EARLY_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self._unwritten.append(self.format(record) + "\n")
        self.write_out()

    def write_out(self) -> None:
        if self.path is None or not self._unwritten:
            return
        text = "".join(self._unwritten)
        self._unwritten.clear()
        # A full disk, or a node that does not see the run, must not end the work that is logged.
        with contextlib.suppress(OSError), open(self.path, "ab", opener=self.opener) as file:
            file.write(text.encode(errors="backslashreplace"))


_file = _SharedFile()

# Not from `logging.getLogger`: the script shares this process, and its own handlers and
# configuration must neither see these records nor turn them off.
log = logging.Logger("hpcrun", logging.DEBUG if is_on() else logging.WARNING)
log.addHandler(_file)


def write_to(path: Path, opener: Callable[[str, int], int]) -> None:
    """Send the log of this process, and of those that it forks, to `path`."""
    _file.path = path
    _file.opener = opener
    _file.write_out()
