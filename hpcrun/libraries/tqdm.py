"""tqdm."""

from collections.abc import Iterable
from types import CodeType
from typing import Any

from tqdm import std
from tqdm.std import TMonitor, tqdm

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements


class Tqdm(Library):
    requires = Requirements(names=("tqdm.std:TMonitor", "tqdm.std:tqdm.set_lock"))

    def is_progress_display(self, value: object) -> bool:
        return (
            isinstance(value, TMonitor)
            or getattr(value, "__func__", None) is tqdm.set_lock.__func__
        )

    def makes_progress_bar(self, code: CodeType) -> bool:
        return code.co_name == "__init__" and code.co_filename == std.__file__

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        return [] if issubclass(type(value), tqdm) else None  # no result depends on a progress bar


LIBRARY = Tqdm()
