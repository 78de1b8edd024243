"""When the attempt will be killed, and so by when its evaluations must have ended."""

import math
from dataclasses import dataclass

WARNING_GRACE_S = 60.0
TERM_GRACE_S = 30.0


@dataclass
class Deadline:
    """The times of an attempt's end, in seconds from its start: the cut, the leaving, the kill."""

    limit: float = math.inf  # the end of the wall time
    grace_s: float | None = None  # the time from a signal to the kill, if the user has given it
    chosen_margin_s: float | None = None  # by the user
    kill_wait_s: float = TERM_GRACE_S  # the time from the scheduler's SIGTERM to its SIGKILL
    save_s: float = 0.0  # what the script's checkpoint last took
    ending_s: float = 0.0  # what the last upload and the release of the run are expected to take
    _signalled_at: float = 0.0
    _signalled_kill_at: float = math.inf  # the earliest kill that a signal has announced

    @property
    def kill_at(self) -> float:
        return min(self.limit, self._signalled_kill_at)

    @property
    def margin_s(self) -> float:
        """The time that is kept free before the kill, to save and to leave."""
        if self.chosen_margin_s is not None:
            return self.chosen_margin_s
        span_s = max(0.0, self.kill_at - self._signalled_at)
        usual_s = min(60.0, max(1.0, 0.05 * span_s))
        for_slow_storage_s = min(2 * (self.save_s + self.ending_s), span_s / 2)
        return max(usual_s, for_slow_storage_s)

    @property
    def cut_at(self) -> float:
        """Evaluations that still run are killed then."""
        return self.kill_at - self.margin_s

    @property
    def leave_at(self) -> float:
        """Nothing is waited for after this."""
        return self.kill_at - self.margin_s / 4

    def warn(self, now: float) -> None:
        """A warning signal has come. If the limit is known, it only announces that."""
        default_s = WARNING_GRACE_S if self.limit == math.inf else math.inf
        self.allow(now, self.grace_s, default_s)

    def terminate(self, now: float) -> None:
        """A signal such as SIGTERM has come."""
        self.allow(now, self.grace_s, self.kill_wait_s)

    def allow(self, now: float, given_s: float | None, default_s: float = 0.0) -> None:
        """Expect the kill that long from now. A later call can only bring it forward."""
        self._signalled_at = now
        grace_s = default_s if given_s is None else given_s
        self._signalled_kill_at = min(self._signalled_kill_at, now + grace_s)
