"""`check`: a rehearsal before the queue, which vouches only for what it has tried."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES
from hpcrun.model.settings import Options
from hpcrun.model.state import RunState, Status
from hpcrun.model.units import format_duration, plural
from hpcrun.operations.rehearsing import EndedEvaluation, ScratchRun
from hpcrun.pickling.difference import first_difference
from hpcrun.pickling.outline import StoredNode
from hpcrun.store import values
from hpcrun.worker.rehearsal import NOTED_CHECKPOINTS

_ENOUGH = 200  # evaluations to replay; more would rarely show anything new
_RUN_AGAIN = 16  # evaluations of each function
_TESTED_CHECKPOINTS = 3  # with fewer, a resume replays from the top
_SCATTERED_REPLAYS = 6
# These act outside a run, or would hide what is being looked for.
_LEFT_OUT = {"remote": "--remote", "on_end": "--on-end", "requeue": "--requeue", "walltime_s": "--walltime"}

_NEW_WORKER = "whether an evaluation gives the same result on a new worker"
_AFTER_OTHERS = "whether an evaluation gives the same result after others"
_INTERRUPTED = "whether an evaluation that is interrupted at a checkpoint gives the same result"
_OWN_WORK = "whether the script, stopped at a checkpoint, goes on as an unbroken run does"


class _Fault(Exception):
    """Ends the check, with its text and its exit code."""


def check(args: list[str], given: dict[str, Any], options: Options, budget_s: float, say: Callable[[str], None]) -> int:
    """Returns 0 if nothing was found wrong, 4 for a difference, else the exit code that a real run would give."""
    unused = [flag for name, flag in _LEFT_OUT.items() if given.get(name) or getattr(options, name, None)]
    given = {"seed": 1} | {name: value for name, value in given.items() if name not in _LEFT_OUT}
    options = Options(workers=options.workers, address=options.address, from_top=options.from_top)
    with tempfile.TemporaryDirectory(prefix="hpcrun-check-", ignore_cleanup_errors=True) as scratch:

        def new_run(isolate: bool = False, workers: int | None = None) -> ScratchRun:
            its_options = options._replace(workers=workers or options.workers)
            return ScratchRun(Path(scratch), args, given | ({"isolate": True} if isolate else {}), its_options)

        rehearsals = _Check(new_run, budget_s, say)
        try:
            rehearsals.carry_out(given["module"] or os.path.relpath(given["script"]))
        except _Fault as fault:
            say(fault.args[0])
            return int(fault.args[1])
    for gap in [*rehearsals.gaps, *unused, "other machines, whose floating point may differ"]:
        say(f"Not checked: {gap}.")
    return 0


class _Check:
    """The steps of one check. Each gets a share of the time that is left, and raises `_Fault` if it finds one."""

    def __init__(self, new_run: Callable[..., ScratchRun], budget_s: float, say: Callable[[str], None]) -> None:
        self.gaps: list[str] = []  # what has not been checked
        self._new_run = new_run
        self._say = say
        self._end = time.monotonic() + budget_s
        self._out_of_time = False
        self._warnings: list[str] = []  # of the runs, as far as they have been shown
        # The evaluations of each run in which none was interrupted.
        self._unbroken: list[dict[int, EndedEvaluation]] = []

    def carry_out(self, script: str) -> None:
        run = self._new_run()
        self._say(f"Running {script} for up to {format_duration(self._share_s(0.3))}, then killing it.")

        def enough(state: RunState) -> bool:
            return _has_enough(state) or (not state.statuses and len(run.states()) == NOTED_CHECKPOINTS)

        first = self._attempt(run, 0.3, enough, "The script ended before it could be checked.")
        completed, states = run.code == 0, run.states()
        if first.statuses:
            self._check_evaluations(run, first)
        if len(states) > 1:
            self._check_own_work(states)
        elif not first.statuses:
            why = "ended without" if completed else "had not got as far as"
            raise _Fault(
                f"Nothing was checked: the script {why} submitting an evaluation or making two checkpoints. "
                "--time allows more time.",
                1,
            )
        if not (completed or first.statuses):
            self.gaps.append("what the script does later on")
        if self._out_of_time:
            self._say("No difference was found, but there was no time to try everything. --time allows more.")
        elif self._warnings:
            self._say("No difference was found, but see the warning above.")
        else:
            self._say("It resumes exactly, as far as it was run.")

    def _check_own_work(self, unbroken: list[bytes]) -> None:
        run, stop = self._new_run(), min(2, len(unbroken) - 1)
        self._say(f"Running it anew, stopping it at checkpoint {stop}, and resuming it.")
        run.attempt(self._share_s(0.5), lambda _: False, suspends_at=stop)
        if len(run.states()) == stop:
            self._attempt(run, 1, lambda _: len(run.states()) >= len(unbroken), "It does not resume.")
        for number, pair in enumerate(zip(unbroken, run.states(), strict=False), 1):
            if difference := _between(*pair, "state"):
                raise _Fault(_other_state(number, stop, difference), EXIT_CODES[State.DIVERGED])
        if (compared := min(len(unbroken), len(run.states())) - stop) > 0:
            self._say(f"Checked on {plural(compared, 'checkpoint')}: {_OWN_WORK}.")
        elif run.code in (0, EXIT_CODES[State.SUSPENDED]) and len(run.states()) == stop:
            raise _Fault(f"It does not resume exactly: it ended after checkpoint {stop}.", EXIT_CODES[State.DIVERGED])
        else:
            self._no_time(_OWN_WORK)

    def _check_evaluations(self, run: ScratchRun, first: RunState) -> None:
        completed, ended = run.code == 0, run.ended()
        self._resume(run, first)
        self._unbroken.append(ended)
        if errors := [f"{id}: {one.error}" for id, one in ended.items() if one.error]:
            self._warn(
                f"{plural(len(errors), 'evaluation')} errored, and so gave nothing to compare. The first is {errors[0]}"
            )
        saves = any(begun.saves for begun in first.begun.values())
        can_pause = saves or any(one.note and one.note.can_pause for one in ended.values())
        if ended:
            self._run_again(can_pause)
        else:
            self._no_time("what the script does with results, since no evaluation finished in time")
            for step in (_NEW_WORKER, _AFTER_OTHERS, *[_INTERRUPTED] * can_pause):
                self._no_time(step)
        if ended and not completed:
            self.gaps.append("what the script does later on")
        if checkpoints := _most_checkpoints(first):
            what = (
                "all of its state, since too few were written"
                if checkpoints < _TESTED_CHECKPOINTS
                else "what it collects"
            )
            self.gaps.append(f"whether the script's checkpoints hold {what}")

    def _resume(self, run: ScratchRun, first: RunState) -> None:
        def goes_on(state: RunState) -> bool:
            """Nothing runs until replay has checked all that it can."""
            last = state.attempts[-1]
            return bool(last.finished or last.errored or state.having(Status.RUNNING))

        self._say(f"Resuming it after {plural(first.counts()['finished'], 'finished evaluation')}.")
        began, fault = time.monotonic(), "It does not resume exactly."
        state = self._attempt(run, 0.4, goes_on, fault)
        if run.code is None and not goes_on(state):
            self._no_time("whether a resume submits the same evaluations")
            return
        self._say(f"{plural(len(first.statuses), 'recorded evaluation')} replayed.")
        took_s, end = time.monotonic() - began, time.monotonic() + self._share_s(0.25)
        for _ in range(_SCATTERED_REPLAYS):
            if time.monotonic() + took_s < end:
                self._attempt(run, (end - time.monotonic()) / self._share_s(1), goes_on, fault, scatters=True)

    def _run_again(self, can_pause: bool) -> None:
        self._again(_NEW_WORKER, self._new_run(isolate=True), 1 / (2 + can_pause), lambda *notes: True)
        if can_pause:
            run = self._new_run(isolate=True)
            self._again(_INTERRUPTED, run, 1 / 2, lambda new, _: new.was_interrupted, interrupts=True)
        self._again(
            _AFTER_OTHERS, self._new_run(workers=1), 1, lambda new, old: new.first_on_worker != old.first_on_worker
        )

    def _again(self, step: str, run: ScratchRun, share: float, counts: Callable[..., bool], **how: bool) -> None:
        """Run the script anew, and compare. `counts` says whether a pair of notes is a test of `step`."""
        by_function = defaultdict(list)
        for id, one in sorted(self._unbroken[0].items()):
            by_function[one.function].append(id)
        wanted = [id for ids in by_function.values() for id in ids[:_RUN_AGAIN]]

        def enough(state: RunState) -> bool:
            return all(id < len(state.statuses) and state.statuses[id] >= Status.FINISHED for id in wanted)

        state = run.attempt(self._share_s(share), enough, **how)
        self._show_warnings(state)
        ended, tested = run.ended(), set()
        for id, new in sorted(ended.items()):
            for old in (other[id] for other in self._unbroken if id in other and other[id].call == new.call):
                if difference := _difference(old, new):
                    raise _Fault(_other_result(id, old, new, difference, bool(how)), EXIT_CODES[State.DIVERGED])
                if new.note and old.note and counts(new.note, old.note):
                    tested.add(id)
        if run.failed:
            raise _Fault(f"The script failed when it was run a second time.\n{run.failure()}", run.code)
        if tested:
            self._say(f"Checked on {plural(len(tested), 'evaluation')}: {step}.")
            for function in [function for function, ids in by_function.items() if ended.keys().isdisjoint(ids)]:
                self._no_time(f"for {function}, {step}")
        elif run.code is None and not enough(state):
            self._no_time(step)
        else:
            self.gaps.append(f"{step}, since that did not come up")
        if not how:
            self._unbroken.append(ended)

    def _attempt(
        self, run: ScratchRun, share: float, enough: Callable[[RunState], bool], fault: str, **how: bool
    ) -> RunState:
        state = run.attempt(self._share_s(share), enough, **how)
        self._show_warnings(state)
        if run.failed:
            raise _Fault(f"{fault}\n{run.failure()}", run.code)
        return state

    def _show_warnings(self, state: RunState) -> None:
        for text in state.warnings:
            self._warn(text)

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)
            self._say(f"Warning: {text}")

    def _no_time(self, step: str) -> None:
        self._out_of_time = True
        self.gaps.append(f"{step} (no time)")

    def _share_s(self, share: float) -> float:
        return share * max(1e-3, self._end - time.monotonic())


def _most_checkpoints(state: RunState) -> int:
    return max(map(len, state.checkpoints.values()), default=0)


def _has_enough(state: RunState) -> bool:
    return state.counts()["finished"] >= _ENOUGH and not 0 < _most_checkpoints(state) < _TESTED_CHECKPOINTS


def _between(old: bytes, new: bytes, label: str) -> str | None:
    """Of two outlines."""
    if (found := first_difference(StoredNode.load(old), StoredNode.load(new), label)) is None:
        return None
    name = found.last_name()
    harmless = f" If that does not matter, as for a duration, add --ignore {name}." if name else ""
    return f"{found.spelled('was', 'then')}.{harmless}"


def _other_state(number: int, stop: int, difference: str) -> str:
    if number > stop:
        when = f"after it was resumed from checkpoint {stop}"
        cure = "Something that the script carries from one pass of its loop to the next is missing from its state."
    else:
        when, cure = "when it was run twice", "It uses the clock, a file or a generator that hpcrun does not seed."
    what = f"the script had another state at checkpoint {number} {when}"
    return f"It does not resume exactly: {what}.\n  {difference}\n{cure}"


def _difference(old: EndedEvaluation, new: EndedEvaluation) -> str | None:
    if old.note and new.note:
        return _between(values.from_inline(old.note.outline), values.from_inline(new.note.outline), "result")
    if old.note or new.note:
        return (
            "It "
            + ", and then ".join(f"errored ({one.error})" if one.error else "finished" for one in (old, new))
            + "."
        )
    return None


def _other_result(id: int, old: EndedEvaluation, new: EndedEvaluation, difference: str, interrupted: bool) -> str:
    if interrupted:
        when = "after it was interrupted at a checkpoint"
        cure = "Something that the function carries from one pass of its loop to the next is missing from its state."
    elif all(one.note and one.note.first_on_worker for one in (old, new)):
        when = "when it was run twice on the same candidate, each time on a new worker"
        cure = (
            "It uses the clock, a file or a generator that hpcrun does not seed. Seed that from hpcrun.current().rng."
        )
    else:
        when = "depending on what its worker had run before"
        cure = (
            "The function keeps something from one evaluation to the next. Return that instead, or add --isolate. "
            "If it is random data that is made on first use, make it in the script."
        )
    which = f"evaluation {id} of {new.function}"
    return f"It does not resume exactly: {which} gave another result {when}.\n  {difference}\n{cure}"
