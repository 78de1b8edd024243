"""An Optuna search whose trials resume in mid-training."""

import time

import numpy as np
import optuna

import hpcrun

optuna.logging.set_verbosity(optuna.logging.WARNING)
X = np.random.normal(size=(200, 5))
y = X @ np.arange(5) + np.random.normal(0, 0.1, 200)


def train(trial):
    first_epoch, weights = hpcrun.restore((0, np.zeros(5)))
    for epoch in range(first_epoch, 10):
        batch = np.random.choice(len(X), trial["batch"])
        weights -= trial["rate"] * X[batch].T @ (X[batch] @ weights - y[batch]) / len(batch)
        time.sleep(0.02)  # stands for a long epoch
        hpcrun.checkpoint((epoch + 1, weights))
    return float(np.mean((X @ weights - y) ** 2))


class Search:
    def __init__(self):
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))

    def ask(self):
        if len(self.study.trials) == 20:
            return None
        trial = self.study.ask()  # it holds the whole study, so only its numbers make the candidate
        rate = trial.suggest_float("rate", 1e-3, 1, log=True)
        batch = trial.suggest_int("batch", 4, 64)
        return {"number": trial.number, "rate": rate, "batch": batch}

    def tell(self, trial, loss):
        self.study.tell(trial["number"], loss)


study = hpcrun.drive(Search, train, ordered=True, in_flight=4).study
print("RESULT", study.best_value, study.best_params)
