"""hpcrun changes other people's code only through the list in `system.patches`."""

import ast
from pathlib import Path

import hpcrun
import pytest
from hpcrun.system import patches

SOURCES = {path: path.read_text() for path in Path(hpcrun.__file__).parent.rglob("*.py")}
PATCHES = {name: one for name, one in vars(patches).items() if isinstance(one, patches.Patch)}
# Programs are meant to set these, so setting them is no patch.
SETTINGS = ("os.environ", "sys.argv", "sys.path", "sys.modules", "sys.excepthook")
SETTINGS += ("torch.backends.",)
SETTINGS += ("distributed.worker.thread_state.",)  # a worker's own, in which it says who it is


def foreign_names(tree):
    """The names that a module imports from outside hpcrun."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias for alias in node.names if not alias.name.startswith("hpcrun")]
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("hpcrun"):
            names = node.names
        else:
            names = []
        for alias in names:
            yield (alias.asname or alias.name).partition(".")[0]


def replaced_attributes(tree):
    """Each attribute that the code assigns or deletes, as it is written there."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr":
            yield ast.unparse(node.args[0])


def unlisted_patches(source):
    tree = ast.parse(source)
    foreign = set(foreign_names(tree))
    found = [
        target
        for target in replaced_attributes(tree)
        if target.partition(".")[0] in foreign and not target.startswith(SETTINGS)
    ]
    # mypy objects to a method that is replaced on an instance, which no import shows.
    return found + [line for line in source.splitlines() if "ignore[method-assign" in line]


@pytest.mark.parametrize(
    "source",
    [
        "import time\ntime.sleep = print",
        "from random import Random as R\nx, R.seed = 1, print",
        "import signal\nsetattr(signal, 'signal', print)",
        "loader.exec_module = print  # type: ignore[method-assign]",
    ],
)
def test_the_search_finds_a_patch(source):
    assert unlisted_patches(source)


def test_no_module_patches_outside_the_list():
    found = {
        (path.name, target)
        for path, source in SOURCES.items()
        for target in unlisted_patches(source)
    }
    assert found <= {("__main__.py", "sys")}  # which opens standard streams that were closed


def test_each_patch_on_the_list_is_used():
    source = "\n".join(SOURCES.values())
    assert [name for name in PATCHES if f"patches.{name}" not in source] == []
