"""Compiling and running the user's script or notebook."""

import builtins
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings
from hpcrun.store import notebooks


def become_main(script: Path, settings: Settings) -> None:
    """Set up the module `__main__`, the arguments and the path as `python` or `python -m` would."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(script)
    vars(main)["__builtins__"] = builtins  # or `exec` would put the module's dict there
    sys.argv = [str(script), *settings.args]
    home = str(settings.home_of(script))
    if settings.module:
        if home not in sys.path and home != os.getcwd():
            sys.path.insert(0, home)
        sys.path.insert(0, os.getcwd())
        main.__spec__ = importlib.util.spec_from_file_location(settings.module, script)
        main.__package__ = settings.module.rpartition(".")[0]
    else:
        sys.path.insert(0, home)


def run(script: Path, source: bytes, record: Sequence[str]) -> None:
    """Run it in the module `__main__`. `record` has the values of `--record`."""
    if package := sys.modules["__main__"].__package__:
        importlib.import_module(package)
    if notebooks.is_notebook(script):
        from hpcrun.runner.notebook import Notebook

        Notebook(script, source).run(record)
    else:
        exec(_compiled(script, source, record), vars(sys.modules["__main__"]))


def check(script: Path, record: Sequence[str]) -> None:
    """Refuse what would fail before the script's first line, other than by a syntax error."""
    try:
        if notebooks.is_notebook(script):
            from hpcrun.runner.notebook import Notebook

            Notebook(script, script.read_bytes()).compiled(record)
        elif record:
            _compiled(script, script.read_bytes(), record)
    except SyntaxError:
        pass  # the script's own process shows it, as Python would


def check_syntax(script: Path) -> None:
    """Refuse a script that cannot be compiled.

    This is for a script that is to run later, where its own error would cost a wait in the queue.
    """
    try:
        if not notebooks.is_notebook(script):
            _compiled(script, script.read_bytes(), record=())
    except (SyntaxError, ValueError) as error:
        raise HpcrunError(f"{script.name} cannot be compiled: {error}. Fix that first.") from None


def _compiled(script: Path, source: bytes, record: Sequence[str]) -> CodeType:
    code: Any = source
    try:
        if record:
            import ast

            from hpcrun.runner import record_option

            code = ast.parse(source, script)
            record_option.rewrite(code, record)
        compiled: CodeType = compile(code, script, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        if script.suffix == ".py":
            raise
        raise HpcrunError(
            f"{script.name} is not Python ({error}). For another program, use hpcrun run or hpcrun "
            "sweep."
        ) from None
    return compiled
