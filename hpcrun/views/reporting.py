"""`report`: a run as one HTML page that needs nothing else, and runs nothing."""

import base64
import importlib.util
from collections.abc import Iterable, Iterator
from datetime import datetime
from html import escape
from pathlib import Path

from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import inert
from hpcrun.model.units import format_counts, format_duration, plural
from hpcrun.views import sentences
from hpcrun.views.leaders import Leaders
from hpcrun.views.results import best_in_words
from hpcrun.views.status import Standing, standing_of
from hpcrun.views.timeline import Timeline

_MOST_ROWS = 50
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: .2rem } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem } p { margin: .2rem 0 }
img { width: 100% } pre { background: #f4f4f4; padding: .7rem; overflow-x: auto }
aside { background: #fff4d6; border-left: 4px solid #e69f00; padding: .4rem .8rem; margin-top: .8rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2rem .8rem .2rem 0; border-bottom: 1px solid #ddd }
</style>"""


def write(directory: str, output: str | None) -> Path:
    standing = standing_of(directory)
    if not importlib.util.find_spec("matplotlib"):
        raise HpcrunError('The report is drawn with matplotlib: pip install "hpcrun-checkpoint[report]"')
    path = Path(output or ("report.html" if standing.download else Path(directory, "report.html")))
    path.write_text("\n".join(_page(standing)), encoding="utf-8", errors="replace")
    return path


def _page(standing: Standing) -> Iterator[str]:
    from hpcrun.views import charts

    state, timeline = standing.folded, Timeline(standing)
    title = f"{standing.run} {sentences.verdict(standing.state, standing.reason)}"
    yield from (_HEAD, _tag("title", title), _tag("h1", title))
    counts = state.statuses and format_counts(state.counts())
    facts = [state.settings and state.settings.command, counts, best_in_words(standing)]
    yield _tag("p", " · ".join(map(str, filter(None, facts))))
    if state.warnings:
        yield f"<aside>{''.join(_tag('p', f'Warning: {text}') for text in state.warnings)}</aside>"
    if len((leaders := Leaders(standing)).best) > 1:
        yield from _best(leaders)
        if png := charts.draw_parameters(leaders):
            yield _picture(f"The {leaders.metric or 'result'} against each parameter", png)
    yield from (_picture(heading, png) for heading, png in charts.draw(timeline, leaders.mode))
    if timeline.causes:
        yield _tag("h2", "Errors by cause")
    for cause in sorted(timeline.causes.values(), key=lambda cause: -len(cause.ids))[:_MOST_ROWS]:
        ids = ", ".join(map(str, cause.ids[:20])) + ", ..." * (len(cause.ids) > 20)
        summary = _tag("summary", f"{plural(len(cause.ids), 'time')}: {cause.message}")
        body = _tag("p", f"Evaluations {ids}") + _tag("pre", cause.traceback or cause.message)
        yield f"<details>{summary}{body}</details>"
    yield _tag("h2", "Attempts")
    yield "<table>" + _row("th", ["Attempt", "Started", "Took", "Workers", "Ended", "Done", "Errored", "Cut", "Useful"])
    for one in state.attempts[-_MOST_ROWS:]:
        when = f"{datetime.fromtimestamp(one.epoch):%Y-%m-%d %H:%M}", format_duration(one.seconds)
        ended = sentences.headline(one.state or "no end on record", one.reason)
        work = f"{one.finished:,}", f"{one.errored:,}", one.cut, f"{sentences.useful_share(one) or 0:.0%}"
        yield _row("td", [one.number, *when, one.workers, ended, *work])
    yield "</table></html>"


def _best(leaders: Leaders) -> Iterator[str]:
    yield _tag("h2", "The best evaluations" if leaders.has_aim else "The lowest results")
    has_folders = any(row.directory for row in leaders.best)
    names = leaders.varying or ["candidate"]
    yield "<table>" + _row("th", ["Evaluation", leaders.metric or "result", *names, *["Folder"] * has_folders])
    for row in leaders.best:
        known = row.parameters() if leaders.varying else {"candidate": row.submitted and row.submitted.text}
        cells = [
            f"{value:.6g}" if isinstance(value, float) else str(value)[:80]
            for value in (row.score(leaders.metric), *(known.get(name, "") for name in names))
        ]
        folder = [f"evaluations/{row.folder}" if row.directory else ""] * has_folders
        yield _row("td", [f"{row.id}{' (stopped early)' * (row.state == 'early_stopped')}", *cells, *folder])
    yield "</table>"


def _picture(heading: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'{_tag("h2", heading)}\n<img alt="{escape(inert(heading))}" src="{source}">'


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(inert(str(text)))}</{name}>"


def _row(cell: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(_tag(cell, value) for value in values)}</tr>"
