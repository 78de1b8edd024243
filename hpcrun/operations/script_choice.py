"""Finding the script that the user has named, by its path or as a module."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from hpcrun.model.errors import HpcrunError


def script_settings(script: str | None, module: str | None) -> dict[str, Any]:
    """The settings `script` and `module`, for a user who has named one of the two."""
    if (script is None) == (module is None):
        raise HpcrunError(
            "Name either a SCRIPT, or a module with -m. What is for the script goes after --."
        )
    if module is None:
        return {"script": script_path(script or ""), "module": ""}
    module, path = _find_module(module)
    return {"script": script_path(path), "module": module}


def script_path(script: str) -> str:
    if not os.path.isfile(script) or not os.access(script, os.R_OK):
        raise HpcrunError(
            f"{script} is not a file that can be read. Check the path, and try again."
        )
    return os.path.abspath(script)


def _find_module(name: str) -> tuple[str, str]:
    """A module's full name and file, as `python -m` finds them, with none of its code run."""
    top, *below = name.split(".")
    if not all(part.isidentifier() for part in (top, *below)) or name.endswith(".py"):
        raise HpcrunError(
            f"-m takes a name such as package.module, and {name!r} is none. For a file, leave -m "
            "out."
        )
    # The paths are searched together, since a folder with no `__init__.py` counts only if none of
    # them has a package of that name.
    spec = PathFinder.find_spec(top, [os.getcwd(), *sys.path]) or importlib.util.find_spec(top)
    while spec and spec.submodule_search_locations is not None:
        if not below:
            below = ["__main__"]
            name += ".__main__"
        spec = PathFinder.find_spec(below.pop(0), list(spec.submodule_search_locations))
    if below or not (spec and spec.origin and spec.origin.endswith(".py")):
        raise HpcrunError(
            f"There is no module {name} here or installed. Check that this works: python -m {name}"
        )
    return name, spec.origin
