"""`report`: a run as one HTML page that needs nothing else, and runs nothing."""

import base64
import importlib.util
from collections.abc import Iterable, Iterator
from datetime import datetime
from html import escape
from pathlib import Path

from hpcrun.model.errors import HpcrunError
from hpcrun.model.state import AttemptSummary
from hpcrun.model.text import first_few, inert
from hpcrun.model.units import format_counts, format_duration, plural
from hpcrun.store import files
from hpcrun.views import sentences
from hpcrun.views.jobs import JobRow
from hpcrun.views.report.leaders import Leaders
from hpcrun.views.report.timeline import ErrorCause, Timeline
from hpcrun.views.results import best_in_words
from hpcrun.views.status import InspectedRun, inspect_path

_MOST_ROWS = 50
_MOST_IDS = 20
_START = (
    "<!doctype html>\n"
    '<html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
)
_STYLE = """<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: .2rem }
h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem }
p { margin: .2rem 0 }
img { width: 100% }
pre { background: #f4f4f4; padding: .7rem; overflow-x: auto }
aside { background: #fff4d6; border-left: 4px solid #e69f00; padding: .4rem .8rem;
        margin-top: .8rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2rem .8rem .2rem 0; border-bottom: 1px solid #ddd }
</style>"""


def write(directory: str, output: str | None) -> Path:
    inspected = inspect_path(directory)
    if not importlib.util.find_spec("matplotlib"):
        raise HpcrunError(
            'The report is drawn with matplotlib: pip install "hpcrun-checkpoint[report]"'
        )
    folder = "." if inspected.download else directory
    path = Path(output) if output else Path(folder, "report.html")
    if not output and _is_another_page(path):
        raise HpcrunError(
            f"{path} exists, and is not a report of hpcrun's. Name a file with: --output FILE"
        )
    page = "\n".join(_page(inspected))
    with open(
        path, "w", encoding="utf-8", errors="replace", newline="\n", opener=files.opener
    ) as file:
        file.write(page)
    return path


def _is_another_page(path: Path) -> bool:
    """Whether `path` is a file that hpcrun did not write. Every release's reports begin alike."""
    start = _START.encode()
    try:
        with path.open("rb") as file:
            return not start.startswith(file.read(len(start)))
    except FileNotFoundError:
        return False


def _page(inspected: InspectedRun) -> Iterator[str]:
    from hpcrun.views.report import charts

    timeline = Timeline(inspected)
    leaders = Leaders(inspected)
    yield _START + _STYLE
    yield from _summary(inspected)
    if len(leaders.best) > 1:
        yield from _best(leaders)
        if png := charts.draw_parameters(leaders):
            yield _picture(f"The {leaders.metric or 'result'} against each parameter", png)
    for heading, png in charts.draw(timeline, leaders.mode):
        yield _picture(heading, png)
    if timeline.causes:
        yield from _errors(timeline.causes.values())
    yield from _attempts(inspected.folded.attempts)
    if jobs := inspected.jobs:
        yield from _jobs(jobs)
    yield "</html>"


def _summary(inspected: InspectedRun) -> Iterator[str]:
    state = inspected.folded
    title = f"{inspected.run} {sentences.verdict(inspected.state, inspected.reason)}"
    yield _tag("title", title)
    yield _tag("h1", title)
    command = state.settings and state.settings.command
    counts = state.statuses and format_counts(state.counts())
    facts = [command, counts, best_in_words(inspected)]
    yield _tag("p", " · ".join(str(fact) for fact in facts if fact))
    if texts := sentences.warnings(state):
        warnings = "".join(_tag("p", f"Warning: {text}") for text in texts)
        yield f"<aside>{warnings}</aside>"


def _errors(causes: Iterable[ErrorCause]) -> Iterator[str]:
    yield _tag("h2", "Errors by cause")
    commonest_first = sorted(causes, key=lambda cause: -len(cause.ids))
    for cause in commonest_first[:_MOST_ROWS]:
        ids = first_few(cause.ids, _MOST_IDS)
        summary = _tag("summary", f"{plural(len(cause.ids), 'time')}: {cause.message}")
        body = _tag("p", f"Evaluations {ids}") + _tag("pre", cause.traceback or cause.message)
        yield f"<details>{summary}{body}</details>"


def _attempts(attempts: list[AttemptSummary]) -> Iterator[str]:
    yield _tag("h2", "Attempts")
    headings = [
        "Attempt",
        "Started",
        "Took",
        "Workers",
        "Ended",
        "Done",
        "Errored",
        "Cut",
        "Useful",
    ]
    yield "<table>" + _row("th", headings)
    for attempt in attempts[-_MOST_ROWS:]:
        cells = [
            attempt.number,
            f"{datetime.fromtimestamp(attempt.epoch):%Y-%m-%d %H:%M}",
            format_duration(attempt.seconds),
            attempt.workers,
            sentences.headline(attempt.state or "no end on record", attempt.reason),
            f"{attempt.finished:,}",
            f"{attempt.errored:,}",
            attempt.cut,
            f"{sentences.useful_share(attempt) or 0:.0%}",
        ]
        yield _row("td", cells)
    yield "</table>"


def _jobs(jobs: list[JobRow]) -> Iterator[str]:
    yield _tag("h2", "Jobs")
    yield "<table>" + _row(
        "th", ["Job", "State", "Led attempt", "Workers", "Took", "Done", "Useful"]
    )
    for job in jobs:
        led = ", ".join(map(str, job.led))
        work = format_duration(job.seconds), f"{job.finished:,}", f"{job.useful_share or 0:.0%}"
        yield _row("td", [job.name, job.state_in_words, led, job.size, *work])
    yield "</table>"


def _best(leaders: Leaders) -> Iterator[str]:
    yield _tag("h2", "The best evaluations" if leaders.has_aim else "The lowest results")
    has_folders = any(row.directory for row in leaders.best)
    names = leaders.varying or ["candidate"]
    headings = ["Evaluation", leaders.metric or "result", *names]
    if has_folders:
        headings.append("Folder")
    yield "<table>" + _row("th", headings)
    for row in leaders.best:
        parameters = {"candidate": row.submitted and row.submitted.text}
        if leaders.varying:
            parameters = row.parameters()
        cells = [f"{row.id} (stopped early)" if row.state == "early_stopped" else str(row.id)]
        cells.append(_brief(row.score(leaders.metric)))
        cells += [_brief(parameters.get(name, "")) for name in names]
        if has_folders:
            cells.append(f"evaluations/{row.folder}" if row.directory else "")
        yield _row("td", cells)
    yield "</table>"


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:80]


def _picture(heading: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'{_tag("h2", heading)}\n<img alt="{escape(inert(heading))}" src="{source}">'


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(inert(str(text)))}</{name}>"


def _row(cell: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(_tag(cell, value) for value in values)}</tr>"
