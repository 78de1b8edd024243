"""`check`: a rehearsal before the queue, made of real attempts in a scratch directory."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcrun.model.errors import EXIT_CODES
from hpcrun.model.records import Finished
from hpcrun.model.state import RunState
from hpcrun.model.units import format_duration, plural
from hpcrun.operations.results import Row, rows
from hpcrun.operations.running import script_path
from hpcrun.operations.status import standing
from hpcrun.store import summary, values
from hpcrun.store.layout import RunDirectory

_ENOUGH = 200  # evaluations; more would rarely show anything new
_TESTED_CHECKPOINTS = 3  # with fewer, a resume replays from the top


def check(script: str, args: list[str], budget_s: float, say: Callable[[str], None]) -> int:
    """Returns 0 if nothing was found wrong, else the exit code that a real run would give."""
    argv = ["start", script_path(script), "--resume", "AUTO", "--seed", "1", "--grace", "2s", "--dir"]
    with tempfile.TemporaryDirectory(prefix="hpcrun-check-", ignore_cleanup_errors=True) as scratch:
        broken, twin = (_Rehearsal(RunDirectory.at(Path(scratch, name)), argv, args) for name in ("run", "twin"))
        say(f"Running {script} for up to {format_duration(0.4 * budget_s)}, then killing it.")
        before = broken.attempt(0.4 * budget_s, signal.SIGKILL, _has_enough)
        if broken.code not in (None, 0):
            return broken.report(say, "The script ended before it could be checked.")
        recorded = len(before.statuses)
        if not recorded:
            why = "ended without" if broken.code == 0 else "had not got as far as"
            say(f"Nothing was checked: the script {why} submitting an evaluation. --time allows more time.")
            return 1
        say(f"Resuming it after {plural(before.counts()['finished'], 'finished evaluation')}.")
        after = broken.attempt(0.4 * budget_s, signal.SIGTERM, lambda state: len(state.statuses) > recorded)
        if broken.code not in (None, 0):
            return broken.report(say, "It does not resume exactly.")
        # The twin catches a function that is not repeatable, which replay alone never runs twice.
        wanted = min(8, before.counts()["finished"])
        twin.attempt(0.2 * budget_s, signal.SIGKILL, lambda state: state.counts()["finished"] >= wanted)
        replayed = broken.code == 0 or len(after.statuses) > recorded
        if replayed:
            say(f"It resumes exactly: {plural(recorded, 'recorded evaluation')} replayed.")
        else:
            say("No difference was found, but time ran out before the resumed run submitted anything new.")
        if unrepeatable := _other_result(broken.run, twin.run):
            say(f"Warning: {unrepeatable}")
        for gap in _unchecked(before, broken.code == 0):
            say(f"Not checked: {gap}.")
    return 0


@dataclass
class _Rehearsal:
    run: RunDirectory
    argv: list[str]
    args: list[str]
    code: int | None = None  # None if it was we who ended the last attempt

    def attempt(self, limit_s: float, stop: signal.Signals, enough: Callable[[RunState], bool]) -> RunState:
        command = [sys.executable, "-m", "hpcrun", *self.argv, str(self.run.root), "--", *self.args]
        with self.run.root.with_suffix(".log").open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
        end = time.monotonic() + limit_s
        try:
            while process.poll() is None and time.monotonic() < end and not enough(summary.load(self.run).state):
                time.sleep(0.1)
        finally:
            process.send_signal(stop)
            process.wait()
        self.code = None if process.returncode < 0 or process.returncode == 75 else process.returncode
        return summary.load(self.run).state

    def report(self, say: Callable[[str], None], headline: str) -> int:
        say(headline)
        lines = self.run.root.with_suffix(".log").read_text(errors="replace").splitlines()
        last = standing(self.run) if self.run.exists() else None
        own = [line for line in lines if " hpcrun: " not in line] if self.code != EXIT_CODES["diverged"] else []
        say("\n".join([*own[-30:], last.detail if last else ""]).strip())
        return self.code or 1


def _has_enough(state: RunState) -> bool:
    checkpoints = max(map(len, state.checkpoints.values()), default=None)
    return state.counts()["finished"] >= _ENOUGH and (checkpoints is None or checkpoints >= _TESTED_CHECKPOINTS)


def _other_result(run: RunDirectory, twin: RunDirectory) -> str | None:
    if not twin.exists():
        return None
    for ours, theirs in zip(rows(standing(run)), rows(standing(twin)), strict=False):
        if _call(ours) == _call(theirs) and isinstance(ours.outcome, Finished) and isinstance(theirs.outcome, Finished):
            first, second = (row.preview if row.text is None else row.text for row in (ours.outcome, theirs.outcome))
            if ours.outcome.text is not None:  # only the pickles can tell
                differs = values.load(run, ours.outcome.result) != values.load(twin, theirs.outcome.result)
            else:
                differs = first != second
            if differs:
                return (
                    f"run twice on the same candidate, evaluation {ours.id} gave {str(first)[:80]} and then "
                    f"{str(second)[:80]}. If that difference shapes the answer, two runs will not agree. "
                    "Seed what the function draws from with hpcrun.current().rng."
                )
    return None


def _call(row: Row) -> object:
    return row.submitted and row.submitted[1:4]


def _unchecked(before: RunState, completed: bool) -> Iterator[str]:
    if not before.counts()["finished"]:
        yield "what the script does with results, since no evaluation finished in time; --time allows more"
    elif not completed:
        yield "what the script does later on"
    if 0 < max(map(len, before.checkpoints.values()), default=0) < _TESTED_CHECKPOINTS:
        yield "whether its checkpoints hold all of its state, since too few were written"
    yield "other machines, whose floating point may differ"
