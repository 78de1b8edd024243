"""Telling the user's own modules, classes and functions from those of installed libraries.

hpcrun looks into the user's code for generators and data, and never into a library's.
"""

import contextlib
import functools
import os
import re
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hpcrun.pickling import rules

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_THIS_PACKAGE = sys.modules["hpcrun"].__path__[0] + os.sep
_INSTALL_PREFIX = re.compile(r"/lib(64)?/python\d[\d.]*/|\.egg/")


def is_users_module(module: object) -> bool:
    """Whether this is the script, or another module of the user's own."""
    if not issubclass(type(module), ModuleType):
        return False
    namespace = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
    if namespace.get("__name__") == "__main__":
        return True
    path = namespace.get("__file__")
    return isinstance(path, str) and not is_library_file(path, rules.current().version)


def is_users_namespace(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of one of the user's modules."""
    return is_users_module(sys.modules.get(namespace.get("__name__", "")))


def is_users_class(cls: type) -> bool:
    return is_users_module(sys.modules.get(getattr(cls, "__module__", None) or ""))


def is_users_function(value: Any) -> bool:
    """Whether this is a function whose globals are those of one of the user's modules.

    Its `__module__` would mislead, since a library's wrapper bears the name of what it wraps.
    """
    return type(value) is FunctionType and is_users_namespace(value.__globals__)


def is_users_code(value: Any) -> bool:
    """Whether this is a class or a function that the user wrote."""
    if issubclass(type(value), type):
        return is_users_class(value)
    return is_users_function(value)


def users_modules() -> dict[str, ModuleType]:
    """The user's modules that have been imported, in the order of their names."""
    last_import = next(reversed(sys.modules))
    return _users_modules(len(sys.modules), last_import, sys.modules.get("__main__"))


@functools.lru_cache(maxsize=1)
def _users_modules(*state_of_imports: object) -> dict[str, ModuleType]:
    """Search for the user's modules. The arguments are only the cache's key.

    The result is cached until the next import, since a search takes 1 ms after a fork and every
    `map` needs it.
    """
    found = {name: module for name, module in list(sys.modules.items()) if is_users_module(module)}
    found.pop("__mp_main__", None)  # multiprocessing's alias of the script
    return dict(sorted(found.items()))


def top_level_code() -> dict[str, Any]:
    """The functions and classes at the top of the user's modules, each by `module.name`.

    A candidate may lead an evaluation to any of them, although its function names none.
    """
    found = {}
    for module_name, module in users_modules().items():
        for name, value in sorted(vars(module).items()):
            if isinstance(value, (type, FunctionType)) and value.__module__ == module_name:
                found[f"{module_name}.{name}"] = value
    return found


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that this code names, or any function inside it."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


@functools.cache
def is_library_file(path: str, rules_version: int) -> bool:
    """Whether the module at `path` was installed, and is not the user's own."""
    if path.startswith((_STANDARD_LIBRARY, _THIS_PACKAGE)):
        return True
    if "site-packages" in path or "dist-packages" in path:
        return True
    return rules_version >= 2 and _is_installed_on_pythonpath(path)


def _is_installed_on_pythonpath(path: str) -> bool:
    """Whether the file belongs to a library that was installed in a folder on PYTHONPATH.

    Environment modules and Spack put libraries there, but users put their own code there too.
    """
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "script"
    scripts_folder = os.path.dirname(os.path.abspath(script))
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    for folder in map(os.path.abspath, entries):
        is_inside = path.startswith(folder + os.sep)
        if is_inside and folder != scripts_folder and _was_installed_in(folder, path):
            return True
    return False


def _was_installed_in(folder: str, path: str) -> bool:
    """Whether an installer has put the file at `path` in that folder.

    Only an installer writes a `.dist-info`, or writes under `lib/python3`. An `.egg-info` shows
    nothing, since the user's source tree may have one.
    """
    if _INSTALL_PREFIX.search(folder + os.sep):
        return True
    top_name = path.removeprefix(folder + os.sep).partition(os.sep)[0]
    return top_name in _names_installed_in(folder)


@functools.cache
def _names_installed_in(folder: str) -> frozenset[str]:
    """The names at the top of `folder` that its distributions list."""
    names: set[str] = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError):
            names.update(re.findall(r"^[^/,]+", record.read_text(errors="replace"), re.MULTILINE))
    return frozenset(names)
