"""What an attempt shows while it runs, whoever draws it."""

from typing import NamedTuple, Protocol

from hpcrun.model.state import RunState


class Progress(NamedTuple):
    state: RunState
    now: float
    left_s: float
    draining: bool
    replayed: tuple[int, int] | None  # during a replay, how much is done and the total


class View(Protocol):
    def relay(self, output: bytes) -> None:
        """Show the script's output, when it has to be kept clear of a live display."""

    def say(self, text: str) -> None: ...

    def show(self, progress: Progress) -> None: ...
