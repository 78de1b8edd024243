"""What evaluations have reported: a fold over the journal."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hpcrun.model import records as r
from hpcrun.model.metrics import COUNTERS, Metrics
from hpcrun.model.settings import Settings


@dataclass
class Curve:
    """One evaluation's reports. Values of the run's metric are signed so that lower is better."""

    reports: list[r.Reported] = field(default_factory=list)  # emptied when the evaluation ends
    latest: Metrics = field(default_factory=dict)  # each metric's last value
    counts: Counter[str] = field(default_factory=Counter)  # how often each metric was reported
    best: float = math.nan
    bests: dict[int, float] = field(default_factory=dict)  # by step, the best value up to that step
    total: float = 0.0  # the sum of the metric's values, for `means`
    steps: list[int] = field(default_factory=list)  # the steps at which the metric was a number
    means: list[float] = field(default_factory=list)  # its running mean at each of those
    was_stopped: bool = False


class Curves:
    """The curves of a run's evaluations, by id."""

    def __init__(self, settings: Settings) -> None:
        self.metric = settings.metric or ""
        self.sign = -1 if settings.mode == "max" else 1
        self.unfinished: defaultdict[int, Curve] = defaultdict(Curve)
        self.ended: dict[int, Curve] = {}  # kept only where a rule compares evaluations
        # This rises with each change of `ended`, for rules that keep what they compute from that.
        self.ended_version = 0
        # A counter is a metric that says where a program is, such as `epoch`. This holds each
        # counter's values at the first two steps of one evaluation, as a guide to the others.
        self._first_counts: dict[str, list[float]] = {}
        self._keeps_ended = bool(settings.early_stop)

    def __iter__(self) -> Iterator[Curve]:
        yield from self.unfinished.values()
        yield from self.ended.values()

    def apply(self, record: r.Record) -> None:
        match record:
            case r.Reported():
                self._report(record)
            case r.Finished() if record.id in self.unfinished:
                curve = self.unfinished.pop(record.id)
                if self._keeps_ended:
                    curve.reports = []
                    curve.was_stopped = bool(record.stopped)
                    self.ended[record.id] = curve
                    self.ended_version += 1
            case r.Rewound():
                self._forget(
                    [id for id in (*self.unfinished, *self.ended) if id >= record.submitted]
                )
            case r.Replaced():
                self._forget(record.ids)

    def _forget(self, ids: list[int]) -> None:
        for id in ids:
            self.unfinished.pop(id, None)
            self.ended.pop(id, None)
        self.ended_version += 1

    def reports_kept(self, id: int, first: Metrics, restored: int | None, has_saved: bool) -> int:
        """How many of the earlier tries' reports come before `first`, the first of this try.

        If the try has restored a checkpoint, `restored` is that number. Otherwise it is inferred
        from the program's counter, or from `has_saved`: whether the program goes on from its own
        saves.
        """
        if restored is not None:
            return restored
        reports = self.unfinished[id].reports
        counter = _counter_in(first)
        if counter:
            for old in reports:
                if old.metrics.get(counter, -math.inf) >= first[counter]:
                    return old.number - 1  # this try repeats the steps from there on
        goes_on = has_saved or counter is not None
        return reports[-1].number if reports and goes_on else 0

    def is_preamble(self, id: int, metrics: Metrics) -> bool:
        """Whether a new try's report comes before its real steps, as a banner of settings does.

        Such a report has neither a counter, although earlier tries had one, nor the run's metric.
        So it does not show where the try goes on.
        """
        earlier_tries_counted = _counter_in(self.unfinished[id].latest) is not None
        return earlier_tries_counted and not _counter_in(metrics) and self.metric not in metrics

    def steps_lost(self, id: int, number: int, metrics: Metrics) -> int:
        """How many steps the program's counter shows to be missing before a try's first report.

        A report can be lost in a kill although the program had saved that step.
        """
        counter = _counter_in(metrics)
        if counter is None:
            return 0
        kept = [old for old in self.unfinished[id].reports if old.number < number]
        own_counts = _counts(kept, counter)
        usual_counts = self._first_counts.get(counter, [])
        stride = _stride(own_counts) or _stride(usual_counts)
        if not stride and counter == "epoch" and len(own_counts) < 2:
            stride = 1
        if stride and own_counts:
            lost = (metrics[counter] - own_counts[-1]) / stride - 1
        elif stride and usual_counts:
            lost = (metrics[counter] - usual_counts[0]) / stride
        else:
            return 0
        return int(lost) if lost > 0 and float(lost).is_integer() else 0

    def steps_before(self, id: int, number: int) -> int:
        """The step of the last report before the one with that number."""
        for old in reversed(self.unfinished[id].reports):
            if old.number < number:
                return old.step
        return 0

    def _report(self, record: r.Reported) -> None:
        reports = self.unfinished[record.id].reports
        if reports and reports[-1].number >= record.number:
            # A try is repeating steps. They count once, so the curve is built anew without them.
            del self.unfinished[record.id]
            for old in reports:
                if old.number < record.number:
                    self._report(old)
        curve = self.unfinished[record.id]
        curve.reports.append(record)
        if record.step == 2 and not self._first_counts:
            self._first_counts = {
                name: _counts(curve.reports, name) for name in COUNTERS if name in curve.latest
            }
        curve.latest |= record.metrics
        curve.counts.update(record.metrics.keys())
        if self.metric in record.metrics:
            value = self.sign * record.metrics[self.metric]
            if not math.isnan(value):
                curve.best = min(value, curve.best)  # in this order, `min` drops the initial NaN
                curve.total += value
                curve.steps.append(record.step)
                curve.means.append(curve.total / len(curve.steps))
            curve.bests[record.step] = math.inf if math.isnan(curve.best) else curve.best


def _counts(reports: list[r.Reported], counter: str) -> list[float]:
    """What the counter stood at in each step."""
    counts = []
    count = None
    step = 0
    for report in reports:
        count = report.metrics.get(counter, count)
        if report.step > step and count is not None:
            counts.append(count)
        step = report.step
    return counts


def _stride(counts: list[float]) -> float | None:
    """By how much the counter rises in a step, if that is always the same."""
    strides = {later - earlier for earlier, later in itertools.pairwise(counts[-20:])}
    if len(strides) != 1:
        return None
    stride = strides.pop()
    return stride if stride > 0 else None


def _counter_in(metrics: Metrics) -> str | None:
    return next((name for name in COUNTERS if name in metrics), None)
