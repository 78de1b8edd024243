"""Running evaluations again in other circumstances, and comparing their results."""

from collections import defaultdict
from collections.abc import Callable

from hpcrun.check.findings import NOT_REPEATABLE, STATE_IS_INCOMPLETE, Fault, Findings
from hpcrun.check.outlines import describe_differences
from hpcrun.check.scratch_run import EndedEvaluation, Rehearsals, ScratchRun
from hpcrun.model.state import RunState, Status
from hpcrun.model.units import plural
from hpcrun.store import values
from hpcrun.worker.rehearsal import Note

_RUN_AGAIN = 16  # so many evaluations of each function are run again

_NEW_WORKER = "whether an evaluation gives the same result on a new worker"
_AFTER_OTHERS = "whether an evaluation gives the same result after others"
_INTERRUPTED = "whether an evaluation that is interrupted at a checkpoint gives the same result"


class Repeats:
    """Compares each evaluation's result with those that it has had in the earlier runs."""

    def __init__(
        self, rehearsals: Rehearsals, findings: Findings, first: dict[int, EndedEvaluation]
    ) -> None:
        """`first` has the evaluations of the first run, by id."""
        self._rehearsals = rehearsals
        self._findings = findings
        self._unbroken = [first]  # the evaluations of each run in which none was interrupted
        self._ids_by_function = defaultdict(list)
        for id, evaluation in sorted(first.items()):
            self._ids_by_function[evaluation.function].append(id)

    def carry_out(self, can_pause: bool, limit_s: float) -> None:
        """Run the evaluations again: each on a new worker, then interrupted, then all on one.

        They are interrupted only if they `can_pause`, which means that they save their own
        progress.
        """
        if not self._unbroken[0]:
            for question in [_NEW_WORKER, _AFTER_OTHERS] + [_INTERRUPTED] * can_pause:
                self._findings.no_time(question)
            return
        each_s = limit_s / (3 if can_pause else 2)
        run = self._rehearsals.new_run(isolate=True)
        self._again(_NEW_WORKER, run, each_s, lambda new, old: True)
        if can_pause:
            run = self._rehearsals.new_run(isolate=True)
            self._again(
                _INTERRUPTED, run, each_s, lambda new, _: new.was_interrupted, interrupts=True
            )
        run = self._rehearsals.new_run(workers=1)
        self._again(_AFTER_OTHERS, run, each_s, _only_one_was_first)

    def _again(
        self,
        question: str,
        run: ScratchRun,
        limit_s: float,
        is_a_test: Callable[[Note, Note], bool],
        interrupts: bool = False,
    ) -> None:
        """Run the script anew, and compare each result with the earlier runs'.

        `is_a_test` says whether a new and an old try ran in the circumstances of `question`.
        """
        findings = self._findings
        state = run.attempt(limit_s, self._has_enough, interrupts=interrupts)
        findings.warn(*state.warnings)
        ended = run.ended()
        tested = self._compare(ended, is_a_test, interrupts)
        if run.failed:
            failure = run.failure()
            raise Fault(f"The script failed when it was run a second time.\n{failure}", run.code)
        if tested:
            findings.checked(f"on {plural(len(tested), 'evaluation')}", question)
            for function, ids in self._ids_by_function.items():
                if ended.keys().isdisjoint(ids):
                    findings.no_time(f"for {function}, {question}")
        elif run.code is None and not self._has_enough(state):
            findings.no_time(question)
        else:
            findings.gaps.append(f"{question}, since that did not come up")
        if not interrupts:
            self._unbroken.append(ended)

    def _has_enough(self, state: RunState) -> bool:
        """Whether the first `_RUN_AGAIN` evaluations of each function have ended."""
        wanted = (id for ids in self._ids_by_function.values() for id in ids[:_RUN_AGAIN])
        statuses = state.statuses
        return all(id < len(statuses) and statuses[id] >= Status.FINISHED for id in wanted)

    def _compare(
        self,
        ended: dict[int, EndedEvaluation],
        is_a_test: Callable[[Note, Note], bool],
        interrupts: bool,
    ) -> set[int]:
        """Compare these evaluations with the earlier runs', and raise `Fault` at a difference.

        Returns the ids of those for which `is_a_test` held.
        """
        tested = set()
        for id, new in sorted(ended.items()):
            for earlier_run in self._unbroken:
                old = earlier_run.get(id)
                if old is None or old.call != new.call:
                    continue
                if difference := _difference(old, new):
                    raise Fault(_other_result(id, old, new, difference, interrupts))
                if new.note and old.note and is_a_test(new.note, old.note):
                    tested.add(id)
        return tested


def _only_one_was_first(new: Note, old: Note) -> bool:
    """Whether one try was the first on its worker, and the other came after other evaluations."""
    return new.first_on_worker != old.first_on_worker


def _difference(old: EndedEvaluation, new: EndedEvaluation) -> str | None:
    if old.note and new.note:
        was, then = (values.from_inline(note.outline) for note in (old.note, new.note))
        return describe_differences(was, then, "result", new.function)
    if old.note or new.note:
        return f"It {_ending_in_words(old)}, and then {_ending_in_words(new)}."
    return None


def _ending_in_words(evaluation: EndedEvaluation) -> str:
    return f"errored ({evaluation.error})" if evaluation.error else "finished"


def _other_result(
    id: int, old: EndedEvaluation, new: EndedEvaluation, difference: str, interrupted: bool
) -> str:
    """The message for an evaluation whose result has differed, with the likely cause and cure."""
    if interrupted:
        when = "after it was interrupted at a checkpoint"
        cure = STATE_IS_INCOMPLETE.format("function")
    elif all(one.note and one.note.first_on_worker for one in (old, new)):
        when = "when it was run twice on the same candidate, each time on a new worker"
        cure = f"{NOT_REPEATABLE} Seed that from hpcrun.current().rng."
    else:
        when = "depending on what its worker had run before"
        cure = (
            "The function keeps something from one evaluation to the next. Return that instead, "
            "or add --isolate. If it is random data that is made on first use, make it in the "
            "script."
        )
    which = f"evaluation {id} of {new.function}"
    return (
        f"It does not resume exactly: {which} gave another result {when}.\n  {difference}\n{cure}"
    )
