"""tqdm."""

from collections.abc import Callable, Iterable
from typing import Any

from tqdm.std import tqdm

from hpcrun.integrations.base import Library


class Tqdm(Library):
    def is_needless(self, initializer: Callable[..., object]) -> bool:
        return getattr(initializer, "__func__", None) is tqdm.set_lock.__func__  # its lock could not be pickled

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        return [] if issubclass(type(value), tqdm) else None  # no result depends on a progress bar


LIBRARY = Tqdm()
