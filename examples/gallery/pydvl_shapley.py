"""pyDVL: the Shapley value of each training point, from random permutations."""

from joblib import parallel_config
from pydvl.valuation import (
    Dataset,
    ModelUtility,
    PermutationSampler,
    ShapleyValuation,
    SupervisedScorer,
)
from pydvl.valuation.stopping import MaxUpdates
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

if __name__ == "__main__":
    train, test = Dataset.from_sklearn(
        load_iris(), train_size=9, random_state=1, stratify_by_target=True
    )
    utility = ModelUtility(KNeighborsClassifier(1), SupervisedScorer("accuracy", test, default=0.0))
    valuation = ShapleyValuation(utility, PermutationSampler(seed=1), MaxUpdates(10))
    with parallel_config(n_jobs=2):
        valuation.fit(train)
    print("the values add up to", valuation.result.values.sum().round(4))
