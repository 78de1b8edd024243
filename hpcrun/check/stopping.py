"""Running a script anew with several stops, and comparing its outcome with an unbroken run's."""

import functools
import time
from abc import ABC, abstractmethod
from typing import NamedTuple

from hpcrun.check import outcome
from hpcrun.check.findings import NOT_REPEATABLE, STATE_IS_INCOMPLETE, Fault, Findings
from hpcrun.check.outcome import Outcome
from hpcrun.check.outlines import describe_differences
from hpcrun.check.scratch_run import Rehearsals, ScratchRun, Timing
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES
from hpcrun.model.state import RunState, Status
from hpcrun.model.text import first_few
from hpcrun.model.units import format_duration, plural
from hpcrun.store.files import Stamp

_CURE_FOR_PROGRAM = (
    "If that is a result, something is missing from what it saves. A log or a restart file may "
    "rightly differ after a restart: then compare the results that matter to you."
)
_FIRST_STEP_S = 1.0  # a program with restart options gets at least about this long before a stop
_MOST_NAMED = 4  # of the files that were not compared
_SAME_OUTCOME = "whether it prints and writes what an unbroken run does"
_OWN_WORK = "whether the script, stopped at a checkpoint, goes on as an unbroken run does"


class Unbroken(NamedTuple):
    """What the first run, which nothing stopped before its time was up, has come to."""

    outcome: Outcome
    timing: Timing
    ended_evaluations: int
    checkpoints: int  # of the script's own work
    checkpoint_outlines: dict[int, bytes]  # some of them, by number
    seconds: float


class _NotComparable(Exception):
    """No unbroken run could be had to compare with, and the findings say why."""


class Stops(ABC):
    """One way of stopping a run at several places."""

    places: list[int]  # evaluations' ids, checkpoints' numbers, or just a count of the stops
    cure: str  # the advice that the user gets if the outcomes differ

    def __init__(self, unbroken: Unbroken, findings: Findings) -> None:
        self.unbroken = unbroken
        self.findings = findings
        self.files_at_stops: list[dict[str, Stamp | None]] = []

    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def run_until(self, run: ScratchRun, place: int, limit_s: float) -> bool:
        """Have one attempt go to that place, and stop it. Returns whether it was stopped there."""

    def has_caught_up(self, run: ScratchRun, state: RunState) -> bool:
        """Whether `run` has got as far as the unbroken run did before its time was up."""
        return False

    def compare_on_the_way(self, run: ScratchRun, is_last: bool) -> None:  # noqa: B027
        """Compare what can be compared after each attempt, and raise `Fault` at a difference."""

    def explained_files(self, run: ScratchRun) -> set[str]:
        """The files of a resumed run that may be there only because it was stopped.

        Those are the ones from before any resume, and those that the last attempt has not written.
        """
        last = self.files_at_stops[-1]
        untouched = {name for name, stamp in run.file_stamps().items() if last.get(name) == stamp}
        return untouched.union(self.files_at_stops[0])


class BetweenEvaluations(Stops):
    """Kills the run when all evaluations before some id have ended, and no later one has begun."""

    def __init__(self, unbroken: Unbroken, findings: Findings, has_checkpoints: bool) -> None:
        super().__init__(unbroken, findings)
        count = unbroken.ended_evaluations
        self.places = sorted({count // 3, 2 * count // 3, count - 1} - {0}) or [0]
        self.cure = (
            "A resume repeats what the script itself does, and not what finished evaluations did, "
            "apart from their results. Have them return what the script needs."
        )
        if has_checkpoints:
            self.cure = STATE_IS_INCOMPLETE.format("script") + (
                " Or it writes in a replay what it has written before."
            )

    def in_words(self) -> str:
        return f"killing it before evaluation {_listed(self.places)}"

    def run_until(self, run: ScratchRun, place: int, limit_s: float) -> bool:
        return run.kill_before(place, limit_s)

    def has_caught_up(self, run: ScratchRun, state: RunState) -> bool:
        counts = state.counts()
        ended = counts["finished"] + counts["early_stopped"] + counts["errored"]
        return ended >= self.unbroken.ended_evaluations


class AtCheckpoints(Stops):
    """Stops a script that works by itself at some of its checkpoints, and compares its states."""

    cure = STATE_IS_INCOMPLETE.format("script")

    def __init__(self, unbroken: Unbroken, findings: Findings) -> None:
        super().__init__(unbroken, findings)
        count = unbroken.checkpoints
        first = min(2, count - 1)
        self.places = sorted({first, max(first, count // 2), count - 1})
        self._stopped_at: list[int] = []

    def in_words(self) -> str:
        return f"stopping it at checkpoint {_listed(self.places)}"

    def run_until(self, run: ScratchRun, place: int, limit_s: float) -> bool:
        run.attempt(limit_s, lambda _: False, suspends_at=place)
        if run.code != EXIT_CODES[State.SUSPENDED]:
            return False
        self._stopped_at.append(place)
        return True

    def has_caught_up(self, run: ScratchRun, state: RunState) -> bool:
        return run.checkpoints() >= self.unbroken.checkpoints

    def compare_on_the_way(self, run: ScratchRun, is_last: bool) -> None:
        expected = self.unbroken.checkpoint_outlines
        outlines = run.checkpoint_outlines()
        numbers = sorted(expected.keys() & outlines.keys())
        for number in numbers:
            self._compare(number, expected[number], outlines[number])
        if not is_last:
            return
        compared = [number for number in numbers if number > self.places[0]]
        if compared:
            self.findings.checked(f"on {plural(len(compared), 'checkpoint')}", _OWN_WORK)
        elif run.code == 0:
            raise Fault(f"It does not resume exactly: it ended after checkpoint {self.places[0]}.")
        else:
            self.findings.no_time(_OWN_WORK)

    def _compare(self, number: int, expected: bytes, found: bytes) -> None:
        earlier_stops = [stop for stop in self._stopped_at if stop < number]
        # A part that does not matter, such as a duration, would have differed before any stop.
        difference = describe_differences(
            expected, found, "state", may_be_harmless=not earlier_stops
        )
        if not difference:
            return
        if earlier_stops:
            when = f"after it was resumed from checkpoint {earlier_stops[-1]}"
            cure = self.cure + " Or it goes on using an object that `restore` has replaced."
        else:
            when = "when it was run twice"
            cure = NOT_REPEATABLE
        what = f"the script had another state at checkpoint {number} {when}"
        raise Fault(f"It does not resume exactly: {what}.\n  {difference}\n{cure}")


class ByTheClock(Stops):
    """Stops a script or a program that saves by its own means, once it has written something."""

    cure = "Something that it carries from one step to the next is missing from what it saves."

    def __init__(self, unbroken: Unbroken, findings: Findings) -> None:
        super().__init__(unbroken, findings)
        self.places = [1, 2]

    def in_words(self) -> str:
        return "stopping it twice"

    def explained_files(self, run: ScratchRun) -> set[str]:
        """Any file may belong to its own way of restarting, as a backup of its saved state does."""
        return set(run.file_stamps())

    def run_until(self, run: ScratchRun, place: int, limit_s: float) -> bool:
        due = time.monotonic() + self.unbroken.seconds / (len(self.places) + 1)
        before = run.saves()

        def is_there(state: RunState) -> bool:
            nonlocal due
            has_restart_options = state.settings and state.settings.has_restart_protocol
            if has_restart_options and Status.RUNNING not in state.statuses:
                # The program has not started yet, and can save nothing before its first step.
                due = max(due, time.monotonic() + _FIRST_STEP_S)
            return time.monotonic() > due and (run.has_handler() or run.saves() != before)

        state = run.attempt(limit_s, is_there, gently=True)
        if run.code == EXIT_CODES[State.SUSPENDED]:
            _check_restart_protocol(state)
        return run.code != 0 and run.saves() != before


def _check_restart_protocol(state: RunState) -> None:
    """Raise `Fault` if the program did not stop, or did not save, as the user's options say."""
    settings = state.settings
    attempt = state.attempts[-1]
    assert settings
    if settings.stop_command and attempt.cut:
        raise Fault(
            f"It did not stop: it was still running {format_duration(attempt.seconds)} into its "
            f"attempt, after --stop-command `{settings.stop_command}`. Check that command, or "
            "allow more time with --grace."
        )
    has_saved_nothing = attempt.paused and not attempt.progressed
    if (settings.stop_command or settings.progress_files) and has_saved_nothing:
        where = ", ".join(settings.progress_files) or "any restart file"
        raise Fault(f"It saved nothing before it stopped: there were no new contents in {where}.")


def compare(rehearsals: Rehearsals, stops: Stops) -> None:
    """Run anew with those stops, and raise `Fault` if the outcome is not the unbroken run's."""
    findings = stops.findings
    unbroken = stops.unbroken
    findings.say(f"Running it anew, {stops.in_words()}, and resuming it.")
    run = rehearsals.new_run()
    end = time.monotonic() + findings.share_s(0.65)
    stopped = 0
    progress_shapes: set[str] = set()  # the shapes of the lines that it has printed before a stop
    for place in stops.places:
        if stops.run_until(run, place, end - time.monotonic()):
            stopped += 1
            stops.files_at_stops.append(run.file_stamps())
        _after_attempt(run, stops, is_last=False)
        if run.code == 0 or time.monotonic() > end:
            break
        progress_shapes = {line.shape for line in run.output_lines()}
    if stopped and run.code != 0:
        run.attempt(
            end - time.monotonic(),
            lambda state: not unbroken.outcome.has_ended and stops.has_caught_up(run, state),
        )
    _after_attempt(run, stops, is_last=True)
    if stopped:
        _compare_outcomes(rehearsals, stops, run, progress_shapes, stopped)
    elif run.code is None:
        findings.no_time(_SAME_OUTCOME)
    else:
        findings.gaps.append(f"{_SAME_OUTCOME}, since it had saved nothing before it ended")


def _after_attempt(run: ScratchRun, stops: Stops, is_last: bool) -> None:
    stops.findings.warn(*run.warnings())
    if run.failed:
        raise Fault(f"It does not resume exactly.\n{run.failure()}", run.code)
    stops.compare_on_the_way(run, is_last)


def _compare_outcomes(
    rehearsals: Rehearsals, stops: Stops, run: ScratchRun, progress_shapes: set[str], stopped: int
) -> None:
    """Compare the resumed `run` with the unbroken one.

    If they differ, further unbroken runs show whether the order of results, or noise, explains it.
    """
    findings = stops.findings
    first = stops.unbroken.outcome
    resumed = run.outcome()
    explained = stops.explained_files(run)
    if rehearsals.is_program:  # a program's buffer may have held back all of its lines until a stop
        progress_shapes |= {line.shape for line in first.output[:-1]}

    def differs_at_all(unbroken: Outcome) -> bool:
        """Whether the resumed run differs from this one when no number is taken for noise.

        Passing one outcome as both unbroken runs leaves nothing in which those two differ.
        """
        strict = unbroken.with_clock_readings()
        difference = outcome.difference(strict, strict, resumed, progress_shapes)
        return bool(difference or outcome.unexplained_file(strict, strict, resumed, explained))

    run_unbroken = functools.partial(_run_anew, rehearsals, stops)
    try:
        timing = run.timing()
        if differs_at_all(first) and not timing.is_like(stops.unbroken.timing):
            findings.say("Running it unbroken, with results in the order of the resumed run.")
            run_unbroken = functools.partial(_run_in_same_order, run, timing, findings)
            first = run_unbroken()
        if differs_at_all(first):
            findings.say("Running it unbroken once more, to see what differs anyway.")
            second = run_unbroken()
            _judge(stops, first, second, resumed, progress_shapes, rehearsals.is_program)
            if name := outcome.unexplained_file(first, second, resumed, explained):
                what = f"it wrote {name}, which an unbroken run does not"
                raise Fault(f"It does not resume exactly: {what}.\n{stops.cure}")
    except _NotComparable:
        return
    if first.has_ended and resumed.has_ended:
        findings.checked(f"with {plural(stopped, 'stop')}", _SAME_OUTCOME)
        _list_uncompared_files(first, resumed, findings)
        return
    if first.output and resumed.output:
        findings.checked(f"with {plural(stopped, 'stop')}, as far as it got", _SAME_OUTCOME)
    findings.no_time("its ending, and the files that it leaves")


def _list_uncompared_files(first: Outcome, resumed: Outcome, findings: Findings) -> None:
    if new := outcome.only_in(resumed, first):
        names = first_few(new, _MOST_NAMED)
        findings.gaps.append(f"what only the resumed run wrote, which a stop may explain: {names}")
    if unread := sorted(first.unread | resumed.unread):
        names = first_few(unread, _MOST_NAMED)
        findings.gaps.append(
            f"the contents of {plural(len(unread), 'file')} (too many, or unreadable): {names}"
        )


def _judge(
    stops: Stops,
    first: Outcome,
    second: Outcome,
    resumed: Outcome,
    progress_shapes: set[str],
    is_program: bool,
) -> None:
    """Raises `Fault` if the resumed run differs in something on which two unbroken ones agree."""
    findings = stops.findings
    if difference := outcome.difference(first, second, resumed, progress_shapes):
        cure = _CURE_FOR_PROGRAM if is_program else stops.cure
        raise Fault(f"It does not resume exactly: {difference}\n{cure}")
    findings.gaps.append("the numbers and lines that differ between two unbroken runs")
    if doubt := outcome.difference(first.with_clock_readings(), second, resumed, progress_shapes):
        findings.say(f"If this is no reading of the clock, it does not resume exactly: {doubt}")
        findings.has_doubts = True


def _run_anew(rehearsals: Rehearsals, stops: Stops) -> Outcome:
    """Run the script unbroken once more, as far as the first run got."""
    findings = stops.findings
    run = rehearsals.new_run()
    has_ended = stops.unbroken.outcome.has_ended
    run.attempt(
        findings.share_s(1), lambda state: not has_ended and stops.has_caught_up(run, state)
    )
    if has_ended and run.code != 0:
        findings.no_time(_SAME_OUTCOME)
        raise _NotComparable
    return run.outcome()


def _run_in_same_order(run: ScratchRun, timing: Timing, findings: Findings) -> Outcome:
    """Run the script unbroken with that `timing`, which is the one on record in `run`.

    A script that takes results as they come has another answer for another order of them. That is
    no fault of a resume, even if two unbroken runs happen to agree.
    """
    if run.code == 0 and not timing.has_stopped_some_early:
        run.run_again(findings.share_s(1))
        if run.code is None:
            findings.no_time(_SAME_OUTCOME)
            raise _NotComparable
        if run.code == 0 and run.timing() == timing:
            return run.outcome()
    findings.gaps.append(f"{_SAME_OUTCOME}, since timing decides what it does")
    raise _NotComparable


def _listed(places: list[int]) -> str:
    *others, last = map(str, places)
    return f"{', '.join(others)} and {last}" if others else last
