"""Following which attempt holds a run, for a job that would take over from it."""

import math
import time

from hpcrun import schedulers
from hpcrun.store import claim
from hpcrun.store.layout import RunDirectory

_QUEUE_LASTS_S = 5.0  # how long the scheduler's answer is used before it is asked again
_BEAT_LASTS_S = 10.0  # the holder counts as alive for this long after its heartbeat has changed


class HolderWatch:
    """Tells whether the attempt that holds the run's claim still seems to be alive.

    That only decides when to try for the claim. `claim.acquire` decides whether the holder is gone.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._queue = schedulers.find_queue_manager().queue()
        self._queue_made_at = time.monotonic()
        self._attempt = self._beat = 0
        self._beat_changed_at = -math.inf

    def alive(self) -> claim.ClaimOwner | None:
        """The holder, unless there is none or it seems to be gone."""
        owner = claim.owner(self._run)
        if owner is None:
            return None
        now = time.monotonic()
        if now > self._queue_made_at + _QUEUE_LASTS_S:
            # A queue object keeps its first answer, so a fresh answer needs a new object.
            self._queue = schedulers.find_queue_manager().queue()
            self._queue_made_at = now
        beat = claim.last_beat(self._run, owner.attempt)
        if owner.attempt == self._attempt and beat != self._beat:
            self._beat_changed_at = now
        self._attempt, self._beat = owner.attempt, beat
        if claim.has_ended(self._run, owner, self._queue.is_running):
            return None
        # A heartbeat that changes counts even if its machine's clock is far behind ours.
        is_beating = now < self._beat_changed_at + _BEAT_LASTS_S
        looks_alive = is_beating or claim.looks_alive(self._run, owner, self._queue.is_running)
        return owner if looks_alive else None
