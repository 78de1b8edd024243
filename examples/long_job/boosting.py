"""One long XGBoost training, with a checkpoint every ten rounds."""

import time

import numpy
import xgboost

import hpcrun

x = numpy.random.default_rng(0).normal(size=(2000, 8))
data = xgboost.DMatrix(x, numpy.sin(x.sum(axis=1)))
# Without `seed_per_iteration`, a booster that was loaded samples other rows than one that never
# stopped.
settings = {"subsample": 0.7, "max_depth": 4, "seed": 1, "seed_per_iteration": True}

first, model = hpcrun.restore((0, None))
for rounds in range(first, 120, 10):
    booster = xgboost.train(settings, data, 10, xgb_model=model)
    model = booster.save_raw()
    time.sleep(0.1)  # stands for more data
    rmse = float(booster.eval(data).rpartition(":")[2])
    hpcrun.report(step=rounds + 10, rmse=rmse)
    hpcrun.checkpoint((rounds + 10, model))
print("RESULT", xgboost.Booster(model_file=model).predict(data).sum(dtype=float))
