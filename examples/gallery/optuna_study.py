"""Optuna: a study with a pruner."""

import optuna


def objective(trial):
    x = trial.suggest_float("x", -5, 5)
    for step in range(3):
        trial.report((x - 1) ** 2 + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return (x - 1) ** 2


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))
study.optimize(objective, n_trials=15)
print("best", study.best_value, study.best_params)
