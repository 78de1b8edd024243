"""Sending submissions to the supervisor, at once or when replay lets them run."""

import contextlib
from typing import NamedTuple

from hpcrun.ipc.messages import Submit
from hpcrun.model.errors import Damaged
from hpcrun.model.records import Stored, Submitted
from hpcrun.model.resources import Need
from hpcrun.pickling.pieces import Pieces
from hpcrun.pickling.preview import preview
from hpcrun.script.client.describing import Describer
from hpcrun.script.client.links import Link
from hpcrun.script.client.needs import Needs
from hpcrun.script.client.shared_values import SharedValues
from hpcrun.script.client.submissions import Call, PickledCandidate
from hpcrun.script.diagnostics import Diagnostics
from hpcrun.script.replay.cursor import Cursor
from hpcrun.store.values import is_in_pieces


class Submission(NamedTuple):
    """A call that is ready to be sent: its values are stored, and its cost and need are known."""

    call: Call
    record: Submitted
    function: Stored | None  # None if the pool's workers have it already
    need: Need | None
    # It holds a random generator that an earlier candidate held in the same state.
    repeats_generator: bool


class Outbox:
    """Stores what a worker needs of a call, and sends it.

    An evaluation that is on record and unfinished is deferred until the script needs something of
    the supervisor. By then replay has checked all that it can, so a divergence runs nothing.
    """

    def __init__(
        self,
        link: Link,
        cursor: Cursor,
        diagnostics: Diagnostics,
        needs: Needs,
        values: SharedValues,
    ) -> None:
        self._link = link
        self._cursor = cursor
        self._diagnostics = diagnostics
        self._needs = needs
        self._values = values
        self._describer = Describer(link)
        self._deferred: dict[int, Submission] = {}  # by id

    def check_resources(self, call: Call) -> None:
        """Refuse a call that can never fit the allocation."""
        self._needs.of(call)

    def store(self, pickled: bytes | Pieces) -> Stored:
        """Put a pickle where workers can read it. A large piece is stored only once."""
        return self._values.put(pickled)

    def prepare(self, id: int, call: Call, pickled: PickledCandidate) -> Submission:
        """Make the record of a new submission. The user's `cost` and `resources` may raise here."""
        callee = call.callee
        stored = self._values.put(pickled.data)
        repeats_generator = False
        if pickled.generators:
            generators = [generator for generator, _ in pickled.generators]
            repeats_generator = self._diagnostics.repeats_generator(generators)
        as_json, as_text = preview(call.candidate)
        cost = call.cost_hint()
        record = Submitted(
            id, callee.name, callee.bound, pickled.fingerprint, stored, as_json, as_text, cost
        )
        return self._submission(call, record, repeats_generator)

    def send_new(self, submission: Submission) -> None:
        """Send a submission that is not on record. In a replay, it stands in for a damaged one."""
        if not self._cursor.replaying:
            self.release()
        self._diagnostics.commit()  # the run changes now, so warnings may be recorded too
        callee = submission.call.callee
        if callee.bound and self._link.is_supervised:
            self._describer.describe(callee)  # lets a later attempt name a change in its bound data
        self._send(submission, is_new=True)

    def defer(self, call: Call, recorded: Submitted, candidate: bytes | Pieces | None) -> None:
        """Hold back a recorded evaluation. It runs with this `candidate`, else the recorded one."""
        if candidate is not None:
            recorded = recorded._replace(candidate=self._store_again(candidate, recorded.candidate))
        self._deferred[recorded.id] = self._submission(call, recorded, repeats_generator=False)

    def release(self) -> None:
        """Let the deferred evaluations run, but for those that replay is yet to cancel."""
        if self._deferred:
            for id in list(self._deferred):
                if self._cursor.may_run(id):
                    self._send(self._deferred.pop(id), is_new=False)
            self._diagnostics.commit()

    def forget(self, id: int) -> None:
        self._deferred.pop(id, None)

    def _submission(self, call: Call, record: Submitted, repeats_generator: bool) -> Submission:
        function = call.callee.store() if call.callee.store else None
        return Submission(call, record, function, self._needs.of(call), repeats_generator)

    def _store_again(self, pickled: bytes | Pieces, earlier: Stored) -> Stored:
        """Store a deferred evaluation's candidate, unless the `earlier` copy is intact and equal.

        A pickle in pieces is not compared, since large pieces are stored only once anyway.
        """
        with contextlib.suppress(Damaged):
            if not is_in_pieces(earlier) and self._link.get(earlier) == pickled:
                return earlier
        return self._values.put(pickled)

    def _send(self, submission: Submission, is_new: bool) -> None:
        call, record, function, need, repeats_generator = submission
        pool = call.pool.open()
        # A recorded call may start at once, without awaiting the supervisor's order.
        at_once = call.pool.starts_without_order
        self._link.send(
            Submit(pool, is_new, function, call.spread, repeats_generator, record, need, at_once)
        )
