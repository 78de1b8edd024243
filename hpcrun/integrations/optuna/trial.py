"""The worker's side of a trial. Its questions are tuples that begin with a name, and they are in the journal."""

import functools
from collections.abc import Callable
from typing import Any

import optuna

from hpcrun.integrations.adoption import AskScript


def run_trial(study: Any, objective: Callable[[Any], Any], ask: AskScript, candidate: Any) -> dict[str, Any]:
    """`study` is this worker's copy. It is made to forward, since the objective may reach it by any name."""
    study._storage = _ForwardingStorage(ask)
    study._thread_local.cached_all_trials = None
    study.stop = lambda: ask(("stop",), True)
    trial = _Trial(study, ask)
    try:
        ending = {"value": objective(trial)}
    except optuna.TrialPruned as pruned:
        ending = {"pruned": str(pruned)}
    return ending | {"params": trial.params, "step": trial.last_step, "user_attrs": trial.user_attrs}


class _Trial(optuna.Trial):  # type: ignore[misc]
    """Only sampling and pruning need the script's own trial. The rest goes through the storage."""

    def __init__(self, study: Any, ask: AskScript) -> None:
        self.study, self.storage, self._ask = study, study._storage, ask
        self._cached_frozen_trial = ask(("trial",), False)
        self._cached_frozen_trial.intermediate_values = {}  # an earlier try's, which this one may report again
        self._trial_id = self._cached_frozen_trial._trial_id

    @property
    def last_step(self) -> int | None:
        return max(self._cached_frozen_trial.intermediate_values, default=None)

    def should_prune(self) -> bool:
        return bool(self._ask(("should_prune", self.last_step), True))

    def _suggest(self, name: str, distribution: Any) -> Any:
        frozen = self._cached_frozen_trial
        value = distribution.to_external_repr(self._ask(("suggest", name, distribution), True))
        frozen.distributions.setdefault(name, distribution)
        return frozen.params.setdefault(name, value)


class _ForwardingStorage:
    def __init__(self, ask: AskScript) -> None:
        self._ask = ask

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._ask(("storage", method, args, kwargs), not method.startswith("get_"))
