"""A Jupyter notebook's code cells, run from the top as one script."""

import __future__

import ast
import inspect
import linecache
import sys
from collections.abc import Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.runner import record_option
from hpcrun.store import notebooks

_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


class Notebook:
    """A notebook's code cells, to be compiled and run in order.

    IPython is needed only if a cell has magics or shell commands, or names what IPython adds.
    """

    def __init__(self, path: Path, data: bytes) -> None:
        self._path = path
        self._cells = notebooks.code_cells(path, data)
        self._needs_ipython = any(map(_needs_ipython, self._cells.values()))

    def compiled(self, record: Sequence[str]) -> list[CodeType]:
        """The code of each cell. `record` has the values of `--record`."""
        trees = {}
        for name, text in self._cells.items():
            text = self._as_python(text)
            # Tracebacks get the cell's lines from this cache. With None as the time of change, the
            # cache never looks for a file of that name.
            linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
            trees[name] = ast.parse(text, name)
        record_option.rewrite(ast.Module(list(trees.values()), []), record)  # type: ignore[arg-type]
        cells = []
        flags = _FLAGS
        for name, tree in trees.items():
            cells.append(compile(tree, name, "exec", flags, True))
            # As in Jupyter, `from __future__ import annotations` holds for the later cells too.
            flags |= cells[-1].co_flags & __future__.annotations.compiler_flag
        return cells

    def run(self, record: Sequence[str]) -> None:
        cells = self.compiled(record)
        main = sys.modules["__main__"]
        if self._needs_ipython:
            _start_shell(main)
        for code in cells:
            result = eval(code, vars(main))
            if code.co_flags & inspect.CO_COROUTINE:
                import asyncio

                asyncio.run(result)

    def _as_python(self, text: str) -> str:
        if not self._needs_ipython:
            return text
        try:
            from IPython.core.inputtransformer2 import TransformerManager
        except ImportError:
            raise HpcrunError(
                f"{self._path.name} has a cell that is not plain Python, and needs IPython. "
                f"Install it with: {sys.executable} -m pip install ipython"
            ) from None
        return str(TransformerManager().transform_cell(text))


def _needs_ipython(cell: str) -> bool:
    try:
        tree = ast.parse(cell)
    except SyntaxError:
        return True
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(getattr(node, "id", "") in ("get_ipython", "display") for node in called)


def _start_shell(main: Any) -> None:
    """Give the script `get_ipython`. The shell keeps no history, and shows no window."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):  # type: ignore[misc]
        def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
            import matplotlib

            matplotlib.use("agg")
            return None, "agg"

    config = Config({"HistoryManager": {"enabled": False}})
    Shell.instance(user_module=main, config=config)
