"""The trainers of Hugging Face, Lightning and Keras: each call of one is a stage that saves."""

import importlib

from hpcrun import libraries
from hpcrun.libraries.base import Library
from hpcrun.pickling import rules


def adopt_on_import() -> None:
    """Patch each trainer when its library is imported. Call before the script's imports."""

    def adopt(library: Library) -> None:
        if library.trainer and rules.current().version >= 3:
            importlib.import_module(f"{__name__}.{library.trainer}").adopt()

    libraries.on_import(adopt)
