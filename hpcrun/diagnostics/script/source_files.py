"""Finding the user's source files."""

import ast
import re
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

from hpcrun.pickling.users_code import users_modules

# An import that is indented or lazy, and so may first run in a worker.
_LATE_IMPORT = re.compile(rb"([:;\n][ \t]+|lazy )(import|from) |__lazy_modules__")


def beside(
    home: Path, imported: list[Path], known: Collection[str], script: bytes, folder: Path
) -> dict[str, bytes]:
    """The texts of the files that are not `known` yet, by their paths from `home`.

    They are those that have been `imported`, and those that functions would import in a worker.
    `script` is the text of the script, which lies in `folder`.
    """
    unread = deque(imported)
    has_run = set(imported)
    if _LATE_IMPORT.search(script):
        unread += _paths_of_imports(script, folder, home)
    found: dict[str, bytes] = {}
    while unread:
        path = unread.popleft()
        if path.suffix != ".py" or not path.is_relative_to(home):
            continue
        name = str(path.relative_to(home))
        if name in known or name in found:
            continue
        try:
            text = path.read_bytes()
        except OSError:  # mostly the import is of a library, and there is no such file
            continue
        found[name] = text
        if path not in has_run or _LATE_IMPORT.search(text):
            unread += _paths_of_imports(text, path.parent, home)
    return found


def elsewhere(home: Path, paths: list[Path]) -> list[str]:
    """Those of the modules' paths that lie outside `home`, as a package's may."""
    return [str(path) for path in paths if path.suffix == ".py" and not path.is_relative_to(home)]


def imported_paths() -> list[Path]:
    """The paths of the user's modules that have been imported, apart from the script."""
    modules = [module for name, module in users_modules().items() if name != "__main__"]
    return [Path(module.__file__ or "").resolve() for module in modules]


def _paths_of_imports(text: bytes, folder: Path, home: Path) -> Iterator[Path]:
    """Where the modules that `text` imports would lie, if they were the user's."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _paths_of_module(alias.name, home)
        elif isinstance(node, ast.ImportFrom):
            folders_upwards = [folder, *folder.parents]
            is_relative = 0 < node.level <= len(folders_upwards)
            start = folders_upwards[node.level - 1] if is_relative else home
            for alias in node.names:
                yield from _paths_of_module(f"{node.module or ''}.{alias.name}", start)


def _paths_of_module(name: str, start: Path) -> Iterator[Path]:
    """The paths of the module and of each package above it."""
    path = start
    for part in filter(None, name.split(".")):
        path /= part
        yield path / "__init__.py"
        yield path.with_suffix(".py")
