"""The worker's side of a trial. Its questions are tuples that begin with a name, and they are in the journal."""

import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import optuna

from hpcrun.integrations.adoption import AskScript

# Not in the trial, which objectives copy and pickle, as scikit-learn does with an estimator that holds a callback.
_line: tuple[int, AskScript] | None = None  # with the process that may use it
_storage_calls: Counter[str] = Counter()  # in this try, by method


def run_trial(study: Any, objective: Callable[[Any], Any], ask: AskScript, candidate: Any) -> dict[str, Any]:
    """`study` is this worker's copy. It is made to forward, since the objective may reach it by any name."""
    global _line
    _line = os.getpid(), ask
    _storage_calls.clear()
    study._storage, study.stop = _ForwardingStorage(), functools.partial(_ask, ("stop",))
    study._thread_local.cached_all_trials = None
    trial = _Trial(study)
    try:
        ending = {"value": objective(trial)}
    except optuna.TrialPruned as pruned:
        ending = {"pruned": str(pruned)}
    if len(study.directions) == 1:  # for `hpcrun results --best`
        ending["mode"] = "max" if study.direction == optuna.study.StudyDirection.MAXIMIZE else "min"
    return ending | {"params": trial.params, "step": trial.latest_step, "user_attrs": trial.user_attrs}


def _ask(question: tuple[Any, ...], changes_study: bool = True) -> Any:
    if _line is None or _line[0] != os.getpid():
        raise RuntimeError("Under --adopt a trial reaches its study only from the objective's own process.")
    return _line[1](question, changes_study)


class _Trial(optuna.Trial):  # type: ignore[misc]
    """Only sampling and pruning need the script's own trial. The rest goes through the storage."""

    def __init__(self, study: Any) -> None:
        self.study, self.storage = study, study._storage
        self._cached_frozen_trial = _ask(("trial",), changes_study=False)
        self._cached_frozen_trial.intermediate_values = {}  # an earlier try's, which this one may report again
        self._trial_id = self._cached_frozen_trial._trial_id

    @property
    def latest_step(self) -> int | None:
        """Not the highest: for some pruners, steps name instances of a problem and come in any order."""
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
    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        _storage_calls[method] += 1
        return _ask(("storage", method, args, kwargs, _storage_calls[method]), not method.startswith("get_"))
