"""Top-k scans, against a full sort of the costs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenerec_rs import _core

WORKERS = _core.Workers(2)
COUNTS = st.integers(1, 220)
KERNELS = {
    "linear": np.multiply,
    "intersection": np.minimum,
    "chi2": lambda a, b: 2 * a * b / (a + b),
}


@given(COUNTS, COUNTS, st.sampled_from([1, 5, 48, 130]), COUNTS, st.sampled_from(list(KERNELS)))
def test_nearest_rows(query_count, row_count, width, k, kernel):
    rng, k = np.random.default_rng(row_count), min(k, row_count)
    left, right = (
        rng.uniform(0.1, 1, (rows, width)).astype("f") for rows in (query_count, row_count)
    )
    offsets = rng.normal(size=row_count).astype("f")
    expected = offsets - 2 * KERNELS[kernel](left[:, None].astype(float), right).sum(axis=2)
    rows, costs = _core.find_nearest(kernel, left, right, offsets, k, WORKERS)
    np.testing.assert_allclose(costs, np.sort(expected)[:, :k], atol=1e-3)
    np.testing.assert_allclose(costs, np.take_along_axis(expected, rows, 1), atol=1e-3)


@given(st.integers(1, 5), st.sampled_from([1, 7, 200, 40_000]), st.integers(1, 9), COUNTS)
def test_nearest_bits_breaks_ties_by_lowest_index(query_count, row_count, width, k):
    rng, k = np.random.default_rng(width), min(k, row_count)
    left, right = (
        rng.integers(2**64, size=(n, width), dtype="u8") for n in (query_count, row_count)
    )
    expected = np.bitwise_count(left[:, None] ^ right).sum(axis=2)
    rows, costs = _core.find_nearest_bits(left, right, k, WORKERS)
    np.testing.assert_array_equal(rows, expected.argsort(kind="stable")[:, :k])
    np.testing.assert_array_equal(costs, np.sort(expected)[:, :k])


@pytest.mark.parametrize("k", [0, 4])
def test_out_of_range_k_raises(k):
    bits = np.zeros((3, 2), "u8")
    with pytest.raises(ValueError, match="k must be"):
        _core.find_nearest_bits(bits, bits, k, WORKERS)
