"""k nearest neighbours.

Cover and Hart, "Nearest neighbor pattern classification", IEEE Transactions on Information Theory
1967.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, as_floats, check_choice, check_integer, make_workers
from .._base.errors import SettingError
from .._base.named_arrays import Arrays
from .._base.text import format_count
from ..storage.registry import register
from . import calibration
from .base import ScoringClassifier
from .calibration import Scores, Targets
from .kernels import compute_distances

_KERNELS = {"euclidean": "linear", "chi2": "chi2", "intersection": "intersection"}
_CALIBRATION_SAMPLES = 500
_BLOCK_VALUES = 1 << 22


@register("Knn")
class Knn(ScoringClassifier):
    """k-nearest-neighbour classifier with calibrated probabilities.

    The `k` nearest training samples vote. A tie goes to the class with the nearest sample.

    Parameters
    ----------
    k : int, default=5
        Number of neighbours, at most the number of training samples. It can be changed after `fit`.
    metric : {"euclidean", "chi2", "intersection"}, default="euclidean"
        "chi2" and "intersection" are the distances that those kernels induce. They require
        non-negative features, such as histograms.
    n_jobs : int or None, default=-1
        Number of threads; -1 uses every core. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    n_features_in_ : int
        Number of features seen in `fit`.
    samples_ : ndarray of shape (n_samples, n_features)
        Training features, as float32.
    targets_ : ndarray of shape (n_samples,)
        Each training sample's index into `classes_`.
    """

    _SAVED_ATTRIBUTES: ClassVar = {
        "samples_": "samples_",
        "targets_": "targets_",
        "sharpness_": "inverse_temperature_",
    }
    _FIT_PARAMETERS = ("metric",)

    def __init__(self, k: int = 5, metric: str = "euclidean", *, n_jobs: int | None = -1) -> None:
        self.k = k
        self.metric = metric
        self.n_jobs = n_jobs

    def check_settings(self) -> None:
        check_integer("k", self.k)
        check_choice("metric", self.metric, _KERNELS)

    def train_on_array(self, features: Floats, targets: Targets, groups: Targets) -> None:
        self._reset_fit()
        self._check_k(len(features))
        self.samples_, self.targets_ = features, targets
        self._groups = groups
        self.inverse_temperature_ = self._fit_inverse_temperature()
        self._calibrated_k = self.k

    def compute_scores(self, features: Floats) -> Scores:
        self._check_fit_parameters()
        self._check_k(len(self.samples_))
        return self._count_votes(self._find_neighbors(features, self.k))

    def compute_smooth_scores(self, features: Floats) -> Scores:
        """Return minus the distance to each class's nearest sample, as votes are discontinuous."""
        self._check_fit_parameters()
        order = np.argsort(self.targets_)
        class_starts = np.unique(self.targets_[order], return_index=True)[1]
        scores = np.empty((len(features), len(class_starts)))
        block_size = 1 + _BLOCK_VALUES // len(order)
        for start in range(0, len(features), block_size):
            block = slice(start, start + block_size)
            distances = compute_distances(
                _KERNELS[self.metric], features[block], self.samples_, self.n_jobs
            )
            scores[block] = -np.minimum.reduceat(distances[:, order], class_starts, axis=1)
        return scores

    def compute_probabilities(self, scores: Scores) -> Scores:
        self._update_calibration()
        return super().compute_probabilities(scores)

    def to_arrays(self) -> Arrays:
        self._update_calibration()
        return super().to_arrays()

    def restore(self, arrays: Arrays, classes: NDArray[Any], feature_count: int) -> None:
        super().restore(arrays, classes, feature_count)
        self._calibrated_k, self._groups = self.k, np.arange(len(self.targets_))

    def _check_k(self, sample_count: int) -> None:
        if check_integer("k", self.k) > sample_count:
            raise SettingError(
                "k", f"is {self.k}, more than the {format_count(sample_count, 'training sample')}"
            )

    def _update_calibration(self) -> None:
        """Recalibrate if `k` changed after `fit`; no other fitted state depends on it."""
        self._check_fit_parameters()
        if self.k != self._calibrated_k:
            self._check_k(len(self.samples_))
            self.inverse_temperature_, self._calibrated_k = self._fit_inverse_temperature(), self.k

    def _fit_inverse_temperature(self) -> float:
        """Fit the inverse temperature to the leave-one-group-out votes of a subsample."""
        row_count, groups = len(self.samples_), self._groups
        query_indices = np.arange(0, row_count, 1 + row_count // _CALIBRATION_SAMPLES)
        max_group_size = int(np.bincount(groups).max())
        if not (k := min(self.k, row_count - max_group_size)):
            return 1.0
        neighbors = self._find_neighbors(self.samples_[query_indices], k + max_group_size)
        out_of_group = [
            row[groups[row] != groups[query]][:k]
            for query, row in zip(query_indices, neighbors, strict=True)
        ]
        fitted = calibration.calibrate(
            self._count_votes(np.array(out_of_group)), self.targets_, query_indices, False
        )
        self.out_of_fold_ = fitted.out_of_fold
        return fitted.inverse_temperature

    def _find_neighbors(self, features: Floats, k: int) -> Targets:
        """Return the indices of each row's `k` nearest samples, nearest first."""
        queries = as_floats("features", features, 2)
        samples = as_floats("samples", self.samples_, 2)
        kernel = _KERNELS[self.metric]
        indices, _ = _core.find_neighbors(kernel, queries, samples, k, make_workers(self.n_jobs))
        return indices.astype(np.intp)

    def _count_votes(self, neighbors: Targets) -> Scores:
        """Return vote fractions plus a tie-break term, from neighbours sorted nearest first."""
        neighbor_targets, (row_count, k) = self.targets_[neighbors], neighbors.shape
        rows = np.arange(row_count)[:, None]
        votes, tie_break = np.zeros((2, row_count, self.targets_.max() + 1))
        np.add.at(votes, (rows, neighbor_targets), 1)
        np.maximum.at(tie_break, (rows, neighbor_targets), 0.1 / np.arange(1, k + 1))
        return np.asarray((votes + tie_break) / k)
