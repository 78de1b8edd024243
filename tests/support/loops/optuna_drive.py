"""Optuna in-memory TPE through drive; the candidate is (number, params), never the Trial."""

import hpcrun
import optuna
from witness import cost

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Search:
    def __init__(self):
        self.study, self.asked = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=2)), 0

    def ask(self):
        if self.asked == 80:
            return None
        self.asked += 1
        t = self.study.ask()
        return t.number, {k: t.suggest_float(k, -3, 3) for k in "abc"}

    def tell(self, c, y):
        self.study.tell(c[0], y)


s = hpcrun.drive(Search, lambda c: cost(list(c[1].values())), ordered=True, in_flight=2)
print(
    "RESULT", repr((s.study.best_value, s.study.best_params, sum(t.value for t in s.study.trials)))
)
