"""Which functions are worth naming for `--record`, as far as their code shows it."""

import ast
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType

from hpcrun.diagnostics.script.syntax import Line, nodes_of, spans
from hpcrun.libraries.objectives import objective_of


def name_for_option(module: str, qualified_name: str) -> str:
    name = qualified_name.replace("<locals>.", "")
    return name if module == "__main__" else f"{module}:{name}"


@functools.cache
def returns_value(code: CodeType) -> bool:
    """A function that returns nothing works by its side effects, which a replay would leave out."""
    for node in nodes_of(code.co_filename):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            if first_line == code.co_firstlineno:
                return _has_return_value(node)
    return True  # there is no source to tell by


def likely_objective(line: Line) -> str | None:
    """A function that may be too quick to be sampled, and that a library is likely to call.

    It is one that a library keeps as its objective, or else the first that the script hands on: in
    the statement at this line, or anywhere.
    """
    variables = dict(vars(sys.modules["__main__"]))
    for function in map(objective_of, variables.values()):
        if isinstance(function, FunctionType) and function.__name__.isidentifier():
            return name_for_option(function.__module__, function.__qualname__)
    return next((name for name in _handed_on(line) if name in variables), None)


@functools.cache
def _handed_on(line: Line) -> list[str]:
    """The file's functions with a result that are given as an argument, or set as an attribute."""
    file, number = line
    nodes = nodes_of(file)
    defined = {
        node.name for node in nodes if isinstance(node, ast.FunctionDef) and _has_return_value(node)
    }
    uses = [node for node in nodes if isinstance(node, (ast.Call, ast.Assign))]
    uses.sort(key=lambda use: (not spans(use, number), use.lineno))
    values = (value for use in uses for value in _values_handed_on(use))
    return [value.id for value in values if isinstance(value, ast.Name) and value.id in defined]


def _values_handed_on(use: ast.Call | ast.Assign) -> Iterator[ast.expr]:
    if isinstance(use, ast.Call):
        yield from use.args
        yield from (keyword.value for keyword in use.keywords)
    elif isinstance(use.targets[0], ast.Attribute):
        yield use.value


def _has_return_value(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))
