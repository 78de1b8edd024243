"""`--record NAME`: making a function `recorded` with no edit.

- A function that the script defines gets a decorator, which is added to the script's syntax tree.
- One that the script imports or assigns is replaced by a statement that is added after that import
  or assignment.
- `package.module:name` is replaced at the end of that module's import.
"""

import ast
import contextlib
import difflib
import inspect
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import names
from hpcrun.pickling.users_code import is_users_class
from hpcrun.system import imports

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
# An expression by which the added code reaches this module, without binding a name in the script.
_THIS_MODULE = f"__import__({__name__!r}, fromlist=['_'])"


def rewrite(tree: ast.Module, wanted: Sequence[str]) -> None:
    """Change the script's tree in place. Raises if a name without a module matches nothing."""
    for name in wanted:
        name = name.removeprefix("__main__:")
        if ":" in name:
            continue
        if not name or not all(part.isidentifier() for part in name.split(".")):
            raise HpcrunError(
                f"--record takes a name such as simulate, Model.run or package.module:name, and "
                f"{name!r} is none."
            )
        if not (_decorate(tree, name) or _add_statements(tree, name)):
            raise HpcrunError(_matches_nothing(tree, name))


def watch_modules(wanted: Sequence[str]) -> Iterator[str]:
    """Have the functions of other modules recorded. Yields a warning for each that is not found."""
    for name in wanted:
        module, has_module, path = name.partition(":")
        if not has_module or module == "__main__":
            continue
        if module in sys.modules:
            _record_in_module(module, path)
            continue
        imports.watch([module], lambda module, path=path: _record_in_module(module, path))  # type: ignore[misc]
        if not _can_be_found(module):
            yield (
                f"--record {name}: there is no module {module} beside the script or installed. "
                "Unless the script adds its folder to sys.path, that records nothing."
            )


def record_value(value: Any) -> Any:
    """Return the recorded version of a function. The code that `rewrite` adds calls this.

    If the function's module holds it, the module gets the recorded version too. Else the two would
    not be one object, and pickle would refuse the name.
    """
    from hpcrun.api.recording import recorded

    if not (callable(value) or isinstance(value, classmethod)):  # the name has other uses too
        return value
    if is_users_class(type(value)):  # the script may go on to use the object's attributes
        record_attribute(type(value), "__call__")
        return value
    if inspect.isfunction(value) and names.is_importable(value):
        return record_attribute(sys.modules[value.__module__], value.__qualname__)
    return recorded(value)


def record_attribute(holder: Any, path: str) -> Any:
    """Replace the function at that dotted path, and return the new one."""
    from hpcrun.api.recording import recorded

    *owners, name = path.split(".")
    for step in (*owners, name):
        if not hasattr(holder, step):
            where = getattr(holder, "__name__", type(holder).__name__)
            raise HpcrunError(f"--record: {where} has no {step}.{_hint(step, dir(holder))}")
        owner = holder
        holder = getattr(holder, step)
    if isinstance(owner, type):  # a static or class method must stay one
        holder = inspect.getattr_static(owner, name)
    setattr(owner, name, recorded(holder))
    return getattr(owner, name)


def _record_in_module(module: str, path: str) -> None:
    record_attribute(sys.modules[module], path)


def _can_be_found(module: str) -> bool:
    """Whether an import of the module would find it.

    This imports nothing, since the script may yet set variables that the import reads.
    """
    top, *below = module.split(".")
    specs = (finder.find_spec(top, None) for finder in list(sys.meta_path))
    spec = next(filter(None, specs), None)
    for part in below:
        with contextlib.suppress(AttributeError):  # `spec` is None if the parent was not found
            spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))  # type: ignore[union-attr]
    return spec is not None


def _definitions(node: ast.AST, path: str = "") -> Iterator[tuple[str, _Definition]]:
    """Each function with its path, which has a dot in front of each name."""
    for child in ast.iter_child_nodes(node):
        inner = path
        if isinstance(child, _Definition | ast.ClassDef):
            inner = f"{path}.{child.name}"
        if isinstance(child, _Definition):
            yield inner, child
        yield from _definitions(child, inner)


def _decorate(tree: ast.Module, name: str) -> bool:
    """Add the decorator to the functions of that name. Returns whether there are any.

    A name stands for the function at the script's top, or else for all whose paths end in it.
    """
    every = list(_definitions(tree))
    found = [node for path, node in every if path == f".{name}"]
    found = found or [node for path, node in every if path.endswith(f".{name}")]
    for node in found:
        place = node.decorator_list[0] if node.decorator_list else node
        statement = _parsed(f"{_THIS_MODULE}.record_value", place)
        assert isinstance(statement, ast.Expr)
        node.decorator_list.insert(0, statement.value)
    return bool(found)


def _add_statements(tree: ast.Module, name: str) -> bool:
    """Add a recording statement after each that binds the name. Returns whether any does.

    A name stands for the variable at the script's top, or else for those in its functions.
    """
    first, _, rest = name.partition(".")
    if rest:
        text = f"{_THIS_MODULE}.record_attribute({first}, {rest!r})"
    else:
        text = f"{first} = {_THIS_MODULE}.record_value({first})"
    for into_functions in (False, True):
        found = [
            (block, statement)
            for block in _blocks(tree, into_functions)
            for statement in block
            if first in _names_bound_by(statement, with_classes=bool(rest))
        ]
        for block, statement in found:
            block.insert(block.index(statement) + 1, _parsed(text, statement))
        if found:
            return True
    return False


def _blocks(node: ast.AST, into_functions: bool) -> Iterator[list[ast.stmt]]:
    """Each list of statements that is the `body` or the `orelse` of this node or one below it.

    Functions and classes are entered only with `into_functions`.
    """
    for field in ("body", "orelse"):
        if isinstance(block := getattr(node, field, None), list):
            yield block
    for child in ast.iter_child_nodes(node):
        if into_functions or not isinstance(child, _Definition | ast.ClassDef):
            yield from _blocks(child, into_functions)


def _names_bound_by(statement: ast.AST, with_classes: bool) -> list[str]:
    """The names that a statement binds to something that may be, or may hold, a function."""
    match statement:
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        case ast.Assign(value=ast.Call() | ast.Lambda() | ast.Attribute() | ast.Name()):
            return [target.id for target in statement.targets if isinstance(target, ast.Name)]
        case ast.ClassDef() if with_classes and statement.bases:  # it may inherit the method
            return [statement.name]
    return []


def _parsed(text: str, place: ast.AST) -> ast.stmt:
    """A statement that tracebacks show at that place."""
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _matches_nothing(tree: ast.Module, name: str) -> str:
    known = [path.removeprefix(".") for path, _ in _definitions(tree)]
    return (
        f"--record {name} matches nothing that the script defines or imports.{_hint(name, known)} "
        f"For a function of another module, write --record MODULE:{name}."
    )


def _hint(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {close[0]}?" if close else ""
