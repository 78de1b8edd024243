"""The one mechanism behind `map`, `drive` and `Executor`: submit, and observe.

Both are replayed. A submission is compared with the one recorded under its id, and gets its
outcome. An observation is given back as it was recorded. Where the history ends, the session goes
on live and extends it. The `Cursor` decides which of these happens, and the session does it.
"""

import functools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from hpcrun.ipc.messages import Replaying
from hpcrun.model.errors import Damaged
from hpcrun.model.facts import CUTS, Cut, cpu_count
from hpcrun.model.records import Checkpointed, Finished, Rewound, Sighted, Stored, Submitted
from hpcrun.model.text import first_few
from hpcrun.model.units import plural
from hpcrun.pickling import pickles
from hpcrun.pickling.hooks import Reductions
from hpcrun.script.client.failures import Failures
from hpcrun.script.client.halt import Halt
from hpcrun.script.client.inbox import Inbox
from hpcrun.script.client.links import Link
from hpcrun.script.client.outbox import Outbox
from hpcrun.script.client.submissions import Call, PickledCandidate
from hpcrun.script.diagnostics import Diagnostics
from hpcrun.script.replay import skipping
from hpcrun.script.replay.cursor import Course, Cursor, Place, Signature
from hpcrun.script.replay.history import History
from hpcrun.script.replay.other_pythons import OtherPythons
from hpcrun.store import values
from hpcrun.system.uninterrupted import uninterrupted

if TYPE_CHECKING:
    from hpcrun.script.replay.matching import Matcher, Mismatch
    from hpcrun.script.replay.outputs import RecordedOutputs

RECOMPUTE_ADVICE = (
    "If the change is meant, add --on-divergence recompute to evaluate anew from there."
)

_SHOW_REPLAY_EVERY_S = 0.1
_MOST_NAMED = 5


class Session:
    """The script's submissions and observations, replayed or live. Only it moves the cursor.

    It sends submissions through the `Outbox`, and puts recorded outcomes in the `Inbox`, where
    callers wait for them as they do for live ones.
    """

    def __init__(
        self,
        *,
        cursor: Cursor,
        history: History,
        outputs: "RecordedOutputs | None",
        other_pythons: OtherPythons,
        link: Link,
        outbox: Outbox,
        inbox: Inbox,
        failures: Failures,
        halt: Halt,
        diagnostics: Diagnostics,
        is_debugging: bool = False,
    ) -> None:
        self.is_supervised = link.is_supervised  # else this is plain Python, and nothing is kept
        self.recompute = cursor.recompute  # at a divergence, evaluate anew instead of stopping
        self._cursor = cursor
        self._history = history
        self._outputs = outputs  # None unless finished evaluations have written files
        self._other_pythons = other_pythons
        self._link = link
        self._outbox = outbox
        self._inbox = inbox
        self._failures = failures
        self._halt = halt
        self._diagnostics = diagnostics
        # `hpcrun debug` runs the recorded candidate. The script's own may differ, as by a path that
        # leads into the copy of the working directory.
        self._is_debugging = is_debugging
        self._is_showing_replay = cursor.replaying  # until the supervisor has heard of its end
        self._replay_shown_at = time.monotonic()

    @property
    def place(self) -> Place:
        return self._cursor.place

    @property
    def replaying(self) -> bool:
        return self._cursor.replaying

    @uninterrupted
    def submit(self, call: Call, reductions: Reductions | None = None) -> int:
        """Match a call with the record, or else send it as a new evaluation. Returns its id.

        A recorded outcome goes to the inbox, and a recorded call with no outcome is deferred. Calls
        with the same `reductions` count as pickled together.
        """
        cursor = self._cursor
        id = cursor.submitted
        self._halt.check()
        self._failures.commit()
        self._diagnostics.check_call(call, id)
        if many_polls := cursor.begin_submission():
            self._link.send(many_polls)
        pickled = call.pickled(reductions)
        recorded = self._recall(id) if cursor.has_submissions_left else None
        if recorded is not None:
            recorded = self._followed(recorded, call, pickled)
            id = cursor.submitted
        if recorded is None or self._is_asked_for_again(id):
            self._submit_new(id, call, pickled)
        elif self._inbox.peek(id) is None:
            self._outbox.defer(call, recorded, None if self._is_debugging else pickled.data)
        elif self._outputs:
            self._outputs.bring_back([id])
        cursor.count_submission()
        if self._is_showing_replay:
            self._show_replay()
        return id

    def skip_id(self) -> None:
        """Leave the next id unused.

        A sweep does this for a row that was removed, since later rows must keep their ids and
        seeds.
        """
        self._cursor.skip_id()

    def rejoin(self, id: int, call: Call) -> None:
        """Take up an evaluation that was in flight at the checkpoint that has been restored."""
        recorded = self._recall(id)
        if recorded is None:
            self.submit_again(id, call)
        elif self._inbox.peek(id) is None:
            if why := self._other_pythons.why_candidate_is_unusable(recorded, is_for_worker=True):
                self._diverge_unless_recomputing(id, why)
                self.submit_again(id, call)
            else:
                # With the recorded candidate, since the search may have changed its own copy.
                self._outbox.defer(call, recorded, candidate=None)

    def submit_again(self, id: int, call: Call) -> None:
        """Evaluate a call anew under its old id, because its recorded outcome cannot be used."""
        self._submit_new(id, call, call.pickled())

    def observe(
        self,
        kind: str,
        look: Callable[[], Any],
        blocking: bool,
        fits: Callable[[Any], bool] = lambda _: True,
    ) -> Any:
        """What `look` saw here in an earlier attempt, or else what it sees now, which is recorded.

        None means that it saw nothing. A `blocking` look waits for something; any other is a poll.
        `fits` says whether a recorded value makes sense now.
        """
        cursor = self._cursor
        self._halt.check()
        if self._is_showing_replay:
            self._show_replay()
        decision = cursor.decide_observation(kind, blocking, fits)
        if decision.course is not Course.EXTEND:
            if decision.course is Course.FOLLOW:
                return decision.seen
            if decision.course is Course.DIVERGE:
                why = self._diagnostics.explain_observation(cursor.submitted, cursor.restored)
                self._halt.diverge(why)
            self.supersede_the_rest()
        seen = look()
        self._count_look(kind, blocking, seen)
        return seen

    def count_empty_poll(self) -> None:
        """Count a poll that did not go through `observe`, such as an `ask` that gave nothing."""
        self._cursor.count_empty_poll()

    def is_before_next_observation(self) -> bool | None:
        """Whether the script did more before its next recorded observation; None without one."""
        return self._cursor.is_before_next_observation()

    def load_observed(self, stored: Stored) -> Any:
        """Unpickle a value that the latest observation names."""
        self.check_observed(stored)
        return pickles.loads(self._link.get(stored))

    def check_observed(self, stored: Stored) -> None:
        """Diverge if this Python cannot load a value that the latest observation names."""
        number = self._cursor.observed - 1
        if why := self._other_pythons.why_observation_is_unusable(number, stored):
            self._halt.diverge(why)

    def cpus(self, count: Callable[[], int | None] = os.cpu_count) -> int:
        """The number of CPUs that `count` gave on the run's first machine.

        Libraries size their work by that number, so it must be the same in every attempt.
        """
        fact = cpu_count(count.__module__)
        cpus = fact.read(self._history.facts)
        if cpus is None:
            cpus = count() or 1
            self._record_fact(fact.record(cpus))
        return cpus

    def skip_to(self, checkpoint: Checkpointed, empty_polls: int) -> None:
        """Move the replay on to a checkpoint whose state the script has restored."""
        if self._outputs:
            self._outputs.bring_back(range(self._cursor.submitted, checkpoint.submitted))
        self._cursor.skip_to(checkpoint, empty_polls)
        self._diagnostics.note_restore(checkpoint.submitted)

    @uninterrupted
    def supersede_the_rest(self) -> None:
        """Give up the record beyond this place, which came from a state that the script left."""
        cursor = self._cursor
        if cursor.has_submissions_left:
            evaluations = plural(self._history.submitted - cursor.submitted, "evaluation")
            self._link.notice(
                f"Evaluation {cursor.submitted} differs from the record. "
                f"Superseding {evaluations} from there."
            )
        self._record_cut(cursor.cut())

    def check_end(self) -> None:
        """The script has ended by itself. Compare that with the record."""
        cursor = self._cursor
        if cursor.decide_end() is Course.DIVERGE:
            self._halt.diverge(
                "The script ended straight from its checkpoint, before evaluation "
                f"{cursor.submitted}, which is on record. If its budget was lowered, that state is "
                "from too late: resume with --from-top."
            )
        if cursor.has_submissions_left:
            self._link.notice(
                f"The script ended before evaluation {cursor.submitted}, which is on record."
            )

    def _recall(self, id: int) -> Submitted | None:
        """Read the submission with this id, and put its outcome, if it has one, in the inbox.

        Returns None if the record cannot be used, so that the evaluation must run again.
        """
        pickled_result = None
        try:
            recorded, outcome = self._history.evaluation(id)
            if isinstance(outcome, Finished) and values.is_streamed(outcome.result):
                # Opening a large result checks it for damage, without holding it in memory.
                self._link.open(outcome.result).close()
            elif isinstance(outcome, Finished):
                pickled_result = self._link.get(outcome.result)
        except Damaged as error:
            self._link.notice(f"{error}, so evaluation {id} runs again.")
            return None
        if why := self._other_pythons.why_evaluation_is_unusable(id, outcome):
            self._diverge_unless_recomputing(id, why)
            return None
        if outcome:
            self._inbox.add_recorded(outcome, pickled_result)
        return recorded

    def _diverge_unless_recomputing(self, id: int, why: str) -> None:
        """Diverge because this evaluation's record needs another Python, for the reason `why`.

        With `--on-divergence recompute`, only tell the user that the evaluation runs again.
        """
        if not self.recompute:
            way_on = "To evaluate anew whatever needs that Python, add --on-divergence recompute."
            self._halt.diverge(f"{why}\n{way_on}")
        self._link.notice(f"Evaluation {id} runs again, since its record needs another Python.")

    def _followed(
        self, recorded: Submitted, call: Call, pickled: PickledCandidate
    ) -> Submitted | None:
        """Find the recorded submission that the call matches.

        Mostly that is `recorded`, and it is a later one if the script has left out evaluations. If
        none matches, this ends the script, or cuts the record and returns None.
        """
        signature = Signature(call.callee.name, call.callee.bound, pickled.fingerprint)
        decision = self._cursor.decide_submission(
            recorded, signature, lambda recorded: self._matcher.mismatch(recorded, call, pickled)
        )
        if decision.course is Course.FOLLOW:
            return recorded
        if decision.course is Course.SUPERSEDE:
            self.supersede_the_rest()
            return None
        later = None
        if decision.mismatch is not None:
            later = skipping.find_later(self._history, recorded.id, signature, self._has_outputs)
        if later is None and self._is_debugging and recorded.function == signature.function:
            return recorded
        if later is None:
            self._diverge_at(recorded, call, decision.mismatch)
        self._leave_out(range(recorded.id, later))
        return self._recall(later)

    def _has_outputs(self, id: int) -> bool:
        return self._outputs is not None and self._outputs.are_there(id)

    def _leave_out(self, ids: range) -> None:
        """Move the replay past recorded evaluations that the script has not submitted this time."""
        if not self._cursor.has_left_out:
            self._link.notice(
                "The script leaves out evaluations that have run, as one does that skips work "
                "whose output exists. The others keep their ids and seeds."
            )
        if unfinished := [id for id in ids if not self._history.has_finished(id)]:
            self._diagnostics.warn(
                f"The script leaves out {plural(len(unfinished), 'evaluation')} "
                f"({first_few(unfinished, _MOST_NAMED)}) that started and did not finish. If that "
                "is because of a file, the file may be incomplete: delete it, and resume."
            )
        if self._outputs:
            self._outputs.bring_back(ids)
        self._inbox.forget([ids.start])  # only the first of them had been recalled
        self._cursor.leave_out_until(ids.stop)

    def _is_asked_for_again(self, id: int) -> bool:
        """Whether a script that skips by outputs submits an evaluation whose files are gone."""
        return (
            self._cursor.has_left_out and self._outputs is not None and self._outputs.are_lost(id)
        )

    def _diverge_at(self, recorded: Submitted, call: Call, mismatch: "Mismatch | None") -> NoReturn:
        if mismatch is not None:
            why = self._other_pythons.why_fingerprints_cannot_match(recorded.id, call)
            if why:
                self._halt.diverge(f"{why}\n{RECOMPUTE_ADVICE}")
        restored = self._cursor.restored
        self._halt.diverge(self._diagnostics.explain_submission(recorded, mismatch, restored))

    @functools.cached_property
    def _matcher(self) -> "Matcher":
        from hpcrun.script.replay.matching import Matcher  # few attempts need it

        return Matcher(self._link, self._history, self._other_pythons)

    def _submit_new(self, id: int, call: Call, pickled: PickledCandidate) -> None:
        """Send a call for recording under `id`, in place of whatever is on record under that id."""
        if self._inbox.peek(id) is not None:  # the outcome of what was recorded under this id
            self._inbox.forget([id])
        submission = self._outbox.prepare(id, call, pickled)
        if rewound := self._cursor.extend(id):
            self._record_cut(rewound)
        if id == self._cursor.submitted and (many_polls := self._cursor.record_many_polls()):
            self._link.send(many_polls)
        self._outbox.send_new(submission)

    def _record_cut(self, rewound: Rewound | None) -> None:
        """Record that the history was given up from some place on. With None, nothing was."""
        if rewound is None:
            return
        self._link.send(rewound)
        cuts = CUTS.read(self._history.facts) or []
        self._record_fact(CUTS.record([*cuts, Cut(rewound.submitted, rewound.observed)]))

    def _record_fact(self, record: Sighted) -> None:
        self._history.add_facts(record)
        self._link.send(record)

    @uninterrupted
    def _count_look(self, kind: str, blocking: bool, seen: Any) -> None:
        if record := self._cursor.count_look(kind, blocking, seen):
            self._link.send(record)

    def _show_replay(self) -> None:
        """Tell the supervisor how far the replay is, and suspend the script if a stop was asked.

        A replay never waits for the supervisor, so it would not hear of a stop otherwise.
        """
        replaying = self._is_showing_replay = self._cursor.replaying
        if replaying and time.monotonic() - self._replay_shown_at <= _SHOW_REPLAY_EVERY_S:
            return
        self._replay_shown_at = time.monotonic()
        total = self._history.submitted
        self._link.send(Replaying(min(self._cursor.submitted, total), total))
        self._link.flush()
        if replaying and self._inbox.stop_was_asked():
            self._halt.suspend()
