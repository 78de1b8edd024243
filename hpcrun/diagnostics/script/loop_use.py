"""Reading the code round a call of `hpcrun.loop`, for what a resume would get wrong."""

import ast
import os
from collections.abc import Collection, Iterator

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script.syntax import nodes_of, spans
from hpcrun.diagnostics.worker.mutations import SILENCING
from hpcrun.diagnostics.worker.watch import options_that_silence

# Each of these counts or collects the items, and after a resume gets only those that are left.
_COLLECTORS = frozenset({"enumerate", "zip", "map", "list", "tuple", "set", "sum", "min", "max"})
_ADDING_METHODS = frozenset({"append", "extend"})
# Usual names of modules. `np.append(a, b)` looks like a list's `append`, but does not change `np`.
_MODULES = frozenset({"np", "numpy", "os", "sys", "plt", "torch"})
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@guarded(fallback=[])
def warnings(file: str, line: int, ignored: Collection[str]) -> list[str]:
    """The warning, if any, for the call of `loop` at that line.

    There is one if something counts or collects the loop's items, or if the body carries a variable
    from item to item that the loop does not save.
    """
    parents = {child: node for node in nodes_of(file) for child in ast.iter_child_nodes(node)}
    call = next((node for node in parents if _is_loop(node) and spans(node, line)), None)
    if call is None:
        return []
    where = f"The loop in line {line} of {os.path.basename(file)}"
    holder = parents[call]
    while isinstance(holder, ast.Call) and _name_of(holder.func) not in _COLLECTORS:
        holder = parents[holder]  # such as a progress bar
    if isinstance(holder, ast.Assign):
        holder = _collector_of(holder, parents) or holder
    if isinstance(holder, (ast.Call, ast.comprehension)):
        what = f"{_name_of(holder.func)}()" if isinstance(holder, ast.Call) else "a comprehension"
        return [
            f"{where} is inside {what}, which after a resume gets only the items that are left. "
            "Use a `for` statement, with any enumerate() or zip() inside hpcrun.loop()."
        ]
    if not isinstance(holder, ast.For):
        return []
    silenced = {name.removeprefix(SILENCING) for name in ignored}
    names = sorted(_carried(holder, parents) - silenced)
    if not names:
        return []
    return [
        f"{where} carries {', '.join(names)} beyond one item, and does not save that. So a resume "
        "can give another answer. Give a list or an object to hpcrun.loop() by a keyword, and "
        "keep whatever the loop assigns in a dict that you give it. "
        "If no result depends on it, turn this warning "
        f"off with {options_that_silence(names)}."
    ]


def _collector_of(assignment: ast.Assign, parents: dict[ast.AST, ast.AST]) -> ast.Call | None:
    """The first collector that is given the assigned variable, as in `enumerate(bar)`."""
    scope: ast.AST = assignment
    while not isinstance(scope, _SCOPES):
        scope = parents[scope]
    name = _name_of(assignment.targets[0])
    for use in _uses(scope):
        if use.id != name or use.lineno <= (assignment.end_lineno or 0):
            continue
        if isinstance(use.ctx, ast.Store):
            return None  # from here on the variable is something else
        parent = parents.get(use)
        if isinstance(parent, ast.Call) and _name_of(parent.func) in _COLLECTORS:
            return parent
    return None


def _carried(loop: ast.For, parents: dict[ast.AST, ast.AST]) -> set[str]:
    """The variables that the body changes, and whose values outlast one item without being saved.

    Such a variable is changed in place, or it is assigned and then read by the next item or by the
    code after the loop. One that was given to `loop` counts only if an assignment replaces it.
    """
    saved = set()
    scope: ast.AST = loop
    while not isinstance(scope, _SCOPES):
        if isinstance(scope, ast.For):
            saved |= _names_saved_by(scope.iter)
        scope = parents[scope]
    uses = list(_uses(ast.Module(loop.body, [])))
    assigned = {use.id for use in uses if isinstance(use.ctx, ast.Store)}
    changed = {use.id for use in uses if _is_changed(use, parents)}
    later = (use for use in _uses(scope) if use.lineno > (loop.end_lineno or 0))
    own = {use.id for use in _uses(loop.target)}
    read_later = _read_first(later)
    rebound = assigned & (_read_first(iter(uses)) - own | read_later)
    rebound |= own & read_later  # a resume from the loop's end does not run its `for` line
    # `+=` changes a saved list or array in place. Any other assignment loses the saved object.
    stores = (use for use in uses if isinstance(use.ctx, ast.Store))
    replaced = {use.id for use in stores if not isinstance(parents[use], ast.AugAssign)}
    return (rebound - (saved - replaced)) | (changed - assigned - own - saved - _MODULES)


def _uses(node: ast.AST) -> Iterator[ast.Name]:
    """The variables of this scope, in about the order in which the code runs."""
    # An assignment lists its target first but runs its value first, so its parts are reversed.
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        parts.reverse()
    elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
        parts.reverse()
    for part in parts:
        if isinstance(part, _COMPREHENSIONS):
            yield from _uses_in_comprehension(part, part.generators)
        elif not isinstance(part, _SCOPES):
            yield from _uses(part)


def _uses_in_comprehension(node: ast.AST, clauses: list[ast.comprehension]) -> Iterator[ast.Name]:
    """The variables that a comprehension takes from the scope round it."""
    own = {use.id for clause in clauses for use in _uses(clause.target)}
    # The clauses run before the element, although they are listed after it.
    uses = [*(use for clause in clauses for use in _uses(clause)), *_uses(node)]
    return (use for use in uses if use.id not in own)


def _read_first(uses: Iterator[ast.Name]) -> set[str]:
    """The variables whose first use is a read, and not an assignment."""
    first: dict[str, ast.Name] = {}
    for use in uses:
        first.setdefault(use.id, use)
    return {name for name, use in first.items() if isinstance(use.ctx, ast.Load)}


def _is_changed(use: ast.Name, parents: dict[ast.AST, ast.AST]) -> bool:
    """Whether this use changes the object, as `table.at[0] = 1`, `append` and `next` do."""
    node: ast.AST = use
    parent = parents.get(node)
    if isinstance(parent, ast.Call) and _name_of(parent.func) == "next":
        return parent.args[:1] == [use]
    while isinstance(parent, (ast.Subscript, ast.Attribute)) and parent.value is node:
        if isinstance(parent.ctx, ast.Store) or _name_of(parent) in _ADDING_METHODS:
            return True
        node = parent
        parent = parents[node]
    return False


def _names_saved_by(iterable: ast.AST) -> set[str]:
    """The variables that are given by keyword to a `loop` in this expression."""
    calls = (node for node in ast.walk(iterable) if isinstance(node, ast.Call) and _is_loop(node))
    values = (keyword.value for call in calls for keyword in call.keywords)
    return {use.id for value in values for use in _uses(value)}


def _is_loop(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _name_of(node.func) == "loop"


def _name_of(function: ast.AST) -> str:
    return getattr(function, "id", None) or getattr(function, "attr", "")
