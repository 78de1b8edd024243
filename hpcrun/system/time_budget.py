"""Keeping a recurring task within a share of the time, however long each turn of it takes."""

import time

_HEAD_START_S = 1.0


class TimeBudget:
    """Says when a task may run again: with a share of 0.01, a turn of 1 s is due every 100 s.

    A budget that `saves_up` keeps what it has not used, so several turns may follow a quiet spell
    at once. It begins as if such a spell had lasted for a second.
    """

    def __init__(self, share: float, saves_up: bool = False) -> None:
        self.share = share
        self._saves_up = saves_up
        self.due_at = time.monotonic()
        if saves_up:
            self.due_at -= _HEAD_START_S

    def is_due(self) -> bool:
        return time.monotonic() >= self.due_at

    def spend(self, seconds: float) -> None:
        """Count a turn that has just ended."""
        if not self._saves_up:
            self.due_at = time.monotonic() - seconds
        self.due_at += seconds / self.share
