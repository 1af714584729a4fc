import pickle

import naive
import numpy as np
import pytest
import scenerec_rs as sr
from scenerec_rs import _core
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture


@pytest.fixture(scope="module")
def sift(data):
    return np.vstack([sr.dense_sift(path, 8)[1] for path in data.train.paths]).astype(np.float32)


def make_blobs(random, count, spread):
    centers = spread * random.normal(size=(count, 12))
    noise = random.normal(size=(count * 150, 12)) * random.uniform(0.5, 1.5, 12)
    return centers, (np.repeat(centers, 150, axis=0) + noise).astype(np.float32)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_kmeans_finds_separate_blobs(random, count):
    centers, points = make_blobs(random, count, 30)
    assert naive.compute_squared_distances(centers, sr.kmeans(points, count)).min(1).max() < 1


def test_kmeans_inertia_matches_scikit_learn(sift):
    inertia = sr.Codebook(sr.kmeans(sift, 50)).query(sift)[1].sum()
    assert inertia < 1.01 * KMeans(50, random_state=0).fit(sift).inertia_


def test_no_cluster_stays_empty_among_repeated_points(random):
    points = np.vstack([np.zeros((50_000, 4)), random.normal(size=(60, 4))])
    assert len(np.unique(sr.Codebook(sr.kmeans(points, 50)).query(points)[0])) == 50


@pytest.mark.parametrize("distinct_count", [1, 3])
def test_too_few_distinct_points_warn_and_stay_finite(distinct_count):
    points = np.repeat(np.arange(distinct_count), 400).reshape(-1, 4)
    with pytest.warns(sr.DataWarning, match=f"only {distinct_count} distinct points? for 8"):
        assert set(sr.kmeans(points, 8).ravel()) == set(range(distinct_count))
    with pytest.warns(sr.DataWarning, match="distinct"):
        gmm = sr.fit_gmm(points, 8)
    assert gmm.variances.min() > 0
    assert np.isfinite(sr.fisher_vector(points, gmm)).all()


@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (5, 0), (200, 0), (5, 1e4)])
def test_gmm_likelihood_matches_scikit_learn(random, spread, offset):
    points = make_blobs(random, 8, spread)[1] + np.float32(offset)
    reference = GaussianMixture(8, covariance_type="diag", tol=1e-4, random_state=0).fit(
        points.astype(float)
    )
    assert (
        naive.compute_log_likelihood(points, sr.fit_gmm(points, 8))
        > reference.score(points.astype(float)) - 0.02
    )


@pytest.mark.parametrize("width", [1, 2, 20])
@pytest.mark.parametrize("variance_floor", [1e-6, 1e-2])
@pytest.mark.parametrize(("separation", "outlier_count"), [(1e4, 0), (1e4, 1), (20, 1), (20, 3)])
def test_cluster_separation_and_outliers_do_not_inflate_variances(
    random, width, variance_floor, separation, outlier_count
):
    clusters = [center + random.normal(size=(2000, width)) for center in (0, separation)]
    points = np.vstack([*clusters, np.full((outlier_count, width), 1e6)])
    gmm = sr.fit_gmm(points, 2 + bool(outlier_count), variance_floor=variance_floor)
    np.testing.assert_allclose(gmm.variances[gmm.weights > 0.1], np.ones((2, width)), rtol=0.15)


def test_clusters_that_share_a_component_do_not_inflate_the_others(random):
    clusters = [center + random.normal(size=(1000, 2)) for center in (0, 1e4, 1e5)]
    gmm = sr.fit_gmm(np.vstack([*clusters, [[1e8, 1e8]]]), 3)
    np.testing.assert_allclose(gmm.variances[np.argsort(gmm.weights)[1]], 1, rtol=0.15)


def test_variance_floor_is_per_dimension(random):
    points = random.normal(size=(4000, 2)) * [1, 1e3] + np.repeat([[0, 0], [1e5, 0]], 2000, axis=0)
    np.testing.assert_allclose(sr.fit_gmm(points, 2).variances, [[1, 1e6]] * 2, rtol=0.15)


def test_variance_floor_is_a_fraction_of_the_total_variance(random):
    points = np.vstack([random.normal(size=(1000, 8)), np.full((3000, 8), 3)])
    gmm = sr.fit_gmm(points, 4, variance_floor=1e-2, tol=1e-2)
    np.testing.assert_allclose(gmm.variances.min(0), 1e-2 * points.var(0), rtol=1e-3)


@pytest.mark.filterwarnings("error")
def test_kmeans_reports_convergence(sift):
    centers, iteration_count = sr.kmeans(sift, 20, return_n_iter=True)
    assert 2 < iteration_count < 100
    np.testing.assert_array_equal(sr.kmeans(sift, 20, max_iter=iteration_count), centers)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert sr.kmeans(sift, 20, max_iter=2, return_n_iter=True)[1] == 2


@pytest.mark.filterwarnings("error")
def test_gmm_reports_convergence(random):
    points = make_blobs(random, 4, 1)[1]
    gmm = sr.fit_gmm(points, 4)
    assert gmm.converged_
    assert 2 < gmm.n_iter_ < 100
    assert sr.fit_gmm(points, 4, max_iter=gmm.n_iter_).converged_
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        unconverged = pickle.loads(pickle.dumps(sr.fit_gmm(points, 4, max_iter=2)))
    assert (unconverged.n_iter_, unconverged.converged_) == (2, False)


def test_one_component_is_the_mean_and_variance(sift):
    gmm = sr.fit_gmm(sift, 1)
    np.testing.assert_allclose(gmm.means[0], sift.mean(0, dtype=float), rtol=1e-4)
    np.testing.assert_allclose(gmm.variances[0], sift.var(0, dtype=float), rtol=1e-4)


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_diagonalises_the_covariance(sift, whiten):
    mean, axes, _ = _core.fit_pca(sift, 20, whiten, None, _core.Workers(2))
    variances = np.linalg.eigvalsh(np.cov(sift.T, bias=True))[::-1][:20]
    scaled = (sift - mean) @ axes.T / (1 if whiten else np.sqrt(variances))
    np.testing.assert_allclose(scaled.T @ scaled / len(sift), np.eye(20), atol=1e-3)


def test_pca_axes_are_symmetric_or_antisymmetric_under_flip(sift):
    flip_permutation = sr.DenseSift(8, 4).make_extractor().mirror()
    _, axes, is_antisymmetric = _core.fit_pca(sift, 20, False, flip_permutation, _core.Workers(2))
    assert 0 < is_antisymmetric.sum() < 20
    np.testing.assert_allclose(
        axes[:, flip_permutation], np.where(is_antisymmetric[:, None], -axes, axes), atol=1e-6
    )


@pytest.mark.parametrize("encoder_class", [sr.BagOfWords, sr.Vlad, sr.FisherVector])
def test_results_are_independent_of_n_jobs(data, photo, encoder_class):
    large = np.tile(photo, (8, 3, 1))
    results = []
    for n_jobs in (1, 2, 7):
        encoder = encoder_class(24, samples_per_image=500, max_size=None, n_jobs=n_jobs).fit(
            data.train.paths
        )
        results.append(
            [encoder.vocabulary_, encoder.transform(data.test.paths), encoder.transform(large)]
        )
    for other in results[1:]:
        for expected, actual in zip(results[0], other, strict=True):
            np.testing.assert_array_equal(actual, expected)
    reseeded = encoder.set_params(random_state=1).fit(data.train.paths)
    assert not np.array_equal(reseeded.vocabulary_, results[0][0])
