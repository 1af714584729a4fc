"""Least-squares SVMs on a Gram matrix, with exact out-of-fold scores from one inverse.

With H the inverse of K + I / C, minus its intercept component, the duals are a = H y. Leaving
a group g out changes its scores from y to y - inv(H[g, g]) a[g].

Suykens and Vandewalle, "Least squares support vector machine classifiers", 1999; An, Liu and
Venkatesh, "Fast cross-validation algorithms for least squares support vector machine and kernel
ridge regression", 2007.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._base.checks import Floats
from .calibration import (
    MIN_LOSS_DECREASE,
    Calibration,
    Scores,
    Targets,
    assign_folds,
    calibrate,
    can_be_held_out,
)

# Candidate values of 1 / C in search order, in units of the sample variance.
_RIDGES = (0.03, 0.3, 2.0, 10.0, 50.0)
_MAX_STRATIFIED_GROUPS = 4


class Solution(NamedTuple):
    """C, a row of duals and an intercept for each class, and the out-of-fold calibration."""

    C: float
    duals: Scores
    intercepts: Scores
    calibration: Calibration


def solve(
    gram: Floats | Scores, targets: Targets, groups: Targets, ridge: float, balance: bool = True
) -> Solution:
    """Solve for a centred `gram`. `ridge` is 1 / C in units of the sample variance."""
    variance = float(gram.diagonal().mean())
    variance = variance if variance > 1e-30 else 1.0
    system = np.divide(gram, variance, dtype=np.float32)
    system.flat[:: len(system) + 1] += ridge
    # The transposes are Fortran-ordered, so LAPACK works in place.
    factor = lapack.spotrf(system.T, lower=True, overwrite_a=True)[0]
    # The inverse is root @ root.T. Only its diagonal blocks are needed, so it is never formed.
    inverse_factor = lapack.strtri(factor, lower=True, overwrite_c=True)[0].T
    signed_targets = np.where(targets[:, None] == np.arange(targets.max() + 1), 1, -1).astype(
        np.float32
    )
    inverse_row_sums = inverse_factor @ inverse_factor.sum(axis=0)
    intercepts = inverse_row_sums @ signed_targets / inverse_row_sums.sum()
    duals, scores = (
        inverse_factor @ (inverse_factor.T @ (signed_targets - intercepts)),
        signed_targets.astype(np.float64),
    )
    is_tested = can_be_held_out(targets, groups)
    groups_per_class = len(np.unique(groups)) // signed_targets.shape[1]
    if 2 <= groups_per_class <= _MAX_STRATIFIED_GROUPS:
        # With few groups per class, leaving out one group biases its class's scores downwards.
        # Stratified folds remove one group from every class instead.
        groups = assign_folds(targets, groups_per_class, groups=groups)
    order = np.flatnonzero(is_tested)[np.argsort(groups[is_tested], kind="stable")]
    group_sizes = np.bincount(groups[order])[groups[order]]
    for size in np.unique(group_sizes):
        rows = order[group_sizes == size].reshape(-1, size)
        factors, totals = inverse_factor[rows], inverse_row_sums[rows][:, :, None]
        blocks = factors @ factors.mT - totals * totals.mT / inverse_row_sums.sum()
        scores[rows] -= np.linalg.solve(blocks, duals[rows])
    test_indices = np.flatnonzero(is_tested)
    calibration = calibrate(scores[test_indices], targets, test_indices, balance)
    return Solution(1 / (ridge * variance), duals.T / variance, intercepts, calibration)


def search_ridge(
    gram: Floats | Scores, targets: Targets, groups: Targets, balance: bool
) -> Solution:
    """Increase the ridge while that lowers the out-of-fold log loss."""
    best = solve(gram, targets, groups, _RIDGES[0], balance)
    for ridge in _RIDGES[1:]:
        trial = solve(gram, targets, groups, ridge, balance)
        if trial.calibration.loss > best.calibration.loss - MIN_LOSS_DECREASE:
            break
        best = trial
    return best
