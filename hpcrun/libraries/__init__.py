"""All that hpcrun knows of other libraries.

Each library has a module here, which holds its *support*: an instance of `base.Library`. That
module is loaded only once the process has imported the library itself. If the installed version
does not meet the support's `Requirements`, the library is left alone, with a warning.
"""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from hpcrun.libraries import native
from hpcrun.libraries.base import ForkHazard, Library
from hpcrun.libraries.requirements import version_of
from hpcrun.system import imports

# For each module of a library, the module in this package that supports it.
_SUPPORT_MODULES = {
    "numpy": "numpy_arrays",
    "numpy.random": "numpy_random",
    "torch": "torch",
    "torch.xpu": "torch_xpu",
    "numba": "numba",
    "pandas": "pandas",
    "tqdm": "tqdm",
    "jax": "jax",
    "omegaconf": "omegaconf",
    "sklearn": "sklearn",
    "deap.gp": "deap",
    "pyarrow": "pyarrow",
    "joblib": "joblib",
    "joblib.externals.loky.reusable_executor": "loky",
    "loky.reusable_executor": "loky",
    "optuna": "optuna",
    "multiprocess.pool": "multiprocess",
    "distributed": "distributed",
    "hydra._internal.hydra": "hydra",
    "keras": "keras",
    "transformers.trainer": "transformers",
    "lightning.pytorch.trainer.trainer": "lightning",
    "pytorch_lightning.trainer.trainer": "lightning",
    "mlflow.tracking.client": "mlflow",
    "tensorboard.summary.writer.event_file_writer": "tensorboard",
    "torch.utils.tensorboard.writer": "torch_tensorboard",
    "stable_baselines3": "stable_baselines",
    "qutip": "qutip",
    "pygad.utils.parallel": "pygad",
}
# The packages whose values hpcrun knows. Of trainers and trackers it knows only some calls.
PACKAGES = frozenset(module.partition(".")[0] for module in _SUPPORT_MODULES) - {
    "transformers",
    "lightning",
    "pytorch_lightning",
    "mlflow",
    "tensorboard",
}

_NO_SUPPORT = Library()  # a support whose hooks all do nothing


class _Registry:
    """What this process has found out about the libraries that it has imported."""

    def __init__(self) -> None:
        # The support for each module of a library. One that fails its check gets `_NO_SUPPORT`.
        self.checked: dict[str, Library] = {}
        # The answers of `loaded`, by the modules that had been imported. It is asked very often.
        self.loaded: dict[tuple[str, ...], list[Library]] = {}
        self.new_warnings: list[str] = []
        self._warned_of: set[tuple[str, str]] = set()  # packages, each with a reason

    def check(self, module: str) -> None:
        """Load the support for this module, and see whether the installed version fits it."""
        try:
            library: Library = importlib.import_module(_support_module(module)).LIBRARY
            reason = library.requires.unmet_by(module)
        except Exception as error:  # the support imports names that the library may lack
            reason = _describe_misfit(error)
        if reason:
            self.leave_alone(module, reason)
        else:
            self.checked[module] = library

    def leave_alone(self, module: str, reason: str) -> None:
        """Stop using the support for this module, and warn once for each package and reason."""
        self.checked[module] = _NO_SUPPORT
        self.loaded.clear()
        package = module.partition(".")[0]
        if (package, reason) in self._warned_of:
            return
        self._warned_of.add((package, reason))
        name_and_version = f"{module} {version_of(module)}".strip()
        self.new_warnings.append(
            f"hpcrun has no support for {name_and_version}: {reason}. The script runs, but hpcrun "
            "does not seed, save or adopt anything of it, so a resume may repeat work or give "
            "other results. Install another version."
        )


_registry = _Registry()


def loaded() -> Sequence[Library]:
    """The support for each library that this process has imported."""
    imported = tuple(filter(sys.modules.get, _SUPPORT_MODULES))
    if imported in _registry.loaded:
        return _registry.loaded[imported]
    complete = list(filter(_is_fully_imported, imported))
    libraries = list(map(importing, complete))
    if len(complete) == len(imported):
        _registry.loaded[imported] = libraries
    return libraries


def importing(module: str) -> Library:
    """The support for a library's module, which is imported if it has not been."""
    if module not in sys.modules:
        # The library comes first. If its support imported it, `on_import` would ask for that
        # support in the middle of its import.
        importlib.import_module(module)
    if module not in _registry.checked:
        _registry.check(module)
    return _registry.checked[module]


def on_import(callback: Callable[[Library], None]) -> None:
    """Give `callback` the support for each library, before the library's `import` returns."""
    for module in filter(_is_fully_imported, _SUPPORT_MODULES):
        _call_back(callback, module)
    imports.watch(_SUPPORT_MODULES, lambda module: _call_back(callback, module))


def take_warnings() -> list[str]:
    """A warning for each library that has been left alone since the last call."""
    warnings = _registry.new_warnings[:]
    del _registry.new_warnings[: len(warnings)]  # another thread may have added one meanwhile
    return warnings


def prepare_for_forks() -> None:
    """Have each library's `after_fork` called in every process that is forked from this one."""

    def after_fork() -> None:
        for library in list(_registry.checked.values()):
            library.after_fork()

    os.register_at_fork(after_in_child=after_fork)


def flush() -> None:
    for library in loaded():
        library.flush()


def fork_hazard() -> ForkHazard | None:
    """Something that this process has started, and that does not survive a fork."""
    hazards = [library.fork_hazard() for library in loaded()]
    hazards.append(native.cuda_hazard())
    return next(filter(None, hazards), None)


def have_harmless_threads() -> bool:
    """Whether this process has a library whose native threads are no reason to avoid a fork."""
    return any(library.has_harmless_threads for library in loaded())


def is_progress_display(value: object) -> bool:
    """Whether a thread, or a pool's initializer, serves nothing but a display on the terminal."""
    return any(library.is_progress_display(value) for library in loaded())


def options() -> dict[str, dict[str, Any]]:
    """The settings that change results, of each imported library that has any, by its module."""
    found = {}
    for module in filter(_is_fully_imported, _SUPPORT_MODULES):
        if settings := importing(module).get_options():
            found[module] = settings
    return found


def set_options(options: dict[str, dict[str, Any]]) -> None:
    """Apply what `options` gave in the script, to each library now or when it is imported."""
    by_support = {_support_module(module): settings for module, settings in options.items()}

    def apply(library: Library) -> None:
        if settings := by_support.get(type(library).__module__):
            library.set_options(settings)

    on_import(apply)


def _support_module(module: str) -> str:
    return f"{__name__}.{_SUPPORT_MODULES[module]}"


def _is_fully_imported(name: str) -> bool:
    """False in the middle of a module's import, when it lacks names that it is going to have."""
    module = sys.modules.get(name)
    if module is None:  # None in `sys.modules` is also how a script blocks an import
        return False
    if name in _registry.checked:
        return True
    spec = getattr(module, "__spec__", None)
    return not getattr(spec, "_initializing", False)


def _call_back(callback: Callable[[Library], None], module: str) -> None:
    """Give `callback` the module's support. A library that does not fit is left alone.

    This runs inside the script's `import`, which must not fail because a library has changed.

    An error of a kind that is not caught here, such as a full disk or one from the script's alarm
    handler, says nothing of the library. To go on after it would leave a supported library
    unseeded.
    """
    try:
        callback(importing(module))
    except (AttributeError, ImportError, LookupError, TypeError) as error:
        _registry.leave_alone(module, _describe_misfit(error))


def _describe_misfit(error: Exception) -> str:
    return f"it is not built as hpcrun expects ({type(error).__name__}: {error})"
