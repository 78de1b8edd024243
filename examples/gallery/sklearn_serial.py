"""scikit-learn: a randomised search with no `n_jobs`, and so no pool."""

from scipy.stats import loguniform
from sklearn.datasets import load_iris
from sklearn.model_selection import RandomizedSearchCV
from sklearn.svm import SVC

space = {"C": loguniform(0.01, 100), "gamma": loguniform(0.001, 1)}
search = RandomizedSearchCV(SVC(), space, n_iter=40, cv=3, random_state=1)
search.fit(*load_iris(return_X_y=True))
print("best", search.best_score_, search.best_params_)
