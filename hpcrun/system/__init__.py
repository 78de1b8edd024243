"""Every call that is particular to Linux, each with its fallback or its refusal.

What a script needs under plain Python, and what reading a run needs, has a fallback for macOS and
Windows. The rest is reached only by commands that first ask `why_runs_cannot_work`. These modules
can be imported anywhere.
"""

import os
import sys

IS_LINUX = sys.platform == "linux"
IS_WINDOWS = sys.platform == "win32"
_NAME = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)


def why_runs_cannot_work() -> str | None:
    """What this machine lacks for supervising a run, in words that follow a command's name."""
    if not IS_LINUX:
        return f"needs Linux, and this is {_NAME}"
    for path in ("/proc/self/stat", "/proc/stat"):
        if not os.path.exists(path):
            return f"needs /proc to be mounted whole, and there is no {path} here"
    return None
