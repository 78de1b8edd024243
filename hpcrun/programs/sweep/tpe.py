"""Asking Optuna's TPE sampler for a sweep's next row."""

import contextlib
import warnings
from typing import Any

import optuna
from optuna import distributions as of_optuna

from hpcrun.identity.randomness import derive
from hpcrun.programs.sweep import grids

# A row and its loss. The loss is None while the row runs.
Trial = tuple[dict[str, str], float | None]


def suggest(given: list[str], trials: list[Trial], seed: str) -> dict[str, str]:
    """The row to try after these `trials`. It depends on nothing but the arguments.

    `given` are the values of `--sample`.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: _distribution(*parts) for name, parts in grids.distributions_of(given).items()}
    # A "constant liar" takes the rows that still run for bad ones, and so does not repeat them.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some versions call that experimental
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=1, constant_liar=True, seed=derive(seed) % 2**32
        )
    study = optuna.create_study(sampler=sampler)
    for row, loss in trials:
        with contextlib.suppress(KeyError, ValueError):  # the row lies outside what is sampled now
            study.add_trial(_trial(space, row, loss))
    chosen = study.ask(space).params
    return {name: grids.spelled(chosen[name]) for name in space}


def _distribution(kind: str, words: list[str]) -> Any:
    if kind == "choice":
        return of_optuna.CategoricalDistribution(list(dict.fromkeys(words)))
    if kind == "int":
        return of_optuna.IntDistribution(*map(int, words))
    return of_optuna.FloatDistribution(*map(float, words), log=kind == "loguniform")


def _trial(space: dict[str, Any], row: dict[str, str], loss: float | None) -> Any:
    kinds = {of_optuna.IntDistribution: int, of_optuna.FloatDistribution: float}
    params = {name: kinds.get(type(space[name]), str)(row[name]) for name in space}
    state = optuna.trial.TrialState.RUNNING if loss is None else optuna.trial.TrialState.COMPLETE
    return optuna.trial.create_trial(state=state, value=loss, params=params, distributions=space)
