"""Starting a fresh interpreter on one of our modules."""

import sys
from pathlib import Path


def python_running(module: str, *args: object) -> list[str]:
    """Calls the module's `main`. `-m` would put the working directory on the path, where a user's file could
    shadow the standard library."""
    home = str(Path(__file__).parents[2])
    code = f"import sys; sys.path[:] = [*filter(None, sys.path), {home!r}]; "
    code += f"from {module} import main; sys.path.pop(); main()"
    return [sys.executable, "-c", code, *map(str, args)]
