"""Replacing a built-in function without the script noticing."""

import functools
from collections.abc import Callable
from typing import Any


class StandIn:
    """Calls `replacement`, and is pickled and fingerprinted under the name of `original`.

    A plain Python function would not do: stored in a class it becomes a method, unlike a built-in.
    """

    __qualname__: str

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._replacement = replacement

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__
