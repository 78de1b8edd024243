"""The user's source files beside the script."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hpcrun.pickling.reach import users_modules

_INDENTED_IMPORT = re.compile(rb"[:;\n][ \t]+(import|from) ")


def beside(home: Path, known: Collection[str], script: bytes, folder: Path) -> dict[str, bytes]:
    """Those that are not `known` yet, by their path from `home`: what has been imported, and what functions would
    import when they run in a worker. `script` is the text of the script, which lies in `folder`."""
    modules = (module for name, module in users_modules().items() if name != "__main__")
    paths = [Path(module.__file__ or "").resolve() for module in modules]
    loaded, found = set(paths), {}
    if _INDENTED_IMPORT.search(script):
        paths += _imported(script, folder, home)
    for path in paths:  # which grows
        if path.suffix != ".py" or not path.is_relative_to(home):
            continue
        if (name := str(path.relative_to(home))) not in known and name not in found:
            with contextlib.suppress(OSError):
                text = found[name] = path.read_bytes()
                if path not in loaded or _INDENTED_IMPORT.search(text):
                    paths += _imported(text, path.parent, home)
    return found


def _imported(text: bytes, folder: Path, home: Path) -> Iterator[Path]:
    """Where the modules that `text` imports would lie, if they were the user's."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            start, names = home, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = (folder / "_").parents[node.level - 1] if 0 < node.level <= len(folder.parts) else home
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            path = start
            for part in filter(None, name.split(".")):
                path /= part
                yield from (path / "__init__.py", path.with_suffix(".py"))
