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
    @property
    def shares_terminal(self) -> bool:
        """Whether the script's output must pass through `relay`, to stay clear of a live display."""

    def relay(self, output: bytes) -> None: ...

    def say(self, text: str) -> None: ...

    def show(self, progress: Progress) -> None: ...
