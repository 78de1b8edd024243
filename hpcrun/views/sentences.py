"""Sentences about a run, shared by an attempt's own messages and by `status`."""

import math
from pathlib import Path

from hpcrun.model.endings import Reason, State
from hpcrun.model.facts import ADVICE
from hpcrun.model.metrics import COUNTERS
from hpcrun.model.state import AttemptSummary, RunState, Status
from hpcrun.model.text import nothing_is_recorded
from hpcrun.model.units import format_counts, format_duration, plural
from hpcrun.planning.resume import Plan
from hpcrun.store.layout import RunDirectory

_BARS = "▁▂▃▄▅▆▇█"
_SHOWN_METRICS = 6
REASONS: dict[str, str] = {
    Reason.WALLTIME: "time limit reached",
    Reason.SIGNAL: "it got a stop signal",
    Reason.PREEMPTED: "its job was preempted",
    Reason.REQUEUED: "its job was requeued",
    Reason.CANCELLED: "its job was cancelled",
    Reason.USER: "hpcrun stop was called",
    Reason.SKIPPED: "unfinished evaluations were skipped",
    Reason.NO_PROGRESS: "it makes no progress",
    Reason.NOT_SUBMITTED: "its next job could not be submitted",
    Reason.SCRIPT: "the script ended with an error",
    Reason.BACKEND: "its workers could not be started",
    Reason.STORAGE: "a write to its directory failed",
}


def best(
    state: RunState, extremes: list[list[float]] | None = None, mode: str | None = None
) -> str | None:
    """The best result so far, or the range of results if no one has said which end is good."""
    extremes = extremes or state.extremes
    settings = state.settings
    if not extremes or not settings:
        return None
    lowest, highest = (f"{value:.6g} (evaluation {id})" for value, id in extremes)
    if mode := mode or settings.chosen_mode:
        return f"best {settings.metric or 'result'} {highest if mode == 'max' else lowest}"
    return f"result {lowest}" if lowest == highest else f"results from {lowest} to {highest}"


def curve(state: RunState) -> str | None:
    """The script's last report, and a line of bars for how one metric has gone.

    That metric is the run's own, or else the first in the report.
    """
    if not state.curve:
        return None
    step, metrics = state.curve[-1]
    names = [name for name in metrics if name not in COUNTERS]
    shown = [f"{name} {metrics[name]:.6g}" for name in names[:_SHOWN_METRICS]]
    text = f"At step {step:,}: {', '.join(shown)}"

    drawn = next(iter(names), "")
    if state.settings and state.settings.metric in names:
        drawn = state.settings.metric
    values = [point.metrics.get(drawn, math.nan) for point in state.curve]
    values = [value for value in values if math.isfinite(value)]
    if len(values) < 2:
        return text
    return f"{text}\n  {drawn} from {values[0]:.4g}: {_bars(values)}"


def _bars(values: list[float]) -> str:
    low = min(values)
    span = max(values) - low or 1.0
    heights = (round((value - low) / span * (len(_BARS) - 1)) for value in values)
    return "".join(_BARS[height] for height in heights)


def useful_share(attempt: AttemptSummary) -> float | None:
    """Core-time of finished or checkpointed work, over core-time charged."""
    charged_s = attempt.charged_s
    return min(1.0, attempt.useful_s / charged_s) if charged_s else None


def tally(attempt: AttemptSummary, alive: bool = False) -> str:
    """Two lines: what became of an attempt's evaluations, and of its time."""
    errored = f"{attempt.errored:,} errored, " if attempt.errored else ""
    work = f"{attempt.finished:,} done, {errored}{attempt.paused:,} paused, {attempt.cut:,} cut"
    took = format_duration(attempt.seconds)
    if alive:  # whether what runs now is useful remains to be seen
        return f"{work} so far.\nRunning for {took}."
    time_used = f"In {took}, {useful_share(attempt) or 0:.0%} of the core-time was useful."
    had_evaluations = attempt.finished or attempt.errored or attempt.paused or attempt.cut
    if attempt.progressed and not had_evaluations:
        return f"the script's own work was saved.\n{time_used}"
    return f"{work}, {attempt.held_back:,} not started.\n{time_used}"


def headline(state: str, reason: str | None) -> str:
    return f"{state}: {REASONS.get(reason, reason)}" if reason else state


def verdict(state: str, reason: str | None) -> str:
    """The words that follow a run's name, such as "is complete"."""
    verb = "has" if state in ("errored", "diverged", "failed", "crashed") else "is"
    return f"{verb} {headline(state, reason)}"


def next_step(run: RunDirectory, state: RunState, name: str) -> str | None:
    """What the user can do with a run whose state is called `name`."""
    errored = state.having(Status.ERRORED)
    if name in (State.COMPLETE, State.ERRORED) and errored:
        return _next_step_for_errors(run, state, errored)
    if name == State.SUSPENDED and ADVICE.read(state.facts) and state.has_saved_nothing():
        return f"Have its work recorded first, or it starts over. Then: hpcrun resume {run}"
    steps: dict[str, str] = {
        State.COMPLETE: f"See the results with: hpcrun results {run}",
        State.RUNNING: f"Stop it with: hpcrun stop {run}",
        State.QUEUED: f"Cancel it with: hpcrun stop {run}",
        State.FAILED: f"Fix that, then: hpcrun resume {run}",
        State.DIVERGED: f"No result was changed. Once that is dealt with: hpcrun resume {run}",
    }
    return steps.get(name, f"Go on with: hpcrun resume {run}")


def _next_step_for_errors(run: RunDirectory, state: RunState, errored: list[int]) -> str:
    unhandled = sum(not state.begun[id].handled for id in errored)
    which = ""
    if 0 < unhandled < len(errored):
        which = f" the {unhandled:,} that the script did not get past"
    recompute = "" if unhandled else " --on-divergence recompute"
    count = plural(len(errored), "evaluation")
    lines = [f"{count} errored. See why with: hpcrun logs {run} {errored[0]}"]
    if not (state.settings and state.settings.single):
        lines.append(f"Run that one in the foreground with: hpcrun debug {run} {errored[0]}")
    lines.append(f"Try{which} again with: hpcrun resume {run} --resume ERRORED{recompute}")
    return "\n".join(lines)


def opening(run: RunDirectory, state: RunState, plan: Plan, takes_jobs: bool = False) -> str:
    """What an attempt says as it begins."""
    attempt = state.attempts[-1]
    settings = state.settings
    assert settings
    workers = plural(attempt.workers, "worker") if attempt.workers else settings.backend
    if settings.has_sizes:
        workers = "as many workers as fit"
    if takes_jobs:
        workers = "the jobs that join"
    if len(state.attempts) == 1:
        if settings.sweep:
            what = settings.args[0] if settings.single else "a sweep"
        else:
            what = settings.module or Path(settings.script).name
        return f"Starting {what} in {run} on {workers}, with seed {settings.seed}."
    kept = format_counts(state.counts())
    if (state.checkpoints or state.attached) and not state.statuses:
        kept = "the script has a checkpoint"
    text = f"Resuming {run} on {workers} (attempt {attempt.number}): {kept}."
    if plan.reopened:
        text += f" {plural(plan.reopened, 'errored evaluation')} will run again."
    if plan.left_as_history:
        text += (
            f" {plural(plan.left_as_history, 'error')} left as history, because the script went on "
            "from there; --on-divergence recompute runs those again too."
        )
    return text


def _nothing_recorded(state: RunState) -> str:
    """The sentence for a complete or suspended attempt of a run with nothing saved, else empty."""
    attempt = state.attempts[-1]
    if not state.has_saved_nothing() or not attempt.stalled:
        return ""
    if attempt.state not in (State.COMPLETE, State.SUSPENDED):
        return ""
    advice = ADVICE.read(state.facts) or ""
    return f"Nothing was recorded, so a resume runs all of the script again. {advice}".strip()


def warnings(state: RunState) -> list[str]:
    """The run's warnings, and the advice on recording its work for as long as that applies."""
    advice = ADVICE.read(state.facts)
    if advice and state.has_saved_nothing():
        return [*state.warnings, nothing_is_recorded(advice)]
    return state.warnings


def _progress_is_unknown(attempt: AttemptSummary) -> str:
    if attempt.progressed or not attempt.search_cut_short:
        return ""
    return (
        f"Warning: the search for restart files was cut short: {attempt.search_cut_short}.\n"
        "This attempt may have saved work, so it does not count toward --max-stalls, only toward "
        "--max-attempts."
    )


def closing(run: RunDirectory, state: RunState) -> str:
    """What an attempt says as it ends."""
    attempt = state.attempts[-1]
    assert attempt.state
    step = next_step(run, state, attempt.state)
    has_successor = any(number and job.left is None for number, job in attempt.jobs.items())
    if has_successor and attempt.was_interrupted and attempt.reason != Reason.USER:
        step = f"Another job takes over. To end the run: hpcrun stop {run}"
    lines = [
        attempt.detail,
        _nothing_recorded(state),
        _progress_is_unknown(attempt),
        f"Attempt {attempt.number}: {tally(attempt)}",
        f"The run {verdict(attempt.state, attempt.reason)}.",
        step,
    ]
    return "\n".join(filter(None, lines))
