"""Input validation, dtype handling and pickling of the array API."""

import pickle

import numpy as np
import pytest
import scenerec_rs as sr
from scenerec_rs import _core

CENTERS = np.arange(24.0).reshape(4, 6)
GMM = sr.Gmm(CENTERS, np.ones((4, 6)), [0.25] * 4)
CALLS_WITH_VOCABULARY = [
    lambda points: sr.Codebook(CENTERS).query(points)[1],
    lambda points: sr.Codebook(CENTERS, "kdtree").query(points)[1],
    lambda points: sr.fisher_vector(points, GMM),
    lambda points: sr.vlad(points, CENTERS),
]
CALLS = [
    *CALLS_WITH_VOCABULARY,
    lambda points: sr.kmeans(points, 3),
    lambda points: sr.fit_gmm(points, 3).means,
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, -1e20])
def test_invalid_value_error_reports_row(random, call, value):
    points = random.normal(size=(9000, 6))
    points[8765, 2] = value
    with pytest.raises(_core.DataError, match="row 8765 contains NaN, infinity"):
        call(points)


@pytest.mark.parametrize("call", CALLS)
def test_result_is_independent_of_dtype_and_memory_layout(random, call):
    points = random.integers(0, 30, (100, 6), np.uint8)
    unaligned = np.frombuffer(b"\0" + points.astype("f").tobytes(), "f", offset=1).reshape(100, 6)
    strided = np.repeat(points, 2, axis=0)[::2]
    for variant in (
        points.astype(">f8"),
        np.asfortranarray(points),
        strided,
        unaligned,
        points.tolist(),
    ):
        np.testing.assert_array_equal(call(variant), call(points))


@pytest.mark.parametrize("call", CALLS_WITH_VOCABULARY)
def test_width_mismatch_error_reports_both_widths(call):
    with pytest.raises(_core.DataError, match=r"width is 5.*expects 6"):
        call(np.ones((3, 5)))


@pytest.mark.parametrize("fit", [sr.kmeans, sr.fit_gmm])
def test_fewer_points_than_clusters_raises(fit):
    with pytest.raises(
        ValueError, match=r"cluster count 10 exceeds the point count 4.*fewer clusters"
    ):
        fit(CENTERS, 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sr.dense_sift(CENTERS, step=0), "step must be .* got 0"),
        (lambda: sr.dense_sift(CENTERS, bin_size=2.5), "bin_size must be .* got 2.5"),
        (lambda: sr.dense_sift(CENTERS, window="box"), "window must be .* got 'box'"),
        (lambda: sr.dense_sift(CENTERS, n_jobs=0), "n_jobs"),
        (lambda: sr.kmeans(CENTERS[0], 1), "2-D"),
        (lambda: sr.kmeans(CENTERS, 2, random_state=-1), "random_state"),
        (lambda: sr.Codebook(CENTERS).query(CENTERS, 5), "word count .4., got 5"),
        (lambda: sr.Codebook(CENTERS, max_comparisons=2), "requires search='kdtree'"),
        (lambda: sr.Codebook(CENTERS[:0]), "number of words"),
        (lambda: sr.Gmm(CENTERS, 0 * CENTERS, [0.25] * 4), "variances must be positive"),
        (lambda: sr.Gmm(CENTERS, 1 + CENTERS, [1] * 4), "sum to 1"),
        (lambda: sr.Gmm(CENTERS, 1 + CENTERS, [1]), "weights length 4"),
        (lambda: sr.fisher_vector(CENTERS[:0], GMM), "no descriptors"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: sr.Codebook(CENTERS * np.nan),
        lambda: sr.Gmm(CENTERS * np.nan, 1 + CENTERS, [0.25] * 4),
        lambda: sr.Codebook(CENTERS).query(CENTERS, 5),
        lambda: sr.dense_sift(np.zeros((20, 20), np.uint8), step=2000),
    ],
)
def test_invalid_vocabulary_or_parameter_is_not_a_data_error(call):
    with pytest.raises(ValueError, match=r"NaN|got 5|limit") as error_info:
        call()
    assert not isinstance(error_info.value, _core.DataError)


def test_empty_query_returns_empty_result():
    assert sr.Codebook(CENTERS).query(CENTERS[:0], 2)[0].shape == (0, 2)


def test_codebooks_and_mixtures_pickle():
    codebook, gmm = pickle.loads(pickle.dumps((sr.Codebook(CENTERS, "kdtree"), GMM)))
    assert codebook.query(CENTERS)[0].ravel().tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(sr.fisher_vector(CENTERS, gmm), sr.fisher_vector(CENTERS, GMM))
