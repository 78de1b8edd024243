"""When a long job is to stop: at which checkpoint, or when its own handler gets a signal."""

import math
from dataclasses import dataclass
from signal import Signals

from hpcrun.ipc.messages import MayPause
from hpcrun.planning.deadline import WARNING_GRACE_S
from hpcrun.planning.planner import Pace
from hpcrun.supervisor.core.attribution import HOLD_S
from hpcrun.supervisor.core.stop_state import StopState
from hpcrun.system.signals import WARNINGS

_SAFETY = 1.5  # the handler gets this many times what its save took before
# The script is asked this often to run its handler, since it may set one only later.
_TELL_AGAIN_S = 0.5


@dataclass
class LongJobStopPolicy:
    """Stops a script that works by itself as late as is safe."""

    save_s: float  # the time from the handler's start to the script's exit, in an earlier attempt
    pace: Pace | None = None  # how often the script checkpoints, and how long that takes
    handled_at: float | None = None  # when a handler last began
    stopping_until: float = -math.inf  # an exit before this time is the handler's doing
    # The earliest time at which to ask again for the handler to run. It is 0 before the first time.
    tell_at: float = 0.0

    def should_pause(self, offer: MayPause, stop: StopState, now: float) -> bool:
        self.pace = Pace.after(self.pace, offer.interval_s, offer.save_s)
        return stop.pause_at_once or now + self.pace.reach_s >= stop.deadline.cut_at

    def on_handling(self, number: Signals, now: float) -> None:
        """The script's handler has begun."""
        self.handled_at = now
        if number in WARNINGS and not self.tell_at:
            # A warning signal that only the script gets may just ask for its statistics, and the
            # script may then run for days.
            self.stopping_until = max(self.stopping_until, now + WARNING_GRACE_S)
        else:
            self.stopping_until = math.inf

    def should_tell(self, stop: StopState, now: float) -> bool:
        """Whether to have the script's handler run now. The script has no evaluations in flight."""
        deadline = stop.deadline
        if now < self.tell_at:
            return False
        # A signal for the whole job gets time to reach the script, which would otherwise get two.
        travel_s = min(HOLD_S, deadline.margin_s / 4)
        if stop.signalled_at is not None and now < stop.signalled_at + travel_s:
            return False
        lead_s = max(deadline.margin_s, min(_SAFETY * self.save_s, deadline.cut_at / 2))
        if not stop.pause_at_once and now + lead_s < deadline.cut_at:
            return False
        self.tell_at = now + _TELL_AGAIN_S
        # If the handler has run lately, its signal has proved to be a stop. It is not run again.
        if now < self.stopping_until:
            self.stopping_until = math.inf
        return now > self.stopping_until
