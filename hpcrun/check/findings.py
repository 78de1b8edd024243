"""What a check has found so far, and the time that it has left."""

import time
from collections.abc import Callable

from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES

STATE_IS_INCOMPLETE = (
    "Something that the {} carries from one pass of its loop to the next is missing from its state."
)
NOT_REPEATABLE = "It uses the clock, a file or a generator that hpcrun does not seed."


class Fault(Exception):
    """Ends the check, with a text for the user and the command's exit code."""

    def __init__(self, text: str, exit_code: int | None = EXIT_CODES[State.DIVERGED]) -> None:
        super().__init__(text)
        self.exit_code = exit_code or 1


class Findings:
    """Collects what a check has answered and what it has not, and keeps its time.

    A question is a few words that begin with "whether". Each is either `checked` or left as a gap.
    """

    def __init__(self, budget_s: float, say: Callable[[str], None]) -> None:
        self.say = say
        self.gaps: list[str] = []  # what has not been checked
        self.warnings: list[str] = []  # the runs' warnings, as far as they have been shown
        self.has_checked_something = False
        self.has_doubts = False  # a number has differed that may or may not be a clock's
        self.ran_out_of_time = False
        self._end = time.monotonic() + budget_s

    def share_s(self, share: float) -> float:
        """That share of the time that is left."""
        return share * max(1e-3, self._end - time.monotonic())

    def checked(self, how: str, question: str) -> None:
        self.has_checked_something = True
        self.say(f"Checked {how}: {question}.")

    def no_time(self, question: str) -> None:
        """Leave the question as a gap, because the time ran out."""
        self.ran_out_of_time = True
        self.gaps.append(f"{question} (no time)")

    def warn(self, *texts: str) -> None:
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                self.say(f"Warning: {text}")
