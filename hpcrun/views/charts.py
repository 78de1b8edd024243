"""The report's pictures. They are bitmaps, so the page opens as fast at any size of run."""

import functools
import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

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
_SCRIPT_CURVES = 6


def draw(timeline: Timeline, mode: str) -> Iterator[tuple[str, bytes]]:
    """The title and PNG of each chart that has something to show."""
    charts: list[tuple[str, object, Callable[[Any, Timeline], None]]] = [
        *(
            (f"The script's {_label(name)}", True, functools.partial(_script_curve, name=name))
            for name in sorted(timeline.script_curves)[:_SCRIPT_CURVES]
        ),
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
            for slot, start, end in timeline.spans.get(how, ())
        ]
        if boxes:  # a white edge parts neighbours, but would hide a thin box, as errors often are
            edge, width = ("white", 0.4) if few and how != "errored" else (colour, 1.0 if few else 0.3)
            axes.add_collection(PolyCollection(boxes, facecolors=colour, edgecolors=edge, linewidths=width, label=how))
    for index, (start, end) in enumerate(timeline.drains):
        axes.axvspan(start / unit, end / unit, color="#dddddd", zorder=0, label=None if index else "draining")
    top = max(span.slot for spans in timeline.spans.values() for span in spans)
    if times := [time / unit for time, _ in timeline.signals]:
        axes.plot(times, [top + 0.7] * len(times), "v", color="black", label="signal", clip_on=False)
    axes.set(ylabel="worker", ylim=(-0.6, top + 0.8))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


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
    axes.set(
        ylabel=_label(timeline.metric or "result"), yscale="log" if 0 < 100 * min(values) < max(values) else "linear"
    )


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
    axes.set(xlabel="step", ylabel=_label(name), yscale="log" if 0 < 100 * min(values) < max(values) else "linear")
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
