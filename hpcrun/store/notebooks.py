"""Reading the code in a Jupyter notebook."""

import json
from pathlib import PurePath

from hpcrun.model.errors import HpcrunError


def is_notebook(path: PurePath) -> bool:
    return path.suffix.lower() == ".ipynb"


def code_cells(path: PurePath, data: bytes) -> dict[str, str]:
    """Each cell's text, by a name for tracebacks. Cells of every kind count, from 1."""
    try:
        notebook = json.loads(data)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        is_python = language.lower().startswith("python")
        cells = {
            f"{path}, cell {number}": "".join(cell["source"])
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise HpcrunError(
            f"{path} is not a notebook of format 4 ({type(error).__name__}: {error}). Open it in "
            "Jupyter, and save it."
        ) from None
    if not is_python:
        raise HpcrunError(
            f"{path} is a notebook in {language}, and hpcrun start runs only Python. For another "
            "program, use hpcrun run."
        )
    return cells
