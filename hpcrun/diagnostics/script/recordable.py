"""Which functions are worth naming for `--record`, as far as their code shows it."""

import ast
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from hpcrun.diagnostics.script.syntax import Line, nodes_of, spans
from hpcrun.libraries.objectives import objectives_among


def name_for_option(module: str, qualified_name: str) -> str:
    name = qualified_name.replace("<locals>.", "")
    return name if module == "__main__" else f"{module}:{name}"


@functools.cache
def returns_value(code: CodeType) -> bool:
    """Whether the function's source has a `return` with a value.

    A function that returns nothing works by its side effects, which a replay would leave out.
    """
    for node in nodes_of(code.co_filename):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            if first_line == code.co_firstlineno:
                return _has_return_value(node)
    return True  # there is no source to tell by


def libraries_objectives() -> Iterator[str]:
    """The functions that a library keeps as its objective."""
    for function in objectives_among(_scripts_variables().values()):
        if isinstance(function, FunctionType) and function.__name__.isidentifier():
            yield name_for_option(function.__module__, function.__qualname__)


def likely_objectives(line: Line) -> Iterator[str]:
    """The script's functions that may be too quick to be sampled, and are likely to be repeated.

    They are those that it passes as an argument or sets as an attribute, and then those that it
    calls in a loop. Among either kind, those of the statement at this line come first.
    """
    variables = _scripts_variables()
    return (name for name in _handed_on(line) + _called_in_loops(line) if name in variables)


def _scripts_variables() -> dict[str, Any]:
    return dict(vars(sys.modules["__main__"]))  # a copy, since the script runs meanwhile


@functools.cache
def _handed_on(line: Line) -> list[str]:
    """The file's functions with a result that are given as an argument, or set as an attribute."""
    uses = _nodes_near(line, ast.Call, ast.Assign)
    return _functions_named(line, (value for use in uses for value in _values_handed_on(use)))


@functools.cache
def _called_in_loops(line: Line) -> list[str]:
    """The file's functions with a result that are called in a loop or a comprehension."""
    loops = _nodes_near(line, ast.For, ast.While, ast.ListComp, ast.GeneratorExp)
    calls = (node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Call))
    # A call with no argument evaluates no candidate. It may be what makes the loop's items.
    return _functions_named(line, (call.func for call in calls if call.args or call.keywords))


def _nodes_near(line: Line, *types: type[ast.stmt | ast.expr]) -> list[Any]:
    """The file's nodes of these types: first those on this line, and then the others in order."""
    file, number = line
    nodes = [node for node in nodes_of(file) if isinstance(node, types)]
    return sorted(nodes, key=lambda node: (not spans(node, number), node.lineno))


def _functions_named(line: Line, expressions: Iterable[ast.expr]) -> list[str]:
    """Those of the expressions that are names of the file's functions with a result."""
    file, _ = line
    functions = (node for node in nodes_of(file) if isinstance(node, ast.FunctionDef))
    defined = {function.name for function in functions if _has_return_value(function)}
    return [one.id for one in expressions if isinstance(one, ast.Name) and one.id in defined]


def _values_handed_on(use: ast.Call | ast.Assign) -> Iterator[ast.expr]:
    if isinstance(use, ast.Call):
        yield from use.args
        yield from (keyword.value for keyword in use.keywords)
    elif isinstance(use.targets[0], ast.Attribute):
        yield use.value


def _has_return_value(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))
