"""Sentences about a run, shared by an attempt's own messages and by `status`."""

import math
from pathlib import Path

from hpcrun.model.endings import Reason, State
from hpcrun.model.metrics import COUNTERS
from hpcrun.model.state import AttemptSummary, RunState, Status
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


def best(state: RunState, extremes: list[list[float]] | None = None, mode: str | None = None) -> str | None:
    """With no metric and no mode, there is no telling which end is the good one."""
    if not (extremes := extremes or state.extremes) or not (settings := state.settings):
        return None
    lowest, highest = (f"{value:.6g} (evaluation {id})" for value, id in extremes)
    if mode := mode or settings.chosen_mode:
        return f"best {settings.metric or 'result'} {highest if mode == 'max' else lowest}"
    return f"result {lowest}" if lowest == highest else f"results from {lowest} to {highest}"


def curve(state: RunState) -> str | None:
    """The script's last report, with the course of its first metric."""
    if not state.curve:
        return None
    step, metrics = state.curve[-1]
    names = [name for name in metrics if name not in COUNTERS]
    text = f"At step {step:,}: " + ", ".join(f"{name} {metrics[name]:.6g}" for name in names[:_SHOWN_METRICS])
    drawn = state.settings.metric if state.settings and state.settings.metric in names else next(iter(names), "")
    values = [value for point in state.curve if math.isfinite(value := point.metrics.get(drawn, math.nan))]
    if len(values) < 2:
        return text
    low, span = min(values), max(values) - min(values) or 1.0
    bars = "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
    return f"{text}\n  {drawn} from {values[0]:.4g}: {bars}"


def useful_share(attempt: AttemptSummary) -> float | None:
    """Core-time of finished or checkpointed work, over core-time charged."""
    charged_s = attempt.capacity * attempt.seconds
    return min(1.0, attempt.useful_s / charged_s) if charged_s else None


def tally(attempt: AttemptSummary, alive: bool = False) -> str:
    """Two lines: what became of its evaluations, and of its time."""
    useful = f"{useful_share(attempt) or 0:.0%} of the core-time was useful"
    errored = f"{attempt.errored:,} errored, " if attempt.errored else ""
    work = f"{attempt.finished:,} done, {errored}{attempt.paused:,} paused, {attempt.cut:,} cut"
    if attempt.progressed and not (attempt.finished or attempt.errored or attempt.paused or attempt.cut or alive):
        return f"the script's own work was saved.\nIn {format_duration(attempt.seconds)}, {useful}."
    if alive:  # whether what runs now is useful remains to be seen
        return f"{work} so far.\nRunning for {format_duration(attempt.seconds)}."
    return f"{work}, {attempt.held_back:,} not started.\nIn {format_duration(attempt.seconds)}, {useful}."


def headline(state: str, reason: str | None) -> str:
    return f"{state}: {REASONS.get(reason, reason)}" if reason else state


def verdict(state: str, reason: str | None) -> str:
    """What follows a run's name."""
    return f"{'has' if state in ('errored', 'diverged', 'failed', 'crashed') else 'is'} {headline(state, reason)}"


def next_step(run: RunDirectory, state: RunState, name: str) -> str | None:
    errored = state.having(Status.ERRORED)
    if name in (State.COMPLETE, State.ERRORED) and errored:
        fresh = sum(not state.begun[id].handled for id in errored)
        which = f" the {fresh:,} that the script did not get past" if 0 < fresh < len(errored) else ""
        recompute = "" if fresh else " --on-divergence recompute"
        return (
            f"{plural(len(errored), 'evaluation')} errored. See why with: hpcrun logs {run} {errored[0]}\n"
            f"Try{which} again with: hpcrun resume {run} --resume ERRORED{recompute}"
        )
    steps: dict[str, str] = {
        State.COMPLETE: f"See the results with: hpcrun results {run}",
        State.RUNNING: f"Stop it with: hpcrun stop {run}",
        State.QUEUED: f"Cancel it with: hpcrun stop {run}",
        State.FAILED: f"Fix that, then: hpcrun resume {run}",
        State.DIVERGED: f"No result was changed. Once that is dealt with: hpcrun resume {run}",
    }
    return steps.get(name, f"Go on with: hpcrun resume {run}")


def opening(run: RunDirectory, state: RunState, plan: Plan) -> str:
    attempt, settings = state.attempts[-1], state.settings
    assert settings
    workers = plural(attempt.workers, "worker") if attempt.workers else settings.backend
    if settings.ranks or settings.resource_columns:
        workers = "as many workers as fit"
    if len(state.attempts) == 1:
        if settings.sweep:
            what = settings.args[0] if settings.single else "a sweep"
        else:
            what = settings.module or Path(settings.script).name
        return f"Starting {what} in {run} on {workers}, with seed {settings.seed}."
    kept = "the script has a checkpoint" if state.checkpoints and not state.statuses else format_counts(state.counts())
    text = f"Resuming {run} on {workers} (attempt {attempt.number}): {kept}."
    if plan.reopened:
        text += f" {plural(plan.reopened, 'errored evaluation')} will run again."
    if plan.left_as_history:
        text += (
            f" {plural(plan.left_as_history, 'error')} left as history, because the script went on from there;"
            " --on-divergence recompute runs those again too."
        )
    return text


def _nothing_recorded(state: RunState) -> str:
    attempt, settings = state.attempts[-1], state.settings
    if (
        state.statuses
        or state.checkpoints
        or attempt.progressed
        or attempt.state not in (State.COMPLETE, State.SUSPENDED)
    ):
        return ""
    # A script that has ended has given its own advice. One that was stopped could not.
    may_adopt = attempt.state == State.SUSPENDED and settings and not (settings.adopt or settings.sweep)
    cure = " If the script has a process pool, joblib or Optuna, add --adopt." if may_adopt else ""
    return f"Nothing was recorded, so a resume runs all of the script again.{cure}"


def closing(run: RunDirectory, state: RunState) -> str:
    attempt = state.attempts[-1]
    assert attempt.state
    lines = [
        attempt.detail,
        _nothing_recorded(state),
        f"Attempt {attempt.number}: {tally(attempt)}",
        f"The run {verdict(attempt.state, attempt.reason)}.\n{next_step(run, state, attempt.state)}",
    ]
    return "\n".join(filter(None, lines))
