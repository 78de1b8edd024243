"""What an attempt shows while it runs, whoever draws it."""

from typing import NamedTuple, Protocol

from hpcrun.model.state import RunState


class Progress(NamedTuple):
    state: RunState
    now: float
    left_s: float
    draining: bool
    replayed: tuple[int, int] | None


class View(Protocol):
    def relay(self, output: bytes) -> None:
        """The script's output, where it has to stay clear of a live display."""

    def say(self, text: str) -> None: ...

    def show(self, progress: Progress) -> None: ...
