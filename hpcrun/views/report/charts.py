"""The report's pictures. They are bitmaps, so the page opens as fast at any size of run."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcrun.views.report.leaders import Leaders
from hpcrun.views.report.timeline import Span, Timeline
from hpcrun.views.results import Row

_COLOURS = {
    "finished": "#0072b2",
    "stopped early": "#56b4e9",
    "paused": "#009e73",
    "saved by the script": "#009e73",
    "running": "#999999",
    "cut": "#e69f00",
    "errored": "#cc3311",
}
_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
_MOST_CURVES = 400
_FEW_SPANS = 2000  # with fewer spans than this, white edges set them apart
_PANELS_ACROSS = 4
_MOST_SCRIPT_CURVES = 6

_Chart = Callable[[Any, Timeline], None]  # draws on a pair of axes


class _Point(NamedTuple):
    x: float
    y: float
    row: Row


def draw_parameters(leaders: Leaders) -> bytes | None:
    """The metric against each parameter that varies, side by side."""
    panels = {name: points for name in leaders.varying if (points := leaders.points(name))}
    if not panels:
        return None
    across = min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 0.5 + 2.6 * down), dpi=140, layout="constrained")
        grid = figure.subplots(down, across, sharey=True, squeeze=False)
        for axes, name in itertools.zip_longest(grid.flat, panels):
            if name:
                _parameter(axes, name, panels[name], leaders)
            else:
                axes.set_visible(False)
        for axes in grid[:, 0]:
            axes.set_ylabel(_label(leaders.metric or "result"))
        return _png(figure, *grid[0, 0].get_legend_handles_labels())


def _png(figure: Figure, *legend: Any) -> bytes:
    figure.legend(*legend, loc="outside upper left", ncols=8)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _parameter(axes: Any, name: str, values: list[tuple[Any, Row]], leaders: Leaders) -> None:
    """One panel. A parameter whose values are text gets a tick for each."""
    choices = sorted({value for value, _ in values if isinstance(value, str)})
    points = []
    for value, row in values:
        x = choices.index(value) if choices else value
        points.append(_Point(x, row.score(leaders.metric), row))

    for state, label, colour in (
        ("finished", "finished", _COLOURS["finished"]),
        ("early_stopped", "stopped early", _COLOURS["cut"]),
    ):
        if some := [(x, y) for x, y, row in points if row.state == state]:
            axes.plot(*zip(*some, strict=True), ".", color=colour, alpha=0.6, label=label)
    label = "best" if leaders.has_aim else "lowest"
    for x, y, row in points:
        if row is leaders.best[0]:
            axes.plot(x, y, "o", color="black", fillstyle="none", markersize=10, label=label)

    xs = [point.x for point in points]
    ys = [point.y for point in points]
    axes.set(xlabel=_label(name), xscale=_scale(xs, 50), yscale=_scale(ys))
    if axes.get_xscale() == "linear" and all(x == int(x) for x in xs):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if choices:
        ticks = [_label(text[:14]) for text in choices]
        axes.set_xticks(range(len(choices)), ticks, rotation=30 if len(choices) > 3 else 0)
        axes.margins(x=0.2)


def _scale(values: Sequence[float], spread: float = 100) -> str:
    """The scale for an axis that shows these values.

    It is logarithmic if they are positive, finite and differ by over the factor `spread`, unless
    they lie evenly.
    """
    low = min(values)
    high = max(values)
    middle = sorted(values)[len(values) // 2]
    is_wide = 0 < spread * low < high < math.inf
    return "log" if is_wide and middle < high / 4 else "linear"


def draw(timeline: Timeline, mode: str) -> Iterator[tuple[str, bytes]]:
    """The title and PNG of each chart that has something to show."""
    for title, chart in _charts(timeline, mode):
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(10, 3.2), dpi=140, layout="constrained")
            chart(figure.subplots(), timeline)
            png = _png(figure)
        yield title, png


def _charts(timeline: Timeline, mode: str) -> Iterator[tuple[str, _Chart]]:
    for name in sorted(timeline.script_curves)[:_MOST_SCRIPT_CURVES]:
        yield f"The script's {_label(name)}", functools.partial(_script_curve, name=name)
    if timeline.cores and timeline.spans:
        yield "Cores in use", _cores
    if timeline.spans:
        yield "Workers across attempts", _workers
    if timeline.scores:
        yield "Best result over time", functools.partial(_best, mode=mode)
    if timeline.curves:
        yield "Learning curves", _curves
    if timeline.timings:
        yield "Durations against their estimates", _durations


def _time_axis(axes: Any, timeline: Timeline) -> float:
    """Makes x the run's time, with a line at each resume.

    Returns the seconds in the axis's unit.
    """
    if timeline.end > 3 * 3600:
        name, unit = "hours", 3600
    elif timeline.end > 3 * 60:
        name, unit = "minutes", 60
    else:
        name, unit = "seconds", 1
    axes.set(xlabel=f"{name} of run time", xlim=(0, max(timeline.end, 0.001) / unit))
    if resumes := [start / unit for start in timeline.attempts[1:]]:
        whole_height = {"ymin": 0, "ymax": 1, "transform": axes.get_xaxis_transform()}
        axes.vlines(resumes, **whole_height, colors="black", linewidths=0.8, label="resumed")
    return unit


def _workers(axes: Any, timeline: Timeline) -> None:
    """A box for each try, in its worker's row."""
    unit = _time_axis(axes, timeline)
    spans = timeline.all_spans()
    for how, colour in _COLOURS.items():
        boxes = [_corners(span, unit) for span in timeline.spans.get(how, ())]
        if not boxes:
            continue
        if len(spans) >= _FEW_SPANS:
            edge, width = colour, 0.3
        elif how == "errored":  # a white edge would hide a thin box, as those of errors often are
            edge, width = colour, 1.0
        else:
            edge, width = "white", 0.4
        drawn = PolyCollection(
            boxes, facecolors=colour, edgecolors=edge, linewidths=width, label=how
        )
        axes.add_collection(drawn)

    for index, (start, end) in enumerate(timeline.drains):
        label = "draining" if index == 0 else None
        axes.axvspan(start / unit, end / unit, color="#dddddd", zorder=0, label=label)
    top = max(span.slot for span in spans)
    bottom = min(0, *(span.slot for span in spans))  # the script's own slot is below the workers'
    if times := [time / unit for time in timeline.signals]:
        heights = [top + 0.7] * len(times)
        axes.plot(times, heights, "v", color="black", label="signal", clip_on=False)
    axes.set(ylabel="worker", ylim=(bottom - 0.6, top + 0.8))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _corners(span: Span, unit: float) -> list[tuple[float, float]]:
    left, right = span.start / unit, span.end / unit
    bottom, top = span.slot - 0.4, span.slot + 0.4
    return [(left, bottom), (left, top), (right, top), (right, bottom)]


def _cores(axes: Any, timeline: Timeline) -> None:
    """The cores in use. With evaluations of mixed sizes, idle workers do not mean idle cores."""
    unit = _time_axis(axes, timeline)
    changes = []
    for span in timeline.all_spans():
        changes += [(span.start, span.cores), (span.end, -span.cores)]
    changes.sort()
    times = [time / unit for time, _ in changes]
    in_use = list(itertools.accumulate(change for _, change in changes))
    axes.fill_between(times, in_use, step="post", color=_COLOURS["finished"], label="in use")
    axes.axhline(timeline.cores, color="black", linestyle="--", linewidth=0.8, label="allocated")
    axes.set(ylabel="cores", ylim=(0, timeline.cores * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _best(axes: Any, timeline: Timeline, mode: str) -> None:
    unit = _time_axis(axes, timeline)
    scores = sorted(timeline.scores.values())
    times = [time / unit for time, _ in scores]
    values = [value for _, value in scores]
    axes.plot(times, values, ".", color="#aaaaaa", markersize=3, label="each evaluation")
    best = list(itertools.accumulate(values, max if mode == "max" else min))
    label = "highest so far" if mode == "max" else "lowest so far"
    axes.step(times, best, where="post", color=_COLOURS["finished"], label=label)
    axes.set(ylabel=_label(timeline.metric or "result"), yscale=_scale(values))


def _curves(axes: Any, timeline: Timeline) -> None:
    stride = 1 + len(timeline.curves) // _MOST_CURVES
    shown = list(timeline.curves)[::stride]
    ran_on = [id for id in shown if id not in timeline.stopped]
    stopped = [id for id in shown if id in timeline.stopped]
    for ids, label, colour, marker in (
        (ran_on, "ran on", _COLOURS["finished"], "."),
        (stopped, "stopped early", _COLOURS["cut"], "x"),
    ):
        if not ids:
            continue
        lines = [sorted(timeline.curves[id].items()) for id in ids]
        drawn = LineCollection(lines, colors=colour, linewidths=0.8, alpha=0.7, label=label)
        axes.add_collection(drawn)
        last_points = [line[-1] for line in lines]
        axes.plot(*zip(*last_points, strict=True), marker, color=colour, markersize=4)
    axes.set(xlabel="step", ylabel=_label(timeline.curve_metric or ""))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.autoscale_view()


def _script_curve(axes: Any, timeline: Timeline, name: str) -> None:
    steps, values = zip(*sorted(timeline.script_curves[name].items()), strict=True)
    marker = "." if len(steps) < 100 else ""
    axes.plot(steps, values, marker=marker, color=_COLOURS["finished"], label="as reported")
    axes.set(xlabel="step", ylabel=_label(name), yscale=_scale(values))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _durations(axes: Any, timeline: Timeline) -> None:
    estimated = [estimate for estimate, _ in timeline.timings]
    taken = [max(seconds, 1e-4) for _, seconds in timeline.timings]  # a log scale has no zero
    colour = _COLOURS["finished"]
    axes.plot(estimated, taken, ".", color=colour, markersize=3, alpha=0.6, label="each evaluation")
    low = min(estimated + taken) / 1.2
    high = max(estimated + taken) * 1.2
    axes.plot([low, high], [low, high], color="black", linewidth=0.8, label="as estimated")
    scale = "log" if high > 30 * low else "linear"
    axes.set(xscale=scale, xlabel="median estimate when it started, seconds")
    axes.set(yscale=scale, ylabel="seconds taken")


def _label(name: str) -> str:
    """A user's text as a short label. Dollar signs are escaped, or they would start a formula."""
    printable = "".join(character if character.isprintable() else "?" for character in name[:40])
    return printable.replace("$", r"\$")
