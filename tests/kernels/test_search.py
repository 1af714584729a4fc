import naive
import numpy as np
import pytest
import scenerec_rs as sr
from hypothesis import given
from hypothesis import strategies as st

DISTRIBUTIONS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "bytes": lambda random, shape: random.integers(0, 256, shape),
    "many ties": lambda random, shape: random.integers(0, 2, shape),
    "far from zero": lambda random, shape: 1e4 + random.normal(size=shape),
    "outliers": lambda random, shape: random.standard_cauchy(shape),
    "decaying spectrum": lambda random, shape: (
        random.normal(size=shape) * 0.9 ** np.arange(shape[1])
    ),
    "tiny": lambda random, shape: 1e-12 * random.normal(size=shape),
    "huge": lambda random, shape: 1e13 * random.normal(size=shape),
}


def assert_exact(codebook, points, k):
    """Compare `query` with brute force. Return whether sketch-based pruning was exercised."""
    indices, squared = codebook.query(points, k)
    get_sketch_count = codebook._index.sketched_parts
    initial_count = get_sketch_count()
    if codebook._forest is None and len(codebook.centers) > 300:
        # Pruning starts after 2**24 point-word comparisons and must not change the results.
        codebook.query(np.resize(points, (2**24 // len(codebook.centers) + 1, points.shape[1])))
        initial_count = get_sketch_count()
        np.testing.assert_array_equal(codebook.query(points, k), (indices, squared))
    expected = naive.compute_squared_distances(points, codebook.centers)
    np.testing.assert_allclose(squared, np.sort(expected)[:, :k], rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(expected, indices, 1), squared, rtol=1e-5)
    assert (np.diff(np.sort(indices)) > 0).all()
    return get_sketch_count() > initial_count


@pytest.mark.parametrize("search", ["exact", "kdtree"])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@given(word_count=st.integers(1, 600), width=st.integers(1, 140), k=st.integers(1, 20))
def test_search_agrees_with_brute_force(search, distribution, word_count, width, k):
    random = np.random.default_rng(word_count)
    centers, points = (
        DISTRIBUTIONS[distribution](random, (n, width)).astype(np.float32) for n in (word_count, 29)
    )
    assert_exact(sr.Codebook(centers, search), points, min(k, word_count))


@pytest.mark.parametrize("search", ["exact", "kdtree"])
@pytest.mark.parametrize("k", [1, 2, 5, 700])
def test_search_is_exact_on_sift(data, photo, search, k):
    sample = np.vstack([sr.dense_sift(path)[1] for path in data.train.paths[::4]])
    codebook = sr.Codebook(sr.kmeans(sample, 700), search)
    assert assert_exact(codebook, sr.dense_sift(photo)[1], k) == (search == "exact" and k <= 2)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("word_count", "k"), [(500, 1), (2600, 1), (2600, 5)])
def test_pruning_is_exact_for_out_of_distribution_points(random, distribution, word_count, k):
    centers = (
        DISTRIBUTIONS[distribution](random, (word_count, 12)) @ random.normal(size=(12, 100)) / 10
    ).astype("f")
    near = centers[:60] * (1 + 1e-3 * random.normal(size=(60, 100)))
    points = np.vstack([near, DISTRIBUTIONS[distribution](random, (30, 100))], dtype="f")
    assert assert_exact(sr.Codebook(centers), points, k), "no sketch was used"


def test_nearly_equal_words_are_distinguished(random):
    centers = np.vstack(
        [random.normal(size=(1, 128)) + 1e-4 * random.normal(size=(500, 128)), 50 * np.eye(128)]
    )
    assert_exact(sr.Codebook(centers), centers[:500:7].astype(np.float32), 2)


def test_forest_recall_increases_with_max_comparisons(data, photo):
    centers = sr.kmeans(np.vstack([sr.dense_sift(path)[1] for path in data.train.paths[::4]]), 500)
    points = sr.dense_sift(photo)[1]
    expected = sr.Codebook(centers).query(points)[0]
    forests = [sr.Codebook(centers, "kdtree", max_comparisons=limit) for limit in (1, 30, 200, 500)]
    recalls = [np.mean(forest.query(points)[0] == expected) for forest in forests]
    assert recalls[0] < recalls[1] < recalls[2] <= recalls[3] == 1
    assert recalls[2] > 0.85
    assert (np.diff(np.sort(forests[0].query(points, 5)[0])) > 0).all()
