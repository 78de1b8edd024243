"""What newer Pythons put off until it is used: annotations from 3.14, lazy imports from 3.15."""

import contextlib
import importlib.util
import sys
import types
from typing import Any

from hpcrun.pickling import rules
from hpcrun.pickling.users_code import is_library_file

_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)
# By id, the lazy imports that are not to be carried out. Each is held so that no other object gets
# its id.
_left_lazy: dict[int, Any] = {}


def is_lazy_import(value: Any) -> bool:
    return type(value) is _LAZY_IMPORT


def import_if_users(namespace: dict[str, Any], name: str) -> None:
    """Carry out the lazy import under that name, if it is of a module of the user's own.

    Such a module's generators and data must be found as those of any other. A library stays
    unimported, since the script may have put it off so that only workers load it.
    """
    lazy = namespace[name]
    if id(lazy) in _left_lazy:
        return
    # If the import fails, the code that uses the name gets that error, should it ever run.
    with contextlib.suppress(Exception):
        if _is_of_users_module(lazy):
            namespace[name] = lazy.resolve()
            return
    _left_lazy[id(lazy)] = lazy


def _is_of_users_module(lazy: Any) -> bool:
    # Only its repr, <lazy_import 'package.name'>, says what it stands for.
    _, target, *_ = repr(lazy).split("'")
    spec = importlib.util.find_spec(target.partition(".")[0])
    if spec is None:
        return False
    paths = [str(spec.origin)] if spec.has_location else list(spec.submodule_search_locations or ())
    return any(not is_library_file(path, rules.current().version) for path in paths)


def is_forward_reference(value: Any) -> bool:
    """Whether this stands for an unevaluated annotation. It holds all the globals of its module."""
    return type(value) is getattr(sys.modules.get("annotationlib"), "ForwardRef", None)


def with_readable_annotations(function: types.FunctionType) -> types.FunctionType:
    """The function, or a copy with its annotations as text if they cannot be evaluated.

    They may name something that only a type checker imports.
    """
    if getattr(function, "__annotate__", None) is None:
        return function
    with contextlib.suppress(Exception):
        _ = function.__annotations__  # reading them evaluates them, which may raise
        return function
    annotationlib = importlib.import_module("annotationlib")
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy_function_attributes(function, copy)
    copy.__annotations__ = annotationlib.get_annotations(
        function, format=annotationlib.Format.STRING
    )
    return copy


def copy_function_attributes(source: types.FunctionType, target: types.FunctionType) -> None:
    """Copy all that a function has beside its code, globals, closure and annotations."""
    for name in (
        "__name__",
        "__qualname__",
        "__module__",
        "__doc__",
        "__defaults__",
        "__kwdefaults__",
        "__dict__",
    ):
        setattr(target, name, getattr(source, name))
