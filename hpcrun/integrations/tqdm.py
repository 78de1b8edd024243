"""tqdm."""

from collections.abc import Iterable
from typing import Any

from tqdm.std import TMonitor, tqdm

from hpcrun.integrations.base import Library


class Tqdm(Library):
    def only_draws(self, value: object) -> bool:
        return isinstance(value, TMonitor) or getattr(value, "__func__", None) is tqdm.set_lock.__func__

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        return [] if issubclass(type(value), tqdm) else None  # no result depends on a progress bar


LIBRARY = Tqdm()
