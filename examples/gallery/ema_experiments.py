"""EMA Workbench: experiments on a model with uncertain inputs."""

import numpy as np
from ema_workbench import Model, MultiprocessingEvaluator, RealParameter, ScalarOutcome


def harvest(growth=0.0, effort=0.0):
    return {"catch": effort * (1 - effort / (1 + growth))}


if __name__ == "__main__":
    np.random.seed(1)
    model = Model("fishery", function=harvest)
    model.uncertainties = [RealParameter("growth", 0, 1), RealParameter("effort", 0, 1)]
    model.outcomes = [ScalarOutcome("catch")]
    with MultiprocessingEvaluator(model, n_processes=2) as evaluator:
        experiments, outcomes = evaluator.perform_experiments(scenarios=12)
    print("experiments", len(outcomes["catch"]), (outcomes["catch"] >= 0).all())
