"""Benchmarks of single pipeline stages, with target speedups."""

import forests
import numpy as np
import peers
import pytest
import scenerec_rs as sr
from comparison import compare, get_target, grid
from kmeans_peer import start_kmeans_peer
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture


def time_sift(implementation, measure, *arguments):
    result = (
        measure(sr.dense_sift, *arguments, n_jobs=1)
        if implementation == "ours"
        else measure(peers.compute_sift, *arguments)
    )
    assert result[1].shape[1] == 128


@compare("cyvlfeat", target=get_target(20, 18))
def test_dense_sift(implementation, measure, image):
    time_sift(implementation, measure, image, 4, 4, "flat")


@grid(
    step_and_bin=[(1, 2), (1, 32), (3, 16), (5, 7), (7, 32), (11, 25), (16, 2)],
    window=["flat", "gaussian"],
)
@compare("cyvlfeat", target=10)
def test_dense_sift_geometry(implementation, measure, image, step_and_bin, window):
    time_sift(implementation, measure, image, *step_and_bin, window)


@grid(step_and_bin=[(4, 4), (7, 32)])
@compare("cyvlfeat", target=10)
def test_dense_sift_12_megapixels(implementation, measure, image, step_and_bin, is_timed):
    large = np.pad(image, ((0, 2744), (0, 3744)), "symmetric") if is_timed else image
    time_sift(implementation, measure, large, *step_and_bin, "flat")


def time_search(implementation, measure, points, centers, k):
    codebook = sr.Codebook(centers)
    if implementation == "ours":
        words = measure(codebook.query, points, k, n_jobs=1)[0]
    else:
        words = measure(peers.make_flat_index(centers).search, points.astype(np.float32), k)[1]
    assert np.mean(words == codebook.query(points, k)[0]) > 0.99


@compare("faiss", target=4.5)
def test_nearest_of_800_words(implementation, measure, descriptors, vocabularies):
    time_search(implementation, measure, descriptors, vocabularies[800], 1)


@grid(words=[50, 200, 800, 5000], k=[1, 5])
@compare("faiss", target=2.2)
def test_nearest_words(implementation, measure, descriptors, vocabularies, words, k):
    time_search(implementation, measure, descriptors, vocabularies[words], k)


@grid(recall=[0.7, 0.95])
@compare("VLFeat", "FLANN", target=2)
def test_kd_forest_of_5000_words(
    implementation, measure, descriptors, vocabularies, recall, is_timed
):
    points = descriptors[:: 1 if is_timed else 20].astype(np.float32)
    measure(forests.tune_for_recall(implementation, vocabularies[5000], points, recall), points)


def compute_inertia(points, centers):
    return sr.Codebook(centers).query(points)[1].sum(dtype=float)


@pytest.fixture(scope="module")
def lloyd_inertia(sample):
    lloyd = KMeans(800, init="random", n_init=1, max_iter=20, tol=0, random_state=0).fit(sample)
    return compute_inertia(sample, lloyd.cluster_centers_)


@compare("SuperKMeans", target=get_target(2.9, 2), threads=2, rounds=7)
def test_kmeans(implementation, measure, sample, lloyd_inertia, is_timed, tmp_path):
    if implementation != "ours":
        if not is_timed:
            pytest.skip("SuperKMeans requires its Python 3.13 environment")
        with start_kmeans_peer(sample, tmp_path) as train:
            measure(train)
        return
    centers = measure(sr.kmeans, sample, 800, n_jobs=2)
    if is_timed:
        assert compute_inertia(sample, centers) < 1.006 * lloyd_inertia


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@compare("scikit-learn", target=get_target(13, 11), threads=2, rounds=7)
def test_gmm(implementation, measure, sample, project_to_64):
    points, em_options = project_to_64(sample), {"max_iter": 10, "tol": 0, "random_state": 0}
    if implementation == "ours":
        measure(sr.fit_gmm, points, 128, n_jobs=2, **em_options)
    else:
        # The cheapest initialisation, so that only EM is timed. `fit_gmm` includes k-means.
        init_options = {"init_params": "random_from_data", "reg_covar": 1.0}
        measure(
            GaussianMixture(128, covariance_type="diag", **init_options, **em_options).fit, points
        )


@compare("NumPy", target=2.5)
def test_fisher_vector(implementation, measure, sample, descriptors, project_to_64):
    gmm, points = (
        sr.fit_gmm(project_to_64(sample), 128, max_iter=10, variance_floor=1e-3),
        project_to_64(descriptors),
    )
    vector = (
        measure(sr.fisher_vector, points, gmm, n_jobs=1)
        if implementation == "ours"
        else measure(peers.make_fisher_encoder(gmm), points)
    )
    assert vector @ sr.fisher_vector(points, gmm) > 0.999


@compare("Pillow + cyvlfeat + faiss", target=9, threads=2, rounds=7)
def test_files_to_histograms(implementation, measure, files, vocabularies):
    centers = vocabularies[800]
    if implementation == "ours":
        features = measure(sr.encode, files, centers, n_jobs=2)
    else:
        with peers.HistogramPool(centers) as pool:
            features = measure(pool.encode, files)
    assert features[0] @ sr.encode(files[0], centers)[0] > 0.99
