"""When the attempt will be killed, and so by when its evaluations must have ended."""

import math
from dataclasses import dataclass

# The times from a signal to the kill that are assumed where nothing better is known.
WARNING_GRACE_S = 60.0
TERM_GRACE_S = 30.0


@dataclass
class Deadline:
    """The times of an attempt's end, in seconds from its start: the cut, the leaving, the kill."""

    limit: float = math.inf  # the end of the wall time
    grace_s: float | None = None  # the time from a signal to the kill, if the user has given it
    chosen_margin_s: float | None = None  # the user's `--margin`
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
        """The time at which evaluations that still run are killed."""
        return self.kill_at - self.margin_s

    @property
    def leave_at(self) -> float:
        """The time after which the attempt waits for nothing more."""
        return self.kill_at - self.margin_s / 4

    def warn(self, now: float) -> None:
        """Take in a warning signal, after which the kill is expected in `grace_s`.

        Without `grace_s`, the signal only announces the limit. If no limit is known either, the
        kill is expected in `WARNING_GRACE_S`.
        """
        default_s = WARNING_GRACE_S if self.limit == math.inf else math.inf
        self.allow(now, self.grace_s, default_s)

    def terminate(self, now: float) -> None:
        """Take in a signal such as SIGTERM. The kill follows in `grace_s`, or `kill_wait_s`."""
        self.allow(now, self.grace_s, self.kill_wait_s)

    def allow(self, now: float, given_s: float | None, default_s: float = 0.0) -> None:
        """Expect the kill `given_s` from now, or `default_s` if that is None.

        A later call can only bring the kill forward.
        """
        self._signalled_at = now
        grace_s = default_s if given_s is None else given_s
        self._signalled_kill_at = min(self._signalled_kill_at, now + grace_s)
