"""The worker's side of a trial.

Its questions are tuples that begin with a name, and they are in the journal. An objective can
pickle its trial, so the names of this module's classes and of `_ask` are part of the disk format.
"""

import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import optuna

from hpcrun.system import patches
from hpcrun.system.process_state import process_state
from hpcrun.worker.supervised import SupervisedContext

# Takes a question, and whether answering it changes anything.
AskScript = Callable[[Any, bool], Any]


class TrialTry(NamedTuple):
    """The evaluation that this worker is running."""

    pid: int  # the only process that may ask
    ask_script: AskScript
    storage_calls: Counter[str]  # by method, how often it has been called


def run_trial(
    study: Any, objective: Callable[[Any], Any], ask: AskScript, candidate: Any
) -> dict[str, Any]:
    """Run the objective for one trial, and return the evaluation's result.

    `study` is this worker's copy. It is made to forward its calls to the script, since the
    objective may hold the study as well as the trial.
    """
    # The `TrialTry` is not kept in the trial, which objectives copy and pickle, as scikit-learn
    # does with an estimator that holds a callback.
    process_state.trial = TrialTry(os.getpid(), ask, Counter())
    study._storage = _ForwardingStorage()
    patches.OPTUNA_STOP.apply(study, functools.partial(_ask, ("stop",)))
    study._thread_local.cached_all_trials = None
    trial = _Trial(study)
    try:
        ending = {"value": objective(trial)}
    except optuna.TrialPruned as pruned:
        ending = {"pruned": str(pruned)}
    if len(study.directions) == 1:  # for `hpcrun results --best`
        ending["mode"] = "max" if study.direction == optuna.study.StudyDirection.MAXIMIZE else "min"
    return ending | {
        "params": trial.params,
        "step": trial.latest_step,
        "user_attrs": trial.user_attrs,
    }


def _this_try() -> TrialTry:
    this_try = process_state.trial
    if this_try is None or this_try.pid != os.getpid():
        raise RuntimeError(
            "Under --adopt a trial reaches its study only from the objective's own process."
        )
    return this_try


def _ask(question: tuple[Any, ...], changes_study: bool = True) -> Any:
    return _this_try().ask_script(question, changes_study)


def _has_saved_work() -> bool:
    """Whether an earlier try has left a checkpoint, or files in the evaluation's folder."""
    evaluation = process_state.evaluation
    if not isinstance(evaluation, SupervisedContext):
        return False
    has_files = evaluation.has_run_before and any(evaluation.directory_to_be.glob("*"))
    return has_files or evaluation.has_checkpoints


class _Trial(optuna.Trial):  # type: ignore[misc]
    """A trial in a worker.

    Only sampling and pruning need the script's own trial, and the rest goes through the storage.
    """

    def __init__(self, study: Any) -> None:
        self.study = study
        self.storage = study._storage
        # An objective that starts over must not find what an earlier try has suggested and set.
        question = "trial" if _has_saved_work() else "new_trial"
        self._cached_frozen_trial = _ask((question,), changes_study=False)
        # Any reports are an earlier try's, and this one may make them again.
        self._cached_frozen_trial.intermediate_values = {}
        self._trial_id = self._cached_frozen_trial._trial_id

    @property
    def latest_step(self) -> int | None:
        """The step reported last, which need not be the highest.

        For some pruners, steps name problems, and come in any order.
        """
        return next(reversed(self._cached_frozen_trial.intermediate_values), None)

    @property
    def relative_params(self) -> Any:
        return _ask(("relative_params",))

    def should_prune(self) -> bool:
        return bool(_ask(("should_prune", self.latest_step)))

    def _suggest(self, name: str, distribution: Any) -> Any:
        frozen = self._cached_frozen_trial
        value = distribution.to_external_repr(_ask(("suggest", name, distribution)))
        frozen.distributions.setdefault(name, distribution)
        return frozen.params.setdefault(name, value)


class _ForwardingStorage:
    """Has the script call each method on the study's real storage."""

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        calls = _this_try().storage_calls
        calls[method] += 1
        question = ("storage", method, args, kwargs, calls[method])
        return _ask(question, changes_study=not method.startswith("get_"))
