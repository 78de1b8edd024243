"""Keeping what a long job prints, for `hpcrun logs`."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from hpcrun.store import files
from hpcrun.system.process_state import process_state


def keep(path: Path) -> None:
    """Copy to `path` all that Python code in this process prints from here on, until `stop`.

    The streams themselves stay as they are, so a terminal stays a terminal. The price is that what
    compiled code and other programs write is not seen.
    """
    pid = os.getpid()
    process_state.script_log = path
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        raw: Any = getattr(stream.buffer, "raw", stream.buffer)

        def write_and_copy(data: bytes, write: Any = raw.write) -> Any:
            written = write(data)
            if process_state.script_log == path and os.getpid() == pid:
                copy(data[: written or 0])
            return written

        raw.write = write_and_copy


def copy(data: bytes) -> None:
    """Append `data` to the log that `keep` has named, if there is one."""
    if path := process_state.script_log:
        # No run fails for the sake of a copy.
        with contextlib.suppress(OSError), open(path, "ab", opener=files.opener) as log:
            log.write(data)


def stop() -> None:
    process_state.script_log = None
