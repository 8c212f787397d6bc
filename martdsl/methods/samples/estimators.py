"""`classify` and `cluster` as scikit-learn estimators."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from martdsl.methods.samples.labels.classes import classify
from martdsl.methods.samples.labels.clusters import cluster
from martdsl.methods.samples.neighbours import NEIGHBORS, Kernel
from martdsl.symbolic.outline import Floats


class _GraphEstimator(BaseEstimator):  # type: ignore[misc]
    n_neighbors: int
    random_state: Any

    def _choices(self) -> tuple[Kernel, int]:
        kernel = Kernel(check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1))
        return kernel, int(check_random_state(self.random_state).randint(2**31 - 1))

    def _scores_at(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return np.asarray(self.scores_.at(validate_data(self, X, reset=False, dtype=float)))

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            warnings.warn(message, stacklevel=3)


class PoissonClassifier(ClassifierMixin, _GraphEstimator):  # type: ignore[misc]
    """Labels every row from a few.

    A row is unlabelled if its label is "" or, as elsewhere in scikit-learn, -1. If that would leave a single class, -1
    is a class too. After `fit`, `transduction_` holds the label of each row.
    """

    def __init__(self, n_neighbors: int = NEIGHBORS, random_state: Any = 0) -> None:
        self.n_neighbors, self.random_state = n_neighbors, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        points, given = validate_data(self, X, y, dtype=float)
        known = np.array([label != "" and label != -1 for label in given.tolist()])
        if len(set(given[known].tolist())) < 2:
            known = np.array([label != "" for label in given.tolist()])
        if not known.any():
            raise ValueError("no row has a label")
        check_classification_targets(given[known])
        labels = np.full(len(points), -1)
        self.classes_, labels[known] = np.unique(given[known], return_inverse=True)
        self.scores_, messages, _ = classify(points, labels, *self._choices())
        self.transduction_ = self.classes_[self.scores_.at(points).argmax(axis=1)]
        self._warn(messages)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Scores that sum to 1. They rank the classes, and are not calibrated."""
        return self._scores_at(X)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        chosen = self._scores_at(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])


class PoissonClustering(ClusterMixin, _GraphEstimator):  # type: ignore[misc]
    """Spectral clustering that also labels new points. With `n_clusters=None` it picks the count, `n_clusters_`."""

    def __init__(self, n_clusters: int | None = None, n_neighbors: int = NEIGHBORS, random_state: Any = 0) -> None:
        self.n_clusters, self.n_neighbors, self.random_state = n_clusters, n_neighbors, random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        points = validate_data(self, X, dtype=float)
        if self.n_clusters is not None:
            check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1, max_val=len(points))
        self.scores_, messages = cluster(points, self.n_clusters, *self._choices())
        self.labels_, self.n_clusters_ = self.scores_.at(points).argmax(axis=1), self.scores_.values.shape[1]
        self._warn(messages)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        return np.asarray(self._scores_at(X).argmax(axis=1))
