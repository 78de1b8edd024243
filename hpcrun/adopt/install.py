"""`--adopt`: the script's own pools and libraries run their work as evaluations."""

import importlib
from collections.abc import Collection

from hpcrun import libraries
from hpcrun.adopt import trainers
from hpcrun.adopt.adoption import Adoption
from hpcrun.api import callbacks
from hpcrun.libraries.base import Library
from hpcrun.pickling import rules
from hpcrun.system.process_state import process_state


def install(adoption: Adoption, kinds: Collection[str]) -> None:
    """Patch the pools now, and each library at its import. Call before the script's imports.

    `kinds` are the values of `--adopt-only`.
    """
    process_state.adoption = adoption

    def adopt_library(library: Library) -> None:
        if library.adopted_as in kinds and library.adopted_since_rules <= rules.current().version:
            importlib.import_module(f"hpcrun.adopt.{library.adopted_as}").adopt(adoption)

    libraries.on_import(adopt_library)
    callbacks.wrap_simple_queue()
    if "multiprocessing" in kinds:
        from hpcrun.adopt import multiprocessing

        multiprocessing.adopt_pool_of(adoption, "multiprocessing")
    if "trainers" in kinds:
        trainers.adopt_on_import()
    if "futures" in kinds:
        from hpcrun.adopt import futures

        futures.adopt(adoption)
