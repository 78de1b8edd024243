"""tqdm."""

from collections.abc import Iterable
from typing import Any

from tqdm.std import tqdm

from hpcrun.integrations.base import Library


class Tqdm(Library):
    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        return [] if issubclass(type(value), tqdm) else None  # no result depends on a progress bar


LIBRARY = Tqdm()
