"""A run's whole journal, gathered for the report. Time is seconds of attempts laid end to end."""

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.metrics import COUNTERS, score
from hpcrun.planning.durations import Durations
from hpcrun.planning.evaluation import Evaluation
from hpcrun.views.status import InspectedRun

_REFITS = 300  # about how many times, at most, the durations are estimated anew over a run


class Span(NamedTuple):
    """The time for which one try held a worker."""

    slot: int
    start: float
    end: float
    cores: int = 1


@dataclass
class ErrorCause:
    """The errors whose messages differ only in their numbers, with the first one's text."""

    message: str
    traceback: str
    ids: list[int] = field(default_factory=list)


@dataclass
class _Try:
    slot: int
    start: float
    estimate_s: float | None
    cores: int


class Timeline:
    """Goes through a run's journal once, and keeps what the report draws."""

    def __init__(self, inspected: InspectedRun) -> None:
        state = inspected.folded
        self.metric = state.settings.metric if state.settings else None
        self.spans: defaultdict[str, list[Span]] = defaultdict(list)  # by how the try ended
        # The allocation's cores, which are on record only if evaluations had sizes of their own.
        self.cores = max((attempt.cores for attempt in state.attempts), default=0)
        self.attempts: list[float] = []  # when each began
        self.signals: list[float] = []
        self.drains: list[tuple[float, float]] = []
        # By evaluation: when it ended, and its score.
        self.scores: dict[int, tuple[float, float]] = {}
        # The value at each step: by evaluation, and for the script's own reports by metric.
        self.curves: defaultdict[int, dict[int, float]] = defaultdict(dict)
        self.script_curves: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self.curve_metric = self.metric
        self.stopped: set[int] = set()
        self.timings: list[tuple[float, float]] = []  # seconds estimated, and seconds taken
        self.causes: dict[str, ErrorCause] = {}
        self.end = 0.0

        self._attempt_start = 0.0
        self._last_start = 0.0  # when the latest try started
        self._seconds = {attempt.number: attempt.seconds for attempt in state.attempts}
        self._evaluations: dict[int, Evaluation] = {}
        self._tries: dict[int, _Try] = {}
        self._durations: defaultdict[str, Durations] = defaultdict(Durations)
        self._refit_every = 1 + len(state.statuses) // _REFITS
        for _, record in inspected.journal.scan():
            self._apply(record)
        self._end_all("running" if inspected.state == State.RUNNING else "cut")

    def all_spans(self) -> list[Span]:
        return list(itertools.chain(*self.spans.values()))

    def _apply(self, record: r.Record) -> None:
        now = self._attempt_start + getattr(record, "time", 0.0)
        self.end = max(self.end, now)
        match record:
            case r.Segment():
                self._end_all("cut")
                self._attempt_start = self._last_start = self.end
                self.end += self._seconds.get(record.attempt, 0.0)
                self.attempts.append(self._attempt_start)
            case r.Submitted():
                self._evaluations[record.id] = Evaluation(
                    record.id, record.function, record.cost, record.preview
                )
            case r.Started() if evaluation := self._evaluations.get(record.id):
                totals = self._durations[evaluation.kind].outlook(evaluation, 0.0)
                median_s = totals[len(totals) // 2] if totals else None
                self._tries[record.id] = _Try(record.slot, now, median_s, record.cores)
                self._last_start = now
            case r.Unstarted():
                self._tries.pop(record.id, None)
            case r.Reported():
                self._report(record)
            case r.ScriptReported():
                for name in record.metrics.keys() - set(COUNTERS):
                    self.script_curves[name][record.step] = record.metrics[name]
            case r.Checkpointed() | r.AttachedSaved() if record.own_s:
                self.spans["saved by the script"].append(Span(0, now - record.own_s, now))
            case r.SavedItself():
                self.spans["saved by the script"].append(Span(0, self._attempt_start, now))
            case r.Finished():
                self._finish(record, now)
            case r.Errored():
                self._end(record.id, now, "errored")
                shape = re.sub(r"0x[0-9a-f]+|\d+(\.\d+)?", "N", record.message)
                cause = self.causes.setdefault(shape, ErrorCause(record.message, record.traceback))
                cause.ids.append(record.id)
            case r.Interrupted():
                self._end(record.id, now, "paused" if record.paused else "cut")
            case r.Signalled():
                self.signals.append(now)
            case r.Ended() if record.state == State.SUSPENDED:
                if self._last_start > self._attempt_start:
                    self.drains.append((self._last_start, now))
            case r.Rewound():
                known = self.scores.keys() | self.curves.keys() | self.stopped
                self._forget([id for id in known if id >= record.submitted])
            case r.Replaced():
                self._forget(record.ids)

    def _forget(self, ids: list[int]) -> None:
        """These evaluations have been superseded, and others may get their ids."""
        for id in ids:
            self.scores.pop(id, None)
            self.curves.pop(id, None)
            self.stopped.discard(id)

    def _report(self, record: r.Reported) -> None:
        if not self.curve_metric:
            names = (name for name in record.metrics if name not in COUNTERS)
            self.curve_metric = next(names, None)
        if self.curve_metric in record.metrics:
            self.curves[record.id][record.step] = record.metrics[self.curve_metric]

    def _finish(self, record: r.Finished, now: float) -> None:
        """End the try, note its score, and let its duration improve the later estimates."""
        ended = self._end(record.id, now, "stopped early" if record.stopped else "finished")
        if math.isfinite(value := score(record, self.metric)):
            self.scores[record.id] = now, value
        evaluation = self._evaluations.pop(record.id, None)
        if record.stopped:
            self.stopped.add(record.id)
        elif evaluation and ended and record.tries == 1:
            if ended.estimate_s:
                self.timings.append((ended.estimate_s, record.seconds))
            durations = self._durations[evaluation.kind]
            durations.add(evaluation, record.seconds)
            if not durations.rates or len(self.timings) % self._refit_every == 0:
                durations.update(now, ())

    def _end(self, id: int, now: float, how: str) -> _Try | None:
        """Turn the evaluation's running try, if any, into a span. Returns that try."""
        if ended := self._tries.pop(id, None):
            self.spans[how].append(Span(ended.slot, ended.start, now, ended.cores))
        return ended

    def _end_all(self, how: str) -> None:
        for id in list(self._tries):
            self._end(id, self.end, how)
