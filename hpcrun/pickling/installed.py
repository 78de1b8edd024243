"""Telling the files of installed libraries from the user's own."""

import contextlib
import functools
import os
import re
import sys
import sysconfig
from pathlib import Path

_OURS = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_INSTALL_PREFIX = re.compile(r"/lib(64)?/python\d[\d.]*/|\.egg/")


@functools.cache
def is_library(path: str, rules: int) -> bool:
    """Environment modules and Spack put libraries on PYTHONPATH, where users also put code of their own."""
    if path.startswith(_OURS) or "site-packages" in path or "dist-packages" in path:
        return True
    if rules < 2:
        return False
    folders = (os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder)
    home = os.path.dirname(os.path.abspath(getattr(sys.modules.get("__main__"), "__file__", None) or "script"))
    return any(
        path.startswith(folder + os.sep) and folder != home and _holds_installed(folder, path) for folder in folders
    )


def _holds_installed(folder: str, path: str) -> bool:
    """A source tree may have an `.egg-info`, but only an installer writes a `.dist-info` or under `lib/python3`."""
    top_name = path[len(folder) + 1 :].split(os.sep)[0]
    return bool(_INSTALL_PREFIX.search(folder + os.sep)) or top_name in _installed_in(folder)


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The names at the top of `folder` that its distributions list."""
    names: set[str] = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError):
            names.update(re.findall(r"^[^/,]+", record.read_text(errors="replace"), re.MULTILINE))
    return frozenset(names)
