"""An ordinary scikit-learn search, which knows nothing of hpcrun. Run it with --adopt."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

X, y = load_digits(return_X_y=True)
search = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [1e-4, 1e-3]}, n_jobs=-1).fit(X, y)
print("RESULT", search.best_params_, round(search.best_score_, 4))
