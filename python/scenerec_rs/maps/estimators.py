"""Stratified estimators of map accuracy and class area, with the mapped classes as strata.

Equation numbers refer to Olofsson, Foody, Herold, Stehman, Woodcock and Wulder, "Good practices
for estimating area and assessing accuracy of land change", 2014.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_Z_95 = 1.96
# A smaller stratum has no variance estimate, and gets the maximum variance of a proportion.
MIN_SAMPLE_COUNT, _MAX_VARIANCE = 2, 0.25


class Estimate(NamedTuple):
    """An estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


class StratifiedEstimates(NamedTuple):
    """The lists have one item per class. An accuracy is None if its class has no sample."""

    accuracy: Estimate
    users_accuracies: list[Estimate | None]
    producers_accuracies: list[Estimate | None]
    areas: list[Estimate]
    proportions: NDArray[np.float64]


def compute_estimates(
    counts: NDArray[np.float64],
    mapped_areas: NDArray[np.float64],
    sample_counts: NDArray[np.float64] | None = None,
) -> StratifiedEstimates:
    """Estimate from square `counts`, with mapped classes in rows and reference classes in columns.

    `sample_counts` is the number of independent samples in each row, by default its sum. A row
    without counts is excluded from the accuracies, keeps its mapped area, and widens the intervals.
    """
    row_sums, total_area = counts.sum(axis=1), mapped_areas.sum()
    sizes, is_sampled = row_sums if sample_counts is None else sample_counts, row_sums > 0
    weights = mapped_areas / total_area
    rates = counts / np.where(is_sampled, row_sums, 1)[:, None]
    rate_variances = np.where(
        sizes[:, None] >= MIN_SAMPLE_COUNT,
        rates * (1 - rates) / np.maximum(sizes - 1, 1)[:, None],
        _MAX_VARIANCE,
    )
    proportions = weights[:, None] * rates  # Equation 4.
    variances = weights[:, None] ** 2 * rate_variances
    shares, share_variances = proportions.sum(axis=0), variances.sum(axis=0)  # Equations 9 and 10.
    divisors = np.where(shares > 0, shares, 1)
    producers = proportions.diagonal() / divisors
    producer_variances = (  # Equation 7.
        (1 - producers) ** 2 * variances.diagonal()
        + producers**2 * (share_variances - variances.diagonal())
    ) / divisors**2
    areas = (shares + weights * ~is_sampled) * total_area
    indices = range(len(counts))
    return StratifiedEstimates(
        _make_estimate(proportions.trace() / shares.sum(), variances.trace()),  # Equations 1 and 5.
        [
            _make_estimate(rates[i, i], rate_variances[i, i]) if is_sampled[i] else None
            for i in indices
        ],
        [
            _make_estimate(producers[i], producer_variances[i]) if shares[i] else None
            for i in indices
        ],
        [_make_estimate(areas[i], share_variances[i] * total_area**2, total_area) for i in indices],
        proportions,
    )


def _make_estimate(value: float, variance: float, max_value: float = 1) -> Estimate:
    margin = _Z_95 * variance**0.5
    return Estimate(*np.clip([value, value - margin, value + margin], 0, max_value).tolist())
