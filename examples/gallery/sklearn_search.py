"""scikit-learn: a randomised search with `n_jobs`."""

from scipy.stats import loguniform
from sklearn.datasets import load_iris
from sklearn.model_selection import RandomizedSearchCV
from sklearn.svm import SVC

space = {"C": loguniform(0.01, 100), "gamma": loguniform(0.001, 1)}
search = RandomizedSearchCV(SVC(), space, n_iter=5, cv=3, n_jobs=2, random_state=1)
search.fit(*load_iris(return_X_y=True))
print("best", search.best_score_, search.best_params_)
