"""All that hpcrun knows of other libraries: one module for each, loaded only once the script has imported it."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hpcrun.integrations import native
from hpcrun.integrations.base import ForkHazard, Library

# The library's module, and ours for it.
_MODULES = {
    "numpy": "numpy_arrays",
    "numpy.random": "numpy_random",
    "torch": "torch",
    "numba": "numba",
    "pandas": "pandas",
    "tqdm": "tqdm",
    "jax": "jax",
    "omegaconf": "omegaconf",
    "sklearn": "sklearn",
    "deap.gp": "deap",
    "pyarrow": "pyarrow",
    "joblib": "joblib",
    "optuna": "optuna",
}


def loaded() -> Sequence[Library]:
    """Those whose library has been imported in this process."""
    return _load(tuple(filter(sys.modules.__contains__, _MODULES)))


def fork_hazard() -> ForkHazard | None:
    """Something that this process has started, and that a fork does not survive."""
    return next(filter(None, (*(library.fork_hazard() for library in loaded()), native.cuda_hazard())), None)


def have_harmless_threads() -> bool:
    return any(library.has_harmless_threads for library in loaded())


def importing(module: str) -> Library:
    """The one for a library's module, which is imported if it has not been."""
    if module not in sys.modules:
        importlib.import_module(module)  # first, or the watcher would ask for ours while ours is being imported
    library: Library = importlib.import_module(f"{__name__}.{_MODULES[module]}").LIBRARY
    return library


def options() -> dict[str, dict[str, Any]]:
    """Of each library that has any, by its module."""
    found = {module: importing(module).get_options() for module in _MODULES if sys.modules.get(module)}
    return {module: its for module, its in found.items() if its}


def set_options(options: dict[str, dict[str, Any]]) -> None:
    """Each library gets its own now or, if the function has no need of it so far, when it is imported."""
    by_name = {f"{__name__}.{_MODULES[module]}": its for module, its in options.items()}

    def hand_over(library: Library) -> None:
        if its := by_name.get(type(library).__module__):
            library.set_options(its)

    on_import(hand_over)


def on_import(then: Callable[[Library], None]) -> None:
    """Call `then` for each library as soon as it has been imported, before the importer goes on."""
    for library in loaded():
        then(library)
    sys.meta_path.insert(0, _ImportWatcher(then))


@functools.cache
def _load(modules: tuple[str, ...]) -> Sequence[Library]:
    # None in `sys.modules` is how a script blocks an import.
    return [importing(module) for module in modules if sys.modules[module] is not None]


class _ImportWatcher:
    def __init__(self, then: Callable[[Library], None]) -> None:
        self._then = then
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in _MODULES or name in self._searching:
            return None
        self._searching.add(name)  # the search below asks this finder again
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve many modules, as that of a zip file does
                    self._then(importing(name))

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec
