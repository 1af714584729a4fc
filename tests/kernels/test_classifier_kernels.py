"""Distances, nearest neighbours and the dual coordinate sweep, against float64."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenerec_rs import _core

WORKERS = _core.Workers(2)
COUNTS = st.integers(1, 110)
KERNELS = st.sampled_from(["linear", "chi2", "intersection"])


@given(COUNTS, COUNTS, st.sampled_from([1, 5, 48, 800]), COUNTS, KERNELS, st.sampled_from([0, 1e5]))
def test_distances_and_neighbors(query_count, sample_count, width, k, kernel, offset):
    rng, k = np.random.default_rng(sample_count), min(k, sample_count)
    queries, samples = (
        (rng.normal(size=(count, width)).clip(0) + offset).astype("f")
        for count in (query_count, sample_count)
    )
    distances = _core.compute_distances(kernel, queries, samples, WORKERS)
    expected = naive.compute_distances(kernel, queries, samples)
    np.testing.assert_allclose(distances, expected, rtol=2e-6)
    indices, costs = _core.find_neighbors(kernel, queries, samples, k, WORKERS)
    np.testing.assert_array_equal(indices, distances.argsort(kind="stable")[:, :k])
    np.testing.assert_array_equal(costs, np.sort(distances)[:, :k])


@given(st.integers(0, 60), st.integers(1, 20), st.sampled_from([0.01, 1, 100]))
def test_dual_coordinate_sweep(sample_count, class_count, penalty):
    rng = np.random.default_rng(sample_count)
    features, weights = rng.normal(size=(sample_count, 9)), rng.normal(size=(class_count, 9))
    targets = rng.integers(class_count, size=sample_count)
    signs = np.where(targets[:, None] == np.arange(class_count), 1.0, -1.0)
    duals = signs * penalty * rng.choice([0, 0.5, 1], signs.shape)
    gram, residuals = features @ features.T, signs - features @ weights.T
    steps = _core.sweep_dual_coordinates(gram, residuals, duals, targets, penalty)
    expected = naive.sweep_dual_coordinates(features, weights, duals, signs, penalty)
    np.testing.assert_allclose(steps, expected, atol=1e-10)


def test_mismatched_shapes_raise():
    rows, table, targets = np.ones((4, 3), "f"), np.ones((4, 2)), np.zeros(4, np.intp)
    for function, arguments, message in [
        (_core.compute_distances, ("linear", rows, rows.T.copy(), WORKERS), "feature count is 3"),
        (_core.compute_distances, ("chi2", -rows, rows, WORKERS), "histograms"),
        (_core.find_neighbors, ("linear", rows, rows.T.copy(), 1, WORKERS), "row length is 3"),
        (_core.find_neighbors, ("linear", rows, rows, 5, WORKERS), "k must be"),
        (_core.sweep_dual_coordinates, (np.eye(3), table, table, targets, 1), "gram has 9"),
        (_core.sweep_dual_coordinates, (np.eye(4), table, table[1:], targets, 1), "duals has 6"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(*arguments)
