"""Hearing of the end of a module's import."""

import importlib.util
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hpcrun.system import patches


def watch(modules: Collection[str], callback: Callable[[str], None]) -> None:
    """Give `callback` the name of each of these modules, before its first `import` returns."""
    sys.meta_path.insert(0, _ImportWatcher(modules, callback))


class _ImportWatcher:
    """A finder for `sys.meta_path`. It has the others find the module, and wraps their loader."""

    def __init__(self, modules: Collection[str], callback: Callable[[str], None]) -> None:
        self._modules = modules
        self._callback = callback
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in self._modules or name in self._searching:
            return None
        self._searching.add(name)  # the search below asks this finder again
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec and spec.loader:
            self._watch(spec.loader, name)
        return spec

    def _watch(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # a zip file has one loader for all its modules
                self._callback(name)

        patches.EXEC_MODULE.apply(loader, execute_and_call_back)
