"""The report's pictures. They are bitmaps, so the page opens as fast at any size of run."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcrun.views.leaders import Leaders
from hpcrun.views.results import Row
from hpcrun.views.timeline import Timeline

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
_CURVES = 400
_PANELS_ACROSS = 4
_SCRIPT_CURVES = 6


def draw_parameters(leaders: Leaders) -> bytes | None:
    """The metric against each parameter that varies, side by side."""
    if not (panels := {name: points for name in leaders.varying if (points := leaders.points(name))}):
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
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=8)
        figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def _parameter(axes: Any, name: str, points: list[tuple[Any, Row]], leaders: Leaders) -> None:
    choices = sorted({value for value, _ in points if isinstance(value, str)})
    drawn = [(choices.index(value) if choices else value, row.score(leaders.metric), row) for value, row in points]
    for state, label, colour in (("finished", "finished", "finished"), ("early_stopped", "stopped early", "cut")):
        if some := [(x, y) for x, y, row in drawn if row.state == state]:
            axes.plot(*zip(*some, strict=True), ".", color=_COLOURS[colour], alpha=0.6, label=label)
    for x, y, _ in (point for point in drawn if point[2] is leaders.best[0]):
        axes.plot(
            x, y, "o", color="black", fillstyle="none", markersize=10, label="best" if leaders.has_aim else "lowest"
        )
    xs, ys = [x for x, _, _ in drawn], [y for _, y, _ in drawn]
    axes.set(xlabel=_label(name), xscale=_scale(xs, 50), yscale=_scale(ys))
    if axes.get_xscale() == "linear" and all(x == int(x) for x in xs):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if choices:
        axes.set_xticks(range(len(choices)), [_label(text[:14]) for text in choices], rotation=30 * (len(choices) > 3))
        axes.margins(x=0.2)


def _scale(values: Sequence[float], spread: float = 100) -> str:
    """Logarithmic for values that span that much, unless they lie evenly."""
    low, middle, high = min(values), sorted(values)[len(values) // 2], max(values)
    return "log" if 0 < spread * low < high < math.inf and middle < high / 4 else "linear"


def draw(timeline: Timeline, mode: str) -> Iterator[tuple[str, bytes]]:
    """The title and PNG of each chart that has something to show."""
    charts: list[tuple[str, object, Callable[[Any, Timeline], None]]] = [
        *(
            (f"The script's {_label(name)}", True, functools.partial(_script_curve, name=name))
            for name in sorted(timeline.script_curves)[:_SCRIPT_CURVES]
        ),
        ("Cores in use", timeline.cores and timeline.spans, _cores),
        ("Workers across attempts", timeline.spans, _timeline),
        ("Best result over time", timeline.scores, lambda axes, timeline: _best(axes, timeline, mode)),
        ("Learning curves", timeline.curves, _curves),
        ("Durations against their estimates", timeline.timings, _durations),
    ]
    for title, data, chart in charts:
        if data:
            with matplotlib.rc_context(_STYLE):
                figure = Figure(figsize=(10, 3.2), dpi=140, layout="constrained")
                chart(figure.subplots(), timeline)
                figure.legend(loc="outside upper left", ncols=8)
                figure.savefig(png := io.BytesIO(), format="png")
            yield title, png.getvalue()


def _time_axis(axes: Any, timeline: Timeline) -> float:
    """Returns the seconds in its unit."""
    name, unit = ("hours", 3600) if timeline.end > 10_800 else ("minutes", 60) if timeline.end > 180 else ("seconds", 1)
    axes.set(xlabel=f"{name} of run time", xlim=(0, max(timeline.end, 0.001) / unit))
    starts = [start / unit for start in timeline.attempts[1:]]
    if starts:
        axes.vlines(starts, 0, 1, transform=axes.get_xaxis_transform(), colors="black", linewidths=0.8, label="resumed")
    return unit


def _timeline(axes: Any, timeline: Timeline) -> None:
    unit = _time_axis(axes, timeline)
    few = sum(map(len, timeline.spans.values())) < 2000
    for how, colour in _COLOURS.items():
        boxes = [
            [(start / unit, slot - 0.4), (start / unit, slot + 0.4), (end / unit, slot + 0.4), (end / unit, slot - 0.4)]
            for slot, start, end, _ in timeline.spans.get(how, ())
        ]
        if boxes:  # a white edge parts neighbours, but would hide a thin box, as errors often are
            edge, width = ("white", 0.4) if few and how != "errored" else (colour, 1.0 if few else 0.3)
            axes.add_collection(PolyCollection(boxes, facecolors=colour, edgecolors=edge, linewidths=width, label=how))
    for index, (start, end) in enumerate(timeline.drains):
        axes.axvspan(start / unit, end / unit, color="#dddddd", zorder=0, label=None if index else "draining")
    top = max(span.slot for spans in timeline.spans.values() for span in spans)
    if times := [time / unit for time in timeline.signals]:
        axes.plot(times, [top + 0.7] * len(times), "v", color="black", label="signal", clip_on=False)
    axes.set(ylabel="worker", ylim=(-0.6, top + 0.8))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _cores(axes: Any, timeline: Timeline) -> None:
    """Evaluations of mixed sizes leave workers idle although the cores are busy."""
    unit, spans = _time_axis(axes, timeline), [span for some in timeline.spans.values() for span in some]
    changes = sorted([*((span.start, span.cores) for span in spans), *((span.end, -span.cores) for span in spans)])
    in_use = list(itertools.accumulate(change for _, change in changes))
    axes.fill_between(
        [time / unit for time, _ in changes], in_use, step="post", color=_COLOURS["finished"], label="in use"
    )
    axes.axhline(timeline.cores, color="black", linestyle="--", linewidth=0.8, label="allocated")
    axes.set(ylabel="cores", ylim=(0, timeline.cores * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _best(axes: Any, timeline: Timeline, mode: str) -> None:
    unit = _time_axis(axes, timeline)
    times, values = zip(*((time / unit, value) for time, value in sorted(timeline.scores.values())), strict=True)
    axes.plot(times, values, ".", color="#aaaaaa", markersize=3, label="each evaluation")
    best = list(itertools.accumulate(values, max if mode == "max" else min))
    axes.step(
        times,
        best,
        where="post",
        color=_COLOURS["finished"],
        label="highest so far" if mode == "max" else "lowest so far",
    )
    axes.set(ylabel=_label(timeline.metric or "result"), yscale=_scale(values))


def _curves(axes: Any, timeline: Timeline) -> None:
    shown = list(timeline.curves)[:: 1 + len(timeline.curves) // _CURVES]
    for stopped, label, colour in ((False, "ran on", _COLOURS["finished"]), (True, "stopped early", _COLOURS["cut"])):
        lines = [sorted(timeline.curves[id].items()) for id in shown if (id in timeline.stopped) == stopped]
        if lines:
            axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.8, alpha=0.7, label=label))
            axes.plot(
                *zip(*(line[-1] for line in lines), strict=True), "x" if stopped else ".", color=colour, markersize=4
            )
    axes.set(xlabel="step", ylabel=_label(timeline.curve_metric or ""))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.autoscale_view()


def _script_curve(axes: Any, timeline: Timeline, name: str) -> None:
    steps, values = zip(*sorted(timeline.script_curves[name].items()), strict=True)
    axes.plot(steps, values, marker="." * (len(steps) < 100), color=_COLOURS["finished"], label="as reported")
    axes.set(xlabel="step", ylabel=_label(name), yscale=_scale(values))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _durations(axes: Any, timeline: Timeline) -> None:
    estimated, taken = zip(*((estimate, max(seconds, 1e-4)) for estimate, seconds in timeline.timings), strict=True)
    ends = min(*estimated, *taken) / 1.2, max(*estimated, *taken) * 1.2
    axes.plot(estimated, taken, ".", color=_COLOURS["finished"], markersize=3, alpha=0.6, label="each evaluation")
    axes.plot(ends, ends, color="black", linewidth=0.8, label="as estimated")
    scale = "log" if ends[1] > 30 * ends[0] else "linear"
    axes.set(xscale=scale, yscale=scale, xlabel="median estimate when it started, seconds", ylabel="seconds taken")


def _label(name: str) -> str:
    """A user's text, with no dollar sign left to start a formula."""
    return "".join(character if character.isprintable() else "?" for character in name[:40]).replace("$", r"\$")
