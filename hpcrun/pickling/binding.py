"""The data that is bound to a function. Its names are in fingerprints, and so are part of the disk format."""

import functools
from types import FunctionType, MethodType
from typing import Any

from hpcrun.pickling import names
from hpcrun.pickling.reach import captured


def bound_data(function: Any) -> tuple[str, dict[str, Any]]:
    """A callable's name, and the data that it carries: `partial` arguments, closure, or `self`."""
    if isinstance(function, functools.partial):
        name, parts = bound_data(function.func)
        numbered = {f"argument {len(parts) + n + 1}": value for n, value in enumerate(function.args)}
        return name, parts | numbered | {f"{key}=": value for key, value in function.keywords.items()}
    if isinstance(function, MethodType):
        name, parts = bound_data(function.__func__)
        return name, parts | {"self": function.__self__}
    if isinstance(function, FunctionType):
        # The defaults of a top-level function are code, which may be edited; a lambda's are how it binds.
        parts = captured(function, defaults=not names.is_importable(function))
        return names.full_name(function), parts | ({"code": function.__code__} if is_generated(function) else {})
    if hasattr(function, "__qualname__") and names.is_importable(function):
        return names.full_name(function), {}
    return names.full_name(type(function)), {"self": function}


def is_generated(function: FunctionType) -> bool:
    """Made by `eval` or `lambdify`, so that its name says nothing and no file shows an edit."""
    return function.__code__.co_filename.startswith("<") and not names.is_importable(function)


def labels(function: Any) -> dict[str, str]:
    """What the user calls each part of the bound data: a positional argument by its parameter's name."""
    parts = list(bound_data(function)[1])
    positional = [part for part in parts if part.startswith("argument ")]
    parameters = dict(zip(positional, _parameters(function), strict=False))
    return {part: parameters.get(part, part.removesuffix("=")) for part in parts}


def labelled(function: Any) -> dict[str, Any]:
    """The bound data, by those names."""
    return dict(zip(labels(function).values(), bound_data(function)[1].values(), strict=True))


def underlying(function: Any) -> Any:
    """The function inside any `partial` or method."""
    while isinstance(function, (functools.partial, MethodType)):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    return function


def _parameters(function: Any) -> tuple[str, ...]:
    while isinstance(function, functools.partial):
        function = function.func
    inner = underlying(function)
    code = inner.__code__ if type(inner) is FunctionType else None
    return code.co_varnames[isinstance(function, MethodType) : code.co_argcount] if code else ()
