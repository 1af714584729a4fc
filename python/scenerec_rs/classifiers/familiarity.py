"""Out-of-distribution (OOD) scores, and the confidence cap that depends on them.

Two signals are standardised and added: the top class score, and the kNN similarity (the mean cosine
to the nearest training samples, minus a fraction of their local densities). Familiarity is the
fraction of training images with a lower out-of-fold sum, so it is a conformal p-value.

Breunig, Kriegel, Ng and Sander, "LOF: identifying density-based local outliers", 2000; Bates,
Candès, Lei, Romano and Sesia, "Testing for outliers with conformal p-values", 2023.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats
from .._base.named_arrays import Arrays
from ..arrays import Codebook
from .calibration import Scores, Targets

# An image with familiarity below this is reported as unfamiliar.
OOD_THRESHOLD = 0.05
_NEIGHBOR_COUNT, _DENSITY_WEIGHT = 5, 0.7
# Reference samples stored per class, and the bounds on their total count.
_SAMPLES_PER_CLASS, _SAMPLE_COUNT_BOUNDS = 10, (1000, 4000)
# The confidence cap is piecewise linear in `familiarity / cap_scale`, with these knots. At 0 it is
# `_MIN_CAP_FRACTION` of the way from uniform to 1; `_CAPS` are its values at the other knots.
_CAP_KNOTS, _CAPS, _MIN_CAP_FRACTION = (0, 0.05, 0.125, 1, 1.25), (0.72, 0.83, 0.895, 1), 0.3
# `cap_scale` is the largest candidate that keeps the mean out-of-fold confidence within
# `_MAX_CONFIDENCE_LOSS` of the accuracy or the uncapped confidence, whichever is higher.
_CAP_SCALES, _MAX_CONFIDENCE_LOSS = np.linspace(0.1, 0.7, 25), 0.035


def sample_balanced(targets: Targets, candidates: Targets) -> Targets:
    """Return a bounded, sorted subset of the `candidates` indices, balanced across classes."""
    shuffled = np.random.default_rng(0).permutation(candidates)
    ordered = shuffled[np.argsort(targets[shuffled], kind="stable")]
    ranks = np.arange(len(ordered)) - np.searchsorted(targets[ordered], targets[ordered])
    count = np.clip(_SAMPLES_PER_CLASS * (targets.max() + 1), *_SAMPLE_COUNT_BOUNDS)
    return np.sort(ordered[np.argsort(ranks, kind="stable")[:count]])


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """Reference samples as int8, and each one's mean cosine to its nearest neighbours."""

    samples: NDArray[np.int8]
    densities: Floats

    @classmethod
    def fit(cls, features: Floats, groups: Targets) -> Self:
        max_magnitudes = np.abs(features).max(axis=1, keepdims=True).clip(1e-30)
        samples = np.rint(features / max_magnitudes * 127).astype(np.int8)
        normalized = _normalize_rows(samples)
        return cls(
            samples,
            _find_out_of_group_neighbors(normalized, groups, normalized, groups)[1].mean(axis=1),
        )

    def compute_similarity(self, features: Floats, n_jobs: int | None) -> Scores:
        normalized, k = _normalize_rows(features), min(_NEIGHBOR_COUNT, len(self.samples) - 1)
        neighbors, squared_distances = self._codebook.query(normalized, k, n_jobs=n_jobs)
        return self._subtract_densities(
            neighbors, (np.vecdot(normalized, normalized)[:, None] + 1 - squared_distances) / 2
        )

    def compute_out_of_fold_similarity(
        self, features: Floats, groups: Targets, sample_groups: Targets
    ) -> Scores:
        """Compute the kNN similarity of training samples, excluding neighbours in their group."""
        return self._subtract_densities(
            *_find_out_of_group_neighbors(
                _normalize_rows(features), groups, _normalize_rows(self.samples), sample_groups
            )
        )

    def _subtract_densities(self, neighbors: NDArray[Any], cosines: NDArray[Any]) -> Scores:
        return np.asarray(
            (cosines - _DENSITY_WEIGHT * self.densities[neighbors]).mean(axis=1), float
        )

    @cached_property
    def _codebook(self) -> Codebook:
        return Codebook(_normalize_rows(self.samples))

    def __reduce__(self) -> Any:
        return Neighborhood, (self.samples, self.densities)


def _normalize_rows(rows: NDArray[Any]) -> Floats:
    rows = rows.astype(np.float32)
    return np.asarray(rows / np.sqrt(np.vecdot(rows, rows)).clip(1e-20)[:, None])


def _find_out_of_group_neighbors(
    queries: Floats, groups: Targets, samples: Floats, sample_groups: Targets
) -> tuple[Targets, Floats]:
    """Return the indices and cosines of each query's nearest `samples` in other groups.

    If there are too few, the query's minimum cosine fills the remaining entries.
    """
    cosines, is_same_group = queries @ samples.T, groups[:, None] == sample_groups
    cosines = np.where(
        is_same_group, cosines.min(axis=1, keepdims=True) - np.float32(1e-6), cosines
    )
    k = min(_NEIGHBOR_COUNT, len(samples) - 1)
    neighbors = np.argpartition(-cosines, k - 1, axis=1)[:, :k]
    return neighbors, np.take_along_axis(cosines, neighbors, 1)


def compute_ood_signals(knn_similarity: Scores, scores: Scores | None) -> Scores:
    """Return the kNN similarity and the centred top score (0 if `scores` is None) as columns."""
    top_scores = (
        np.zeros(len(knn_similarity))
        if scores is None
        else scores.max(axis=1) - scores.mean(axis=1)
    )
    return np.column_stack([knn_similarity, top_scores])


@dataclass(frozen=True, eq=False)
class OodCalibration:
    """Maps OOD signals to familiarity, and familiarity to a confidence cap."""

    weights: Scores
    # The empirical quantiles: sorted weighted sums of the out-of-fold signals.
    levels: Scores
    # At or below this familiarity, every probability is less than 0.9.
    cap_scale: Scores

    @classmethod
    def fit(cls, signals: Scores, probabilities: Scores | None, targets: Targets) -> Self:
        """Fit to the out-of-fold `signals`, `probabilities` and `targets` of the same images."""
        stds = signals.std(axis=0)
        weights = np.where(stds > 1e-9, 1 / stds.clip(1e-9), [1.0, 0.0])
        levels, cap_scale = np.sort(signals @ weights), _CAP_SCALES[0]
        if probabilities is not None:
            familiarity = cls(weights, levels, np.array(cap_scale)).compute_familiarity(signals)
            accuracy = np.mean(probabilities.argmax(axis=1) == targets)
            min_confidence = max(accuracy, probabilities.max(axis=1).mean()) - _MAX_CONFIDENCE_LOSS
            for candidate in _CAP_SCALES:
                smoothed = cls(weights, levels, np.array(candidate)).smooth_probabilities(
                    probabilities, familiarity
                )
                cap_scale = (
                    candidate if smoothed.max(axis=1).mean() >= min_confidence else cap_scale
                )
        return cls(weights, levels, np.array(cap_scale))

    def compute_familiarity(self, signals: Scores) -> Scores:
        knots = np.r_[self.levels[0] - 1, self.levels, self.levels[-1] + 1]
        weighted = (signals * self.weights).sum(axis=1)
        return np.asarray(np.interp(weighted, knots, np.linspace(0, 1, len(knots))))

    def smooth_probabilities(self, probabilities: Scores, familiarity: Scores) -> Scores:
        """Interpolate each row towards uniform until its maximum is at most the confidence cap."""
        uniform = 1 / probabilities.shape[1]
        min_cap = uniform + _MIN_CAP_FRACTION * (1 - uniform)
        caps = np.interp(familiarity / self.cap_scale, _CAP_KNOTS, [min_cap, *_CAPS])
        excess = (probabilities.max(axis=1) - uniform).clip(1e-12)
        mix_weights = np.minimum((caps - uniform) / excess, 1)[:, None]
        return np.asarray(mix_weights * probabilities + (1 - mix_weights) * uniform)

    def to_arrays(self) -> Arrays:
        return {"weights": self.weights, "levels": self.levels, "reach": self.cap_scale}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        calibration = cls(*(arrays[key].astype(float) for key in ("weights", "levels", "reach")))
        if (
            calibration.weights.shape != (2,)
            or calibration.cap_scale.ndim
            or not calibration.cap_scale > 0
        ):
            raise ValueError(
                f"familiarity calibration has weights of shape {calibration.weights.shape} and "
                f"reach={calibration.cap_scale}, expected shape (2,) and a positive scalar"
            )
        return calibration
