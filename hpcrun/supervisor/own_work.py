"""When a script that works by itself is to stop: at which checkpoint, or when its own handler gets a signal."""

import math
from dataclasses import dataclass
from signal import Signals

from hpcrun.ipc.messages import MayPause
from hpcrun.ipc.signals import WARNINGS
from hpcrun.planning.deadline import WARNING_GRACE_S
from hpcrun.planning.drain import Pace
from hpcrun.supervisor.stopping import HOLD_S, Stop

_SAFETY = 1.5
_AGAIN_S = 0.5  # the script may set its handler only later


@dataclass
class OwnWork:
    save_s: float  # what the handler took to its script's end, in an earlier attempt
    pace: Pace | None = None  # of its checkpoints
    handled_at: float | None = None  # when a handler last began
    stopping_until: float = -math.inf  # an exit before this time is the handler's doing
    tell_at: float = 0.0  # at the earliest

    def should_pause(self, offer: MayPause, stop: Stop, now: float) -> bool:
        self.pace = Pace.after(self.pace, offer.interval_s, offer.save_s)
        return stop.pause_at_once or now + self.pace.reach_s >= stop.deadline.cut_at

    def on_handling(self, number: Signals, now: float) -> None:
        """A warning signal that only the script gets may just ask for its statistics, and it may then run for days."""
        is_stop = number not in WARNINGS or self.tell_at > 0
        self.handled_at = now
        self.stopping_until = max(self.stopping_until, math.inf if is_stop else now + WARNING_GRACE_S)

    def should_tell(self, stop: Stop, now: float) -> bool:
        """Whether to have the script's handler run now. It has no evaluations in flight."""
        deadline = stop.deadline
        lead_s = max(deadline.margin_s, min(_SAFETY * self.save_s, deadline.cut_at / 2))
        # A signal for the whole job is given time to reach the script by itself, so that it does not get two.
        may_be_on_its_way = stop.signalled_at is not None and now < stop.signalled_at + min(
            HOLD_S, deadline.margin_s / 4
        )
        if now < self.tell_at or may_be_on_its_way or not (stop.pause_at_once or now + lead_s >= deadline.cut_at):
            return False
        self.tell_at = now + _AGAIN_S
        if now < self.stopping_until:
            self.stopping_until = math.inf
        return now > self.stopping_until
