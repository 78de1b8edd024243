"""The evaluations in flight. Every change of phase is made here, and the journal and the planner are told."""

from collections import deque
from typing import TYPE_CHECKING

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.model.resources import Need
from hpcrun.model.settings import Settings
from hpcrun.planning.drain import Planner
from hpcrun.supervisor.instructions import Instruct, Recorder, Say, ToScript
from hpcrun.supervisor.phases import InFlight, Phase
from hpcrun.supervisor.stopping import HOLD_S, Stop

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge

_ERRORS_SHOWN = 5


class Evaluations:
    """Knows nothing of workers."""

    def __init__(self, recorder: Recorder, planner: Planner, settings: Settings, instruct: Instruct) -> None:
        self.by_id: dict[int, InFlight] = {}
        self.held: deque[InFlight] = deque()  # in the order that they ended
        self.delivered = 0  # outcomes sent to the script
        self.errors = 0  # among those
        self.judge: Judge | None = None  # there by the first report
        self._recorder, self._state = recorder, recorder.state
        self._planner, self._settings, self._instruct = planner, settings, instruct

    def submit(self, message: m.Submit, to_skip: frozenset[int]) -> None:
        record = r.Submitted(*message.submitted)
        evaluation = InFlight(record.id, record.function, record.cost, record.preview, message.pool)
        evaluation.function, evaluation.spread = message.function, message.spread
        evaluation.candidate, evaluation.holds_copy = record.candidate, message.holds_copy
        if message.need or self._planner.allocator:
            evaluation.need = Need(*message.need) if message.need else self._settings.need
        self.by_id[record.id] = evaluation
        if message.new:
            self._recorder.record(record)
        if not message.new and record.id in to_skip:
            evaluation.move(Phase.SKIPPED)
        else:
            self._enqueue(evaluation)

    def give_needs(self) -> None:
        """To those that were submitted before sizes were mixed, once none of them runs."""
        for evaluation in self.by_id.values():
            if evaluation.need is None:
                was_waiting = self._planner.withdraw(evaluation)
                evaluation.need = self._settings.need
                if was_waiting:
                    self._planner.add(evaluation)

    def order(self, evaluation: InFlight) -> m.Evaluate:
        """For its next try, which has not been recorded yet."""
        tries, saves, metrics = 1, [], None
        if evaluation.begun:
            earlier = self._state.begun[evaluation.id]
            tries, metrics = earlier.tries + 1, None if earlier.failed_last else earlier.metrics
            saves = [(save.stage, save.number, save.state) for save in earlier.saves]
        return m.Evaluate(
            evaluation.id,
            evaluation.function,
            evaluation.spread,
            evaluation.holds_copy,
            evaluation.candidate,
            tries,
            self._state.folder(evaluation.id),
            saves,
            metrics,
            evaluation.had_stray_signal,
            evaluation.grant,
        )

    def batch_after(self, first: InFlight, span_s: float, most: int) -> list[InFlight]:
        batch = [self.by_id[other.id] for other in self._planner.batch_after(first, span_s, most)]
        for evaluation in batch:
            evaluation.move(Phase.BATCHED)
        return batch

    def wait_again(self, evaluation: InFlight) -> None:
        evaluation.move(Phase.WAITING)
        self._enqueue(evaluation)

    def start(self, evaluation: InFlight, now: float, slot: int, log_offset: int) -> None:
        evaluation.move(Phase.RUNNING)
        evaluation.cpu_s = evaluation.excused_s = 0.0
        evaluation.peak_bytes = evaluation.reports_before = evaluation.program = None
        self._planner.start(evaluation, now)
        self._recorder.record(r.Started(evaluation.id, r.stamp(now), slot, log_offset, evaluation.cores))

    def save(self, evaluation: InFlight, save: m.Save, now: float) -> None:
        id = evaluation.id
        self._recorder.record(
            r.Saved(id, self._state.submissions[id], r.stamp(now), save.stage, save.number, save.state)
        )

    def report(self, evaluation: InFlight, report: m.Report, now: float) -> str | None:
        """Returns why the evaluation should stop early, if it should."""
        assert self.judge
        id, curves, lost = evaluation.id, self.judge.curves, 0
        if evaluation.reports_before is None:
            if report.restored is None and curves.is_preamble(id, report.metrics):
                return None
            kept = curves.reports_kept(id, report.metrics, report.restored, report.has_saved)
            evaluation.reports_before = kept + 1 - report.number
            if report.restored is None and report.has_saved:
                lost = curves.steps_lost(id, kept + 1, report.metrics)
        number = evaluation.reports_before + report.number
        step = curves.steps_before(id, number) + lost + report.steps
        self._recorder.record(r.Reported(id, self._state.submissions[id], r.stamp(now), number, step, report.metrics))
        return self.judge.verdict(id)

    def end(self, evaluation: InFlight, outcome: m.Returned | m.Raised | m.Paused, now: float) -> None:
        if type(outcome) is m.Returned:
            self._planner.end(evaluation.id, now, finished=True, stopped_early=outcome.stopped is not None)
        else:
            self._planner.end(evaluation.id, now, finished=False)
        evaluation.outcome, evaluation.ended_at = outcome, r.stamp(now)
        if outcome.may_be_signal:
            evaluation.move(Phase.HELD)
            self.held.append(evaluation)
        else:
            self._settle(evaluation)

    def interrupt(self, evaluation: InFlight, now: float, paused: m.Paused | None = None) -> None:
        """A running or held try counts for nothing, apart from what it has saved."""
        if evaluation.phase is Phase.HELD:
            self.held.remove(evaluation)
            now = evaluation.ended_at
        else:
            self._planner.end(evaluation.id, now, finished=False)
        record = r.Interrupted(evaluation.id, r.stamp(now), paused is not None)
        if paused:
            record = record._replace(folder_changed=paused.folder_changed, unsaved_s=r.stamp(paused.unsaved_s))
        self._recorder.record(record)
        self.wait_again(evaluation)

    def release_held(self, now: float, stop: Stop) -> None:
        while self.held:
            evaluation = self.held[0]
            if isinstance(outcome := evaluation.outcome, m.Paused):
                if stop.signalled_at is None and now <= evaluation.ended_at + HOLD_S:
                    return
                evaluation.had_stray_signal |= stop.signalled_at is None
                # A function that was not asked to save has not, unless its folder shows otherwise.
                self.interrupt(evaluation, now, outcome if evaluation.program or outcome.folder_changed else None)
            elif self._may_have_been_signalled(evaluation, stop):
                self.interrupt(evaluation, now)
            elif evaluation.ended_at + HOLD_S < now and evaluation.ended_at <= stop.cleared_until:
                self._settle(self.held.popleft())
            else:
                return

    def drop(self, evaluation: InFlight) -> None:
        """The script no longer wants this one, which is waiting or skipped."""
        self._planner.withdraw(evaluation)
        self._forget(evaluation)

    def _may_have_been_signalled(self, evaluation: InFlight, stop: Stop) -> bool:
        if self._state.begun[evaluation.id].started <= stop.programs_signalled_by:
            return True
        if stop.signalled_at is None:
            return False
        # A program that returns long after our signal was not reached by it. An error may take any time to show.
        return isinstance(evaluation.outcome, m.Raised) or evaluation.ended_at < stop.signal_reaches_until

    def _enqueue(self, evaluation: InFlight) -> None:
        if earlier := self._state.begun.get(evaluation.id):
            evaluation.banked_s, evaluation.at_least_s, evaluation.begun = earlier.banked_s, earlier.at_least_s, True
        self._planner.add(evaluation)

    def _forget(self, evaluation: InFlight) -> None:
        evaluation.move(Phase.DONE)
        del self.by_id[evaluation.id]

    def _settle(self, evaluation: InFlight) -> None:
        if isinstance(outcome := evaluation.outcome, m.Returned):
            self._finish(evaluation, outcome)
        elif isinstance(outcome, m.Raised):
            self._fail(evaluation, outcome)

    def _finish(self, evaluation: InFlight, returned: m.Returned) -> None:
        id, time = evaluation.id, evaluation.ended_at
        tried = self._state.begun[id]
        self._recorder.record(
            r.Finished(
                id,
                self._state.submissions[id],
                time,
                tried.tries,
                r.stamp(tried.spent_s + time - tried.started),
                returned.result,
                returned.preview,
                returned.text,
                evaluation.cpu_s,
                evaluation.peak_bytes,
                tried.metrics,
                tried.steps,
                returned.stopped,
            )
        )
        self._deliver(evaluation, m.Result(id, returned.result))

    def _fail(self, evaluation: InFlight, raised: m.Raised) -> None:
        id = evaluation.id
        errored = r.Errored(
            id=id,
            submission=self._state.submissions[id],
            time=evaluation.ended_at,
            message=raised.message,
            traceback=raised.traceback,
            exception=raised.exception,
            retry=self._state.begun[id].failures < self._settings.retries,
            cpu_s=evaluation.cpu_s,
            peak_bytes=evaluation.peak_bytes,
        )
        self._recorder.record(errored)
        if errored.retry:
            self.wait_again(evaluation)
            return
        self._deliver(evaluation, errored)
        self.errors += 1
        if self.errors <= _ERRORS_SHOWN:
            more = " Further errors are only counted." if self.errors == _ERRORS_SHOWN else ""
            self._instruct(Say(f"Evaluation {id} errored: {raised.message.rstrip('.')}.{more}"))

    def _deliver(self, evaluation: InFlight, outcome: m.Result | r.Errored) -> None:
        self._forget(evaluation)
        self.delivered += 1
        self._instruct(ToScript(outcome))
