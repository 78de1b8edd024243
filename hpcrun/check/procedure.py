"""`check`: a rehearsal before the queue, which vouches only for what it has tried.

The script first runs unbroken, until it ends or a share of the time is up. Then that run is
replayed, its evaluations are run again, and the script is run anew with several stops.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun.check import stopping
from hpcrun.check.findings import Fault, Findings
from hpcrun.check.repeating import Repeats
from hpcrun.check.scratch_run import EndedEvaluation, Rehearsals, ScratchRun, exit_on_stop_signals
from hpcrun.check.stopping import AtCheckpoints, BetweenEvaluations, ByTheClock, Stops, Unbroken
from hpcrun.check.workspace import Workspace
from hpcrun.model.settings import Options
from hpcrun.model.state import RunState, Status
from hpcrun.model.text import first_few
from hpcrun.model.units import format_duration, plural
from hpcrun.system.signals import stop_signals_blocked

_SCATTERED_REPLAYS = 6  # the most replays with the script's objects at other addresses
_MOST_NAMED = 4  # of the paths that are too large to copy
# A check drops these options. They act outside a run, or would hide what is being looked for.
_LEFT_OUT = {
    "remote": "--remote",
    "on_end": "--on-end",
    "requeue": "--requeue",
    "requeue_with": "--requeue-with",
    "walltime_s": "--walltime",
    "join": "--join",
    "job_request": "--sbatch",
    "max_jobs": "--max-jobs",
}
_TOO_SHORT = (
    "the time was too short. Give it more with --time, or give it arguments that make it shorter."
)
_SAVED_NOTHING = (
    "it ended without submitting an evaluation, making two checkpoints or saving a file. "
    "To record its work, use hpcrun.map, hpcrun.loop or --record."
)


def check(
    args: list[str],
    given: dict[str, Any],
    options: Options,
    budget_s: float,
    say: Callable[[str], None],
) -> int:
    """Rehearse a script or a program, tell the user what was found, and return the exit code.

    The code is 0 if nothing was found wrong, 4 for a difference, 1 if nothing could be checked, and
    else that of a real run.

    `given` has the run's settings, and `options` those of one attempt. If `given` names no script,
    `args` are a program and its arguments.
    """
    unused = [
        flag for name, flag in _LEFT_OUT.items() if given.get(name) or getattr(options, name, None)
    ]
    given = {"seed": 1} | {name: value for name, value in given.items() if name not in _LEFT_OUT}
    options = Options(
        workers=options.workers or None,
        address=options.address,
        from_top=options.from_top,
        grace_s=options.grace_s,
    )
    exit_on_stop_signals()
    with tempfile.TemporaryDirectory(prefix="hpcrun-check-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        workspace = Workspace(scratch, Path.cwd())
        findings = Findings(budget_s, lambda text: say(workspace.as_if_real(text)))
        try:
            _carry_out(Rehearsals(scratch, workspace, args, given, options), workspace, findings)
        except Fault as fault:
            findings.say(str(fault))
            return fault.exit_code
        finally:
            with stop_signals_blocked():
                findings.warn(*workspace.close())
    for gap in [*findings.gaps, *unused, "other machines, whose floating point may differ"]:
        say(f"Not checked: {gap}.")
    return 0


def _carry_out(rehearsals: Rehearsals, workspace: Workspace, findings: Findings) -> None:
    """Run the script unbroken, and then try each check that suits what it did."""
    run = rehearsals.new_run()
    findings.say(_what_is_safe(workspace))
    usual_s = findings.share_s(0.25)
    findings.say(
        f"Running {rehearsals.name} unbroken, for about {format_duration(usual_s)} at most."
    )
    began = time.monotonic()

    def is_enough(state: RunState) -> bool:
        """Whether the usual time is up and there is something to check.

        A script that is slow to start thus gets more time.
        """
        if time.monotonic() < began + usual_s:
            return False
        has_submitted = bool(state.statuses) and not rehearsals.is_program
        return has_submitted or run.checkpoints() > 1 or bool(run.saves())

    fault = "The script ended before it could be checked."
    state = _attempt(run, findings, findings.share_s(0.5), fault, is_enough)
    ended = {} if rehearsals.is_program else run.ended()
    unbroken = Unbroken(
        run.outcome(),
        run.timing(),
        len(ended) + state.counts()["early_stopped"],
        run.checkpoints(),
        run.checkpoint_outlines(),
        seconds=time.monotonic() - began,
    )

    all_stops: list[Stops] = []
    if state.statuses and not rehearsals.is_program:
        _check_evaluations(rehearsals, run, state, ended, findings)
        if ended:
            all_stops.append(BetweenEvaluations(unbroken, findings, bool(state.checkpoints)))
    if unbroken.checkpoints > 1:
        all_stops.append(AtCheckpoints(unbroken, findings))
    if rehearsals.is_program or not (state.statuses or state.checkpoints):
        advice = None if state.attached else run.advice()
        if advice and ("--adopt" in advice or not run.file_stamps()):
            if not unbroken.outcome.has_ended:
                advice += " If its recorded work only comes later, give it more time with --time."
            raise Fault(f"Nothing was checked: the script submitted no evaluation. {advice}", 1)
        if advice:
            findings.say(f"Nothing is recorded, unless it saves by its own means. {advice}")
        all_stops.append(ByTheClock(unbroken, findings))
        findings.gaps.append("whether it goes on from what it has saved, or starts over")
    for stops in all_stops:
        stopping.compare(rehearsals, stops)
    _conclude(findings, unbroken.outcome.has_ended)


def _what_is_safe(workspace: Workspace) -> str:
    text = (
        "It runs in a copy of this folder. What Python code writes elsewhere is put back "
        "afterwards, and what programs and compiled libraries write elsewhere is not."
    )
    if workspace.linked:
        linked = first_few(workspace.linked, _MOST_NAMED)
        text += f" These are too large to copy, and count as elsewhere: {linked}."
    return text


def _conclude(findings: Findings, has_ended: bool) -> None:
    """Give the verdict of a check that found no difference. Raises `Fault` if it tried nothing."""
    if not findings.has_checked_something:
        needs_more_time = findings.ran_out_of_time or not has_ended
        raise Fault(f"Nothing was checked: {_TOO_SHORT if needs_more_time else _SAVED_NOTHING}", 1)
    if findings.ran_out_of_time:
        findings.say(
            "No difference was found, but there was no time to try everything. --time allows more."
        )
    elif findings.has_doubts:
        findings.say("No difference was found, unless the one above is no reading of the clock.")
    elif findings.warnings:
        findings.say("No difference was found, but see the warning above.")
    else:
        findings.say("It resumes exactly, as far as it was run.")


def _check_evaluations(
    rehearsals: Rehearsals,
    run: ScratchRun,
    first: RunState,
    ended: dict[int, EndedEvaluation],
    findings: Findings,
) -> None:
    """Replay the unbroken run, and then run its evaluations again to compare their results.

    `run` is the unbroken run, `first` its state, and `ended` its evaluations.
    """
    _replay(run, first, findings)
    if errors := [f"{id}: {one.error}" for id, one in ended.items() if one.error]:
        findings.warn(
            f"{plural(len(errors), 'evaluation')} errored, and so gave nothing to compare. The "
            f"first is {errors[0]}"
        )
    if not ended:
        findings.no_time("what the script does with results, since no evaluation finished in time")
    has_checkpoints = any(unfinished.saves for unfinished in first.begun.values())
    can_pause = has_checkpoints or any(one.note and one.note.can_pause for one in ended.values())
    Repeats(rehearsals, findings, ended).carry_out(can_pause, findings.share_s(0.4))


def _replay(run: ScratchRun, first: RunState, findings: Findings) -> None:
    """Resume the unbroken run, and raise `Fault` if its replay diverges or fails."""

    def has_passed_replay(state: RunState) -> bool:
        """Whether an evaluation has begun. None does until replay has checked all that it can."""
        last = state.attempts[-1]
        return bool(last.finished or last.errored or state.having(Status.RUNNING))

    findings.say(f"Resuming it after {plural(first.counts()['finished'], 'finished evaluation')}.")
    began = time.monotonic()
    fault = "It does not resume exactly."
    state = _attempt(run, findings, findings.share_s(0.6), fault, has_passed_replay)
    if run.code is None and not has_passed_replay(state):
        findings.no_time("whether a resume submits the same evaluations")
        return
    findings.has_checked_something = True
    findings.say(f"{plural(len(first.statuses), 'recorded evaluation')} replayed.")
    # Replay again with objects at other addresses, to catch a loop over a set whose items hash by
    # address.
    took_s = time.monotonic() - began
    end = time.monotonic() + findings.share_s(0.15)
    for _ in range(_SCATTERED_REPLAYS):
        left_s = end - time.monotonic()
        if took_s < left_s:
            run.attempt(left_s, has_passed_replay, scatters=True)
            if run.failed:
                raise Fault(f"{fault}\n{run.failure()}", run.code)


def _attempt(
    run: ScratchRun,
    findings: Findings,
    limit_s: float,
    fault: str,
    is_enough: Callable[[RunState], bool],
) -> RunState:
    """Run one attempt, show its warnings, and return the run's state.

    If the attempt fails, this raises a `Fault` whose text begins with the sentence `fault`.
    """
    state = run.attempt(limit_s, is_enough)
    findings.warn(*state.warnings)
    if run.failed:
        raise Fault(f"{fault}\n{run.failure()}", run.code)
    return state
