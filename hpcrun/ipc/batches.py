"""Batches: brief evaluations sent to a worker together, to save a round trip for each.

The supervisor sends a `Batch`. The worker sends each outcome before it starts the next evaluation,
so a crash is blamed on the right one. The supervisor takes each outcome for the start of the next.

One slow evaluation must not hold up the rest, so none but the first starts after the batch's
`until`. Either side can be the first to see that time pass:

- The worker, as an evaluation ends. It sends `Declined(late=False)` before the outcome.
- The supervisor, while one runs. It reads all that the worker has sent, and takes the rest back.
  That is safe because the worker looks at the clock once more after each outcome has left. So
  whatever it goes on to start, the supervisor has read the outcome before it. If that second look
  finds the time gone, the worker sends `Declined(late=True)`, and the evaluation that the
  supervisor took to have started has not.

On another node the supervisor has another clock, and cannot read to the end. There the agent does
the reading, and then sends `Overdue` behind what it has read. It does so only while two outcomes or
more are to come, so that the message cannot arrive after the batch, and be taken for the next's.

The worker declines in every case, and gets no new work until it has.
"""

import time
from collections.abc import Callable

from hpcrun.ipc import messages as m
from hpcrun.ipc.wire import Item

PLANNED_S = 0.025  # how long a batch should take, beside the round trip
LONGEST_S = 0.05  # the time from a batch's sending to its `until`
MOST = 511  # the most evaluations that a batch holds after its first


def work_through(
    batch: m.Batch, evaluate: Callable[[m.Evaluate], m.Message], tell: Callable[..., None]
) -> None:
    """Run a batch in a worker: send each outcome, and decline what cannot start in time.

    `tell` sends its arguments, and returns when they have left.
    """
    *orders, last = batch.orders
    for order in orders:
        outcome = evaluate(order)
        # An evaluation that leaves processes behind gets its worker killed. The next evaluation
        # would die with the worker, so it must not start.
        if time.monotonic() > batch.until or getattr(outcome, "left_processes", False):
            return tell(m.Declined(late=False), outcome)
        tell(outcome)
        if time.monotonic() > batch.until:
            return tell(m.Declined(late=True))
    return tell(evaluate(last))


class BatchProgress:
    """An agent's count of the outcomes that a worker has yet to send for its batch."""

    def __init__(self) -> None:
        self._outcomes = 0
        self._until = 0.0

    @property
    def has_unstarted(self) -> bool:
        return self._outcomes > 1

    def on_order(self, item: Item) -> Item:
        """Returns what to pass on to the worker: a batch gets an `until` on this node's clock."""
        if not isinstance(item, m.Batch):
            return item
        self._outcomes = len(item.orders)
        self._until = time.monotonic() + LONGEST_S
        return item._replace(until=self._until)

    def on_message(self, item: Item) -> None:
        """Update the count for a message from the worker.

        The agent passes its own `Overdue` here too. That clears the count, so it is sent only once.
        """
        if isinstance(item, (m.Declined, m.Overdue)):
            self._outcomes = 0
        elif isinstance(item, (m.Returned, m.Raised, m.Paused)):
            self._outcomes -= 1

    def is_overdue(self) -> bool:
        return time.monotonic() > self._until
