"""200 quick fits on 100 MB of data."""

import numpy
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

X = numpy.random.default_rng(0).random((125_000, 100))
GridSearchCV(Ridge(), {"alpha": numpy.logspace(-3, 3, 40)}, n_jobs=2, refit=False).fit(
    X, X.sum(axis=1)
)
