"""Starting a fresh interpreter on one of our modules."""

import sys
from pathlib import Path


def python_running(module: str, *args: object) -> list[str]:
    """Calls the module's `main`. `-m` would put the working directory on the path, where a user's file could
    shadow the standard library."""
    home = str(Path(__file__).parents[2])
    steps = (
        "import gc, sys",
        "gc.disable()",  # imports leave no garbage, and looking for some, now and at exit, adds a quarter to them
        f"sys.path[:] = [*filter(None, sys.path), {home!r}]",
        f"from {module} import main",
        "sys.path.pop()",
        "gc.freeze()",
        "gc.enable()",
        "main()",
    )
    return [sys.executable, "-c", "; ".join(steps), *map(str, args)]
