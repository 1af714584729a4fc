"""One-vs-all linear SVMs by coordinate descent in the dual, a batch of rows at a time.

With signs y, each class has w = Σ a x, where 0 <= y a <= C. A step sets one sample's a to
clip(a + (y - w.x) / x.x), for every class at once. Within a batch, w.x is kept current through
the batch's Gram matrix, so w itself is read and updated by two matrix products.

Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
linear SVM", ICML 2008. The averaging is from Shalev-Shwartz and Zhang, "Stochastic dual coordinate
ascent methods for regularized loss minimization", JMLR 2013.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _core
from .._base.checks import Floats
from .._base.progress import Advance
from .calibration import Scores, Targets
from .disk_rows import DiskTable, Rows

# A batch of n rows costs as much in its Gram matrix as n classes do, so the batch size is the class
# count, clipped to these bounds.
_BATCH_SIZE_BOUNDS = (48, 256)
_MAX_BATCH_VALUES = 1 << 25
# The intercept is the weight of a constant feature whose square is this fraction of the variance.
_INTERCEPT_VARIANCE_FRACTION = 0.1
# Weights updated per matrix product; bounds the temporary array.
_MAX_UPDATE_VALUES = 1 << 21


class Hyperplanes(NamedTuple):
    """Each class's weights and intercept, for mean-centred features."""

    coef: Floats
    intercepts: Scores


def split_batches(
    rows: Rows, indices: Targets, batch_size: int = _BATCH_SIZE_BOUNDS[1]
) -> Iterator[Targets]:
    batch_size = max(1, min(batch_size, _MAX_BATCH_VALUES // rows.shape[1]))
    return (indices[start : start + batch_size] for start in range(0, len(indices), batch_size))


class DualDescent:
    """Solver state. Each call of `run` is warm-started from the previous one."""

    def __init__(
        self, rows: Rows, targets: Targets, duals: DiskTable, mean: Floats, variance: float
    ) -> None:
        self.rows, self.targets, self.duals, self.mean = rows, targets, duals, mean
        self.intercept_scale = _INTERCEPT_VARIANCE_FRACTION * variance
        class_fractions = np.bincount(targets) / len(targets)
        self.hyperplanes = Hyperplanes(
            np.zeros((len(class_fractions), len(mean)), np.float32), 2 * class_fractions - 1
        )
        self.batch_size = int(np.clip(len(class_fractions), *_BATCH_SIZE_BOUNDS))
        self.random = np.random.default_rng(0)

    def run(self, indices: Targets, C: float, epoch_count: int, advance: Advance) -> Hyperplanes:
        """Run `epoch_count` epochs over `indices`; return the last half's mean iterate."""
        coef, intercepts = (
            np.zeros_like(self.hyperplanes.coef),
            np.zeros_like(self.hyperplanes.intercepts),
        )
        iterate_count = 0
        for remaining_epochs in reversed(range(epoch_count)):
            for batch in split_batches(
                self.rows, self.random.permutation(indices), self.batch_size
            ):
                self._update_batch(batch, C)
                if remaining_epochs < math.ceil(epoch_count / 2):
                    coef += self.hyperplanes.coef
                    intercepts += self.hyperplanes.intercepts
                    iterate_count += 1
            advance(1)
        coef /= iterate_count
        return Hyperplanes(coef, intercepts / iterate_count)

    def _update_batch(self, batch: Targets, C: float) -> None:
        coef, intercepts = self.hyperplanes
        features, duals = self.rows[batch], self.duals[batch]
        features -= self.mean
        is_member = self.targets[batch, None] == np.arange(len(coef))
        residuals = 2.0 * is_member - 1 - features @ coef.T - intercepts
        # Skip samples with zero duals that are outside every class's margin.
        is_active = ((duals != 0) | ((residuals > 0) == is_member)).any(axis=1)
        if not is_active.all():
            batch, features, duals = batch[is_active], features[is_active], duals[is_active]
            residuals = residuals[is_active]
        gram = (features @ features.T).astype(np.float64) + self.intercept_scale
        steps = _core.sweep_dual_coordinates(gram, residuals, duals, self.targets[batch], C)
        self.duals[batch] = duals + steps
        intercepts += self.intercept_scale * steps.sum(axis=0)
        weights, width = steps.T.astype(np.float32), 1 + _MAX_UPDATE_VALUES // len(coef)
        for start in range(0, coef.shape[1], width):
            coef[:, start : start + width] += weights @ features[:, start : start + width]
