"""Kernels, and the squared distances k(x, x) + k(y, y) - 2 k(x, y) that they induce.

In float32 that difference cancels when rows are much nearer to each other than to zero.
`compute_distances` subtracts the rows first, so it keeps its relative precision.

The kernels for histograms are those of Vedaldi and Zisserman, "Efficient additive kernels via
explicit feature maps", PAMI 2012.
"""

import numpy as np

from .. import _core
from .._base.checks import Floats, as_floats, make_workers
from .calibration import Scores

_BLOCK_VALUES = 1 << 20
# Histograms are ill-conditioned if their distances are below this fraction of their sums, where
# float32 retains four digits. `_TEST_ROW_COUNT` rows are tested.
_MIN_RELATIVE_DISTANCE, _TEST_ROW_COUNT = 1e-3, 8


def compute_similarities(kernel: str, left: Floats, right: Floats, n_jobs: int | None) -> Floats:
    left, right = as_floats("features", left, 2), as_floats("features", right, 2)
    return _core.compute_similarities(kernel, left, right, make_workers(n_jobs))


def compute_distances(kernel: str, left: Floats, right: Floats, n_jobs: int | None) -> Floats:
    """Return the squared distance between each row of `left` and each row of `right`."""
    left, right = as_floats("features", left, 2), as_floats("features", right, 2)
    return _core.compute_distances(kernel, left, right, make_workers(n_jobs))


def is_ill_conditioned(kernel: str, histograms: Floats) -> bool:
    # abs() leaves the error for negative values to the kernel computation.
    sample = np.abs(histograms[np.linspace(0, len(histograms) - 1, _TEST_ROW_COUNT, dtype=np.intp)])
    mean_distance = compute_distances(kernel, sample[:1], sample, 1).mean()
    return bool(mean_distance < _MIN_RELATIVE_DISTANCE * sample[0].sum())


def compute_histogram_kernel(
    kernel: str, left: Floats, right: Floats, n_jobs: int | None, exact: bool
) -> Scores:
    """Return the float64 kernel matrix; `exact` derives it from distances, for precision."""
    pairwise = (compute_distances if exact else compute_similarities)(kernel, left, right, n_jobs)
    values, block_size = np.empty(pairwise.shape), 1 + _BLOCK_VALUES // len(right)
    right_sums = right.sum(axis=1, dtype=np.float64) if exact else 0.0
    # Convert in blocks, so that Ctrl-C is handled promptly.
    for start in range(0, len(left), block_size):
        block = slice(start, start + block_size)
        if exact:
            left_sums = left[block].sum(axis=1, dtype=np.float64, keepdims=True)
            values[block] = (left_sums + right_sums - pairwise[block]) / 2
        else:
            values[block] = pairwise[block]
    return values
