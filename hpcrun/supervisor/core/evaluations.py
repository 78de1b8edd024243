"""The evaluations in flight."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.model.facts import HAS_OUTPUTS
from hpcrun.model.resources import Need
from hpcrun.model.settings import Settings
from hpcrun.supervisor.core.attribution import Case, Cause, suspect_in
from hpcrun.supervisor.core.cluster import Cluster, Place, WorkingJob
from hpcrun.supervisor.core.instructions import Instruct, Recorder, Say, ToScript
from hpcrun.supervisor.core.phases import InFlight, Phase
from hpcrun.supervisor.core.retries import Retries

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge

_ERRORS_SHOWN = 5
_PROGRAM_WAS_CUT = "the program had not ended by the cut. Give --stop-signal a signal that ends it"


class Evaluations:
    """Makes every change of an evaluation's phase, and tells the journal and the planner.

    It knows nothing of workers.
    """

    def __init__(
        self,
        recorder: Recorder,
        cluster: Cluster,
        settings: Settings,
        instruct: Instruct,
        warn: Callable[[str], None],
        root: str,
    ) -> None:
        """`root` is the run's path, quoted for the shell."""
        self._root = root
        self.by_id: dict[int, InFlight] = {}
        self.delayed: dict[int, float] = {}  # by id, when each may have its retry
        self._retries = Retries(settings, warn)
        self._cluster = cluster
        self.recorded_call: InFlight | None = None  # the one in flight that the script runs itself
        self.delivered = 0  # the outcomes sent to the script, and the orders for recorded calls
        self.errors = 0  # how many of the delivered outcomes were errors
        self.judge: Judge | None = None  # applies the stop rules; set before the first report
        # The need of an evaluation that has none of its own. None until some evaluation has one.
        self.usual_need: Need | None = None
        self._recorder = recorder
        self._state = recorder.state
        self._planner = cluster.own.planner  # for what waits, which all jobs share
        self._settings = settings
        self._instruct = instruct

    @property
    def held(self) -> list[InFlight]:
        return [evaluation for job in self._cluster.jobs for evaluation in job.attribution.held]

    def submit(self, message: m.Submit, to_skip: frozenset[int]) -> None:
        record = message.submitted
        evaluation = InFlight(record.id, record.function, record.cost, record.preview, message.pool)
        evaluation.function = message.function
        evaluation.spread = message.spread
        evaluation.candidate = record.candidate
        evaluation.repeats_generator = message.repeats_generator
        evaluation.need = message.need or self.usual_need
        self.by_id[record.id] = evaluation
        if message.pool == m.SCRIPT_POOL:
            self.recorded_call = evaluation
        if message.new:
            self._recorder.record(record)
        if not message.new and record.id in to_skip:
            evaluation.move(Phase.SKIPPED)
        else:
            self._enqueue(evaluation)

    def give_needs(self) -> None:
        """Give the usual need to the evaluations that came before the first with its own need."""
        for evaluation in self.by_id.values():
            if evaluation.need is None:
                was_waiting = self._planner.withdraw(evaluation)
                evaluation.need = self.usual_need
                if was_waiting:
                    self._planner.add(evaluation)

    def order(self, evaluation: InFlight, stop_in_s: float | None = None) -> m.Evaluate:
        """What a worker is told for its next try, which has not been recorded yet."""
        tries = 1
        saves = []
        metrics = None
        has_run_before = False
        if evaluation.begun:
            earlier = self._state.begun[evaluation.id]
            tries += earlier.tries
            has_run_before = earlier.tries > earlier.tries_before_reset
            if not earlier.failed_last:
                metrics = earlier.metrics
            saves = [m.EarlierSave(save.stage, save.number, save.state) for save in earlier.saves]
        return m.Evaluate(
            evaluation.id,
            evaluation.function,
            evaluation.spread,
            evaluation.repeats_generator,
            evaluation.candidate,
            tries,
            self._state.folder(evaluation.id),
            saves,
            metrics,
            evaluation.had_stray_signal,
            evaluation.grant,
            has_run_before,
            stop_in_s,
        )

    def batch_after(self, first: InFlight, span_s: float, most: int) -> list[InFlight]:
        """Take waiting evaluations to send behind `first`, as many as may end within `span_s`."""
        batch = [self.by_id[other.id] for other in self._planner.batch_after(first, span_s, most)]
        for evaluation in batch:
            evaluation.move(Phase.BATCHED)
        return batch

    def wait_again(self, evaluation: InFlight) -> None:
        """Put an evaluation back in the queue, or delay it until its killed worker has exited."""
        evaluation.move(Phase.WAITING)
        if evaluation.awaits_workers_end:
            evaluation.move(Phase.DELAYED)
            self.delayed[evaluation.id] = math.inf
        else:
            self._enqueue(evaluation)

    def on_workers_end(self, evaluation: InFlight) -> None:
        """The evaluation's killed worker has exited, so the evaluation may start again."""
        evaluation.awaits_workers_end = False
        if self.delayed.get(evaluation.id) == math.inf:
            del self.delayed[evaluation.id]
            self.wait_again(evaluation)

    def start(
        self, evaluation: InFlight, now: float, place: Place, slot: int, log_offset: int
    ) -> None:
        evaluation.move(Phase.RUNNING)
        evaluation.place = place
        job = place.job
        job.worked_at = now
        evaluation.cpu_s = evaluation.stalled_s = 0.0
        evaluation.peak_bytes = evaluation.reports_before = evaluation.program = None
        evaluation.attached_savers = evaluation.last_report = evaluation.reports_ended = 0
        evaluation.reporter = None
        evaluation.has_attached_reporter = evaluation.has_paused_ranks = False
        job.planner.start(evaluation, now)
        self._recorder.record(
            r.Started(evaluation.id, r.stamp(now), slot, log_offset, evaluation.cores, job.number)
        )

    def unstart(self, evaluation: InFlight, now: float) -> None:
        """Take back a recorded start, since the worker has declined the evaluation."""
        evaluation.place.job.planner.end(evaluation.id, now, finished=False)
        self._recorder.record(r.Unstarted(evaluation.id))
        self.wait_again(evaluation)

    def save(self, evaluation: InFlight, save: m.Save, now: float) -> None:
        id = evaluation.id
        submission = self._state.submissions[id]
        saved = r.Saved(id, submission, r.stamp(now), save.stage, save.number, save.state)
        self._recorder.record(saved)

    def report(
        self, evaluation: InFlight, report: m.Report, now: float, group: int | None = None
    ) -> str | None:
        """Record a try's report. Returns why the evaluation should stop early, if it should.

        The evaluation's curve is the reports of all its tries. Its worker, and the groups of
        processes that attach to it, add to that one curve in turn. Each numbers its own reports, so
        their numbers are shifted here. `group` is None for the worker.
        """
        assert self.judge
        if group != evaluation.reporter:
            evaluation.reporter = group
            evaluation.has_attached_reporter = True
            # The worker goes on after the last report. A group's shift is worked out below.
            shift = evaluation.last_report + 1 - report.number
            evaluation.reports_before = None if group else shift
        if group and evaluation.reports_ended:
            report = report._replace(restored=evaluation.reports_ended + (report.restored or 0))
        id = evaluation.id
        curves = self.judge.curves
        lost = 0  # the steps that were saved, and whose reports a kill has taken
        if evaluation.reports_before is None:  # this try's first report joins the earlier curve
            if report.restored is None and curves.is_preamble(id, report.metrics):
                return None
            kept = curves.reports_kept(id, report.metrics, report.restored, report.has_saved)
            evaluation.reports_before = kept + 1 - report.number
            if report.restored is None and report.has_saved:
                lost = curves.steps_lost(id, kept + 1, report.metrics)
        number = evaluation.last_report = evaluation.reports_before + report.number
        if not (group or report.is_printed):
            evaluation.reports_ended = number
        step = curves.steps_before(id, number) + lost + report.steps
        self._recorder.record(
            r.Reported(id, self._state.submissions[id], r.stamp(now), number, step, report.metrics)
        )
        return self.judge.reason_to_stop(id)

    def attached_metrics(self, evaluation: InFlight) -> dict[str, float]:
        """The evaluation's latest metrics, if a process that attached to this try has reported."""
        if not evaluation.has_attached_reporter:
            return {}
        return self._state.begun[evaluation.id].metrics or {}

    def end(
        self, evaluation: InFlight, outcome: m.Returned | m.Raised | m.Paused, now: float
    ) -> None:
        """A try has ended by itself. Its outcome is held if a stop signal could explain it."""
        if evaluation.has_paused_ranks:
            outcome = m.Paused(False, None)
        if type(outcome) is m.Paused and outcome.is_unfinished:
            why = self._retries.count_unfinished_try(evaluation, outcome)
            if why:
                outcome = m.Raised(why, "", None)
        job = evaluation.place.job
        suspect = suspect_in(outcome)
        if type(outcome) is m.Returned:
            stopped_early = outcome.stopped is not None
            job.planner.end(evaluation.id, now, finished=True, stopped_early=stopped_early)
        elif type(outcome) is m.Paused and not suspect:
            self.interrupt(evaluation, now, outcome)
            return
        else:
            job.planner.end(evaluation.id, now, finished=False)
        evaluation.outcome = outcome
        evaluation.ended_at = r.stamp(now)
        if suspect:
            evaluation.move(Phase.HELD)
            started_at = self._state.begun[evaluation.id].started
            job.attribution.hold(evaluation, Case(suspect, started_at, evaluation.ended_at))
        else:
            self._record_outcome(evaluation)

    def interrupt(self, evaluation: InFlight, now: float, paused: m.Paused | None = None) -> None:
        """End a running or held try with no outcome, and have the evaluation wait again.

        The try counts for nothing, apart from what it has saved.
        """
        was_running = evaluation.phase is Phase.RUNNING
        job = evaluation.place.job
        if evaluation.phase is Phase.HELD:
            job.attribution.release(evaluation)
            now = evaluation.ended_at
        else:
            job.planner.end(evaluation.id, now, finished=False)
        record = r.Interrupted(evaluation.id, r.stamp(now), paused is not None)
        if paused:
            record = record._replace(
                folder_changed=paused.folder_changed, unsaved_s=r.stamp(paused.unsaved_s)
            )
        elif was_running and self._settings.single and evaluation.program:
            # Its worker would have searched for restart files once the program had ended.
            self._recorder.record(r.SearchCutShort(_PROGRAM_WAS_CUT))
        self._recorder.record(record)
        self.wait_again(evaluation)

    def release_held(self, job: WorkingJob, now: float) -> None:
        """Act on each held outcome whose cause has become known."""
        while decided := job.attribution.first_decided(now):
            evaluation, cause = decided
            if cause is Cause.OWN:
                job.attribution.release(evaluation)
                self._record_outcome(evaluation)
                continue
            if cause is Cause.STRAY_SIGNAL:
                evaluation.had_stray_signal = True
            outcome = evaluation.outcome
            # A function that was not asked to save has not, unless its folder shows otherwise.
            if isinstance(outcome, m.Paused) and (evaluation.program or outcome.folder_changed):
                self.interrupt(evaluation, now, outcome)
            else:
                self.interrupt(evaluation, now)

    def release_delayed(self, now: float) -> None:
        """Put the evaluations whose `--retry-wait` has passed back in the queue."""
        for id in [id for id, due_at in self.delayed.items() if due_at <= now]:
            del self.delayed[id]
            self.wait_again(self.by_id[id])

    def drop(self, evaluation: InFlight) -> None:
        """Forget a waiting, delayed or skipped evaluation that the script no longer wants."""
        self.delayed.pop(evaluation.id, None)
        self._planner.withdraw(evaluation)
        self._forget(evaluation)

    def _enqueue(self, evaluation: InFlight) -> None:
        """Hand an evaluation to the planner, with what its earlier tries have shown."""
        if earlier := self._state.begun.get(evaluation.id):
            evaluation.begun = True
            evaluation.banked_s = earlier.banked_s
            evaluation.at_least_s = earlier.at_least_s
            # An earlier try has lacked memory, and the journal says how much later ones get.
            if evaluation.need and 0 < evaluation.need.memory < earlier.memory:
                larger = evaluation.need._replace(memory=earlier.memory)
                evaluation.need = larger if self._cluster.fits(larger) else evaluation.need
        self._planner.add(evaluation)

    def _forget(self, evaluation: InFlight) -> None:
        evaluation.move(Phase.DONE)
        del self.by_id[evaluation.id]
        if evaluation is self.recorded_call:
            self.recorded_call = None

    def _record_outcome(self, evaluation: InFlight) -> None:
        """Record the outcome as a result or an error, now that no signal can be its cause."""
        outcome = evaluation.outcome
        if isinstance(outcome, m.Returned):
            self._finish(evaluation, outcome)
        elif isinstance(outcome, m.Raised):
            self._fail(evaluation, outcome)

    def _finish(self, evaluation: InFlight, returned: m.Returned) -> None:
        id = evaluation.id
        time = evaluation.ended_at
        tried = self._state.begun[id]
        if returned.outputs and not HAS_OUTPUTS.read(self._state.facts):
            self._recorder.record(HAS_OUTPUTS.record(True))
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
                returned.left_files,
                returned.outputs,
                returned.draws,
                evaluation.host,
            )
        )
        if evaluation.grant:
            self._retries.after_result(evaluation)
        if evaluation is self.recorded_call and returned.evidence is None:
            # The script awaits no word on a result that no signal can explain, and has gone on.
            self._forget(evaluation)
        else:
            self._deliver(evaluation, m.Result(id, returned.result))

    def _fail(self, evaluation: InFlight, raised: m.Raised) -> None:
        """Record an error, and either retry the evaluation or send the error to the script."""
        id = evaluation.id
        retry = self._retries.after_error(evaluation, raised, self._state.begun[id])
        errored = r.Errored(
            id=id,
            submission=self._state.submissions[id],
            time=evaluation.ended_at,
            message=retry.message,
            traceback=raised.traceback,
            exception=raised.exception,
            retry=retry.happens,
            cpu_s=evaluation.cpu_s,
            peak_bytes=evaluation.peak_bytes,
            draws=raised.draws,
            host=evaluation.host,
            counts=retry.counts,
            memory=retry.memory,
        )
        self._recorder.record(errored)
        if retry.happens and retry.wait_s:
            evaluation.move(Phase.DELAYED)
            self.delayed[id] = evaluation.ended_at + retry.wait_s
            return
        if retry.happens:
            self.wait_again(evaluation)
            return
        self._deliver(evaluation, errored)
        self.errors += 1
        if self.errors <= _ERRORS_SHOWN:
            more = " Further errors are only counted." if self.errors == _ERRORS_SHOWN else ""
            where = f" on {evaluation.host}" if evaluation.host else ""
            text = f"Evaluation {id} errored{where}: {retry.message.rstrip('.')}.{more}"
            if self.errors == 1 and not self._settings.single:
                text += f"\nRun it in the foreground with: hpcrun debug {self._root} {id}"
            self._instruct(Say(text))

    def _deliver(self, evaluation: InFlight, outcome: m.Result | r.Errored) -> None:
        self._forget(evaluation)
        self.delivered += 1
        self._instruct(ToScript(outcome))
