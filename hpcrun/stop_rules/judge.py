"""Whether an evaluation should end early. A fold over journal records, so a restart changes no decision."""

import math
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from hpcrun.model import records as r
from hpcrun.model.metrics import COUNTERS, Metrics
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.threshold import Rule, parse_rule

_REDUCTION = 3


@dataclass
class _Trail:
    """One evaluation's reports, and what follows from them. Values are signed so that lower is better."""

    reports: list[r.Reported] = field(default_factory=list)
    latest: Metrics = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    best: float = math.nan
    total: float = 0.0
    steps: list[int] = field(default_factory=list)  # at which the metric was a number
    means: list[float] = field(default_factory=list)  # its running mean at each of those


class Judge:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metric = settings.metric or ""
        self._sign = -1 if settings.mode == "max" else 1
        self._rules = [parse_rule(text) for text in settings.stop_rules]
        self._trails: defaultdict[int, _Trail] = defaultdict(_Trail)
        self._finished: dict[int, tuple[list[int], list[float]]] = {}
        self._medians: dict[int, float | None] = {}
        self._rungs: defaultdict[int, dict[int, float]] = defaultdict(dict)

    def apply(self, record: r.Record) -> None:
        match record:
            case r.Reported():
                self._report(record)
            case r.Finished() if record.id in self._trails:
                trail = self._trails.pop(record.id)
                if trail.means and not record.stopped and self._settings.early_stop == "median":
                    self._finished[record.id] = trail.steps, trail.means
                    self._medians.clear()
            case r.Rewound():
                tables: list[dict[int, Any]] = [self._trails, self._finished, *self._rungs.values()]
                for table in tables:
                    for id in [id for id in table if id >= record.submitted]:
                        del table[id]
                self._medians.clear()

    def reports_kept(self, id: int, first: Metrics, restored: int | None, has_saved: bool) -> int:
        """How many of the earlier tries' reports come before `first`, the first of this try."""
        reports = self._trails[id].reports
        if restored is not None:
            return restored
        if counter := next((name for name in COUNTERS if name in first), None):
            repeated = (old.number - 1 for old in reports if old.metrics.get(counter, -math.inf) >= first[counter])
            has_saved = True
            if (kept := next(repeated, None)) is not None:
                return kept
        return reports[-1].number if reports and has_saved else 0

    def is_preamble(self, id: int, metrics: Metrics) -> bool:
        """Whether a new try's report, such as a banner of settings, comes before the one that says where it is."""
        counted = any(name in self._trails[id].latest for name in COUNTERS)
        return counted and not any(name in metrics for name in (*COUNTERS, self._metric))

    def steps_before(self, id: int, number: int) -> int:
        return next((old.step for old in reversed(self._trails[id].reports) if old.number < number), 0)

    def verdict(self, id: int) -> str | None:
        """Why the evaluation should stop after its latest report, if it should."""
        trail = self._trails[id]
        if self._rules and all(self._is_met(rule, trail) for rule in self._rules):
            return f"met {' and '.join(map(str, self._rules))}"
        last = trail.reports[-1]
        if self._metric not in last.metrics or last.step < self._settings.start_step:
            return None
        if self._settings.early_stop == "median":
            median = self._median(last.step)
            if median is not None and not trail.best <= median:  # as one that has only reported NaN is not
                return f"its best {self._metric} at step {last.step} was worse than the median, {self._sign * median:g}"
        elif id in (rung := self._rungs.get(last.step, {})) and len(rung) >= self._settings.min_trials:
            better = sum(value < rung[id] for value in rung.values())
            if better >= math.ceil(len(rung) / _REDUCTION) or math.isnan(trail.best):
                return f"its best {self._metric} at step {last.step} was not in the top third"
        return None

    def _report(self, record: r.Reported) -> None:
        reports = self._trails[record.id].reports
        if reports and reports[-1].number >= record.number:  # a try is repeating steps, which count once
            del self._trails[record.id]
            for rung in self._rungs.values():
                rung.pop(record.id, None)
            for old in (old for old in reports if old.number < record.number):
                self._report(old)
        trail = self._trails[record.id]
        trail.reports.append(record)
        trail.latest |= record.metrics
        trail.counts.update(record.metrics.keys())
        if self._metric in record.metrics:
            if not math.isnan(value := self._sign * record.metrics[self._metric]):
                trail.best = min(value, trail.best)  # in this order, `min` drops the initial NaN
                trail.total += value
                trail.steps.append(record.step)
                trail.means.append(trail.total / len(trail.steps))
            if self._settings.early_stop == "asha" and self._is_rung(record.step):
                self._rungs[record.step][record.id] = math.inf if math.isnan(trail.best) else trail.best

    def _is_rung(self, step: int) -> bool:
        rung = self._settings.start_step
        while rung < step:
            rung *= _REDUCTION
        return rung == step

    def _is_met(self, rule: Rule, trail: _Trail) -> bool:
        if trail.counts[rule.metric] < max(1, rule.start):
            return False
        value = self._sign * trail.best if rule.metric == self._metric else trail.latest[rule.metric]
        return rule.holds_for(value)

    def _median(self, step: int) -> float | None:
        if step not in self._medians:
            reached = ((bisect_right(steps, step), means) for steps, means in self._finished.values())
            values = [means[count - 1] for count, means in reached if count and not math.isnan(means[count - 1])]
            median = statistics.median(values) if len(values) >= self._settings.min_trials else math.nan
            self._medians[step] = None if math.isnan(median) else median
        return self._medians[step]
