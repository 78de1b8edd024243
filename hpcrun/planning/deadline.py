"""When the attempt will be killed, and so by when its evaluations must have ended."""

import math
from dataclasses import dataclass

WARNING_GRACE_S = 60.0
TERM_GRACE_S = 30.0


@dataclass
class Deadline:
    """Times count seconds from the start of the attempt."""

    limit: float = math.inf
    grace_s: float | None = None
    chosen_margin_s: float | None = None
    kill_wait_s: float = TERM_GRACE_S
    save_s: float = 0.0  # as last measured
    ending_s: float = 0.0
    _signalled_at: float = 0.0
    _signalled_kill: float = math.inf

    @property
    def kill_at(self) -> float:
        return min(self.limit, self._signalled_kill)

    @property
    def margin_s(self) -> float:
        if self.chosen_margin_s is not None:
            return self.chosen_margin_s
        span = max(0.0, self.kill_at - self._signalled_at)
        return max(min(60.0, max(1.0, 0.05 * span)), min(2 * (self.save_s + self.ending_s), span / 2))

    @property
    def cut_at(self) -> float:
        return self.kill_at - self.margin_s

    @property
    def leave_at(self) -> float:
        """Nothing is waited for after this."""
        return self.kill_at - self.margin_s / 4

    def warn(self, now: float) -> None:
        self.allow(now, self.grace_s, math.inf if self.limit < math.inf else WARNING_GRACE_S)

    def terminate(self, now: float) -> None:
        self.allow(now, self.grace_s, self.kill_wait_s)

    def allow(self, now: float, given_s: float | None, default_s: float = 0.0) -> None:
        """A later signal can bring the kill forward, never put it off."""
        self._signalled_at = now
        self._signalled_kill = min(self._signalled_kill, now + (default_s if given_s is None else given_s))
