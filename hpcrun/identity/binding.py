"""The data that is bound to a function. The names of its parts are part of the disk format."""

import functools
from types import FunctionType, MethodType
from typing import Any

from hpcrun.pickling import names
from hpcrun.pickling.attributes import captured
from hpcrun.pickling.users_code import names_in


def bound_data(function: Any) -> tuple[str, dict[str, Any]]:
    """A callable's name, and the data that it carries: `partial` arguments, closure, or `self`."""
    if isinstance(function, functools.partial):
        name, parts = bound_data(function.func)
        numbered = {
            f"argument {len(parts) + n + 1}": value for n, value in enumerate(function.args)
        }
        keywords = {f"{key}=": value for key, value in function.keywords.items()}
        return name, parts | numbered | keywords
    if isinstance(function, MethodType):
        name, parts = bound_data(function.__func__)
        return name, parts | {"self": function.__self__}
    if isinstance(function, FunctionType):
        # The defaults of a function that can be imported count as code, which may be edited. Those
        # of any other count as data, since that is how `lambda x, n=n: ...` binds a value.
        parts = captured(function, defaults=not names.is_importable(function))
        if is_generated(function):
            parts["code"] = function.__code__
        return names.full_name(function), parts
    if hasattr(function, "__qualname__") and names.is_importable(function):
        return names.full_name(function), {}
    return names.full_name(type(function)), {"self": function}


def is_generated(function: FunctionType) -> bool:
    """Whether the function was made from text at run time, as by `eval` or `lambdify`.

    The name of such a function says nothing, and no file shows an edit to it.
    """
    return function.__code__.co_filename.startswith("<") and not names.is_importable(function)


def labels(function: Any) -> dict[str, str]:
    """What the user calls each part of the bound data: an argument by its parameter's name."""
    _, parts = bound_data(function)
    positional = [part for part in parts if part.startswith("argument ")]
    parameters = dict(zip(positional, _parameters(function), strict=False))
    return {part: parameters.get(part, part.removesuffix("=")) for part in parts}


def labelled(function: Any) -> dict[str, Any]:
    """The bound data, keyed by the names that `labels` gives."""
    _, parts = bound_data(function)
    return dict(zip(labels(function).values(), parts.values(), strict=True))


def code_key(function: Any) -> object:
    """A key that tells apart functions of one name which may read different globals.

    Two lambdas are an example. The key holds the names that the code of the function uses, and
    those that the functions in its bound data use.
    """
    name, parts = bound_data(function)
    functions = map(underlying, [function, *parts.values()])
    return name, *[names_in(one.__code__) for one in functions if type(one) is FunctionType]


def underlying(function: Any) -> Any:
    """The function inside any `partial` or method."""
    while isinstance(function, (functools.partial, MethodType)):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    return function


def _parameters(function: Any) -> tuple[str, ...]:
    """The names of the parameters that a `partial`'s positional arguments fill, in order."""
    while isinstance(function, functools.partial):
        function = function.func
    inner = underlying(function)
    if type(inner) is not FunctionType:
        return ()
    parameters = inner.__code__.co_varnames[: inner.__code__.co_argcount]
    return parameters[1:] if isinstance(function, MethodType) else parameters  # without `self`
