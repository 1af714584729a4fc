"""Agreement with VLFeat itself, on real images if SCENEREC_DATA is set."""

import os
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import compute_cosine

sift = pytest.importorskip("cyvlfeat.sift")
fisher = pytest.importorskip("cyvlfeat.fisher")
vlad = pytest.importorskip("cyvlfeat.vlad")


@pytest.fixture(scope="module")
def images(data):
    data_directory = os.environ.get("SCENEREC_DATA")
    real_paths = (
        data_directory and sorted(Path(data_directory).glob("scene15/train/*/*.jpg"))[::300]
    )
    paths = real_paths or data.train.paths[::7]
    crops = [(140, 180), (141, 179), (143, 160), (130, 191), (144, 192)]
    return [
        sr.read_image(path)[:height, :width]
        for path, (height, width) in zip(paths, crops, strict=False)
    ]


@pytest.mark.parametrize("window", ["flat", "gaussian"])
@pytest.mark.parametrize("step", [1, 3, 4, 7, 16])
@pytest.mark.parametrize("size", [2, 3, 4, 8, 13, 32])
def test_dense_sift(images, window, step, size):
    for image in images:
        frames, descriptors = sr.dense_sift(image, step, size, window)
        expected_frames, expected = sift.dsift(image, step=step, size=size, fast=window == "flat")
        np.testing.assert_array_equal(frames, expected_frames[:, ::-1])
        assert np.mean(np.abs(descriptors.astype(int) - expected) <= 1) >= 0.999


@pytest.fixture(scope="module")
def descriptor_sets(images):
    return [sr.dense_sift(image, 2)[1].astype(np.float32) for image in images]


@pytest.mark.parametrize("improved", [False, True])
def test_fisher_vector(descriptor_sets, improved):
    gmm = sr.fit_gmm(np.vstack(descriptor_sets), 32, max_iter=10, variance_floor=1e-3)
    model = [np.array(array) for array in (gmm.means, gmm.variances, gmm.weights)]
    for points in descriptor_sets:
        actual, expected = (
            sr.fisher_vector(points, gmm, improved),
            fisher.fisher(points, *model, improved=improved),
        )
        assert compute_cosine(actual, expected) >= 0.9999
        assert np.linalg.norm(actual) == pytest.approx(np.linalg.norm(expected), rel=1e-3)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("per_word", [False, True])
def test_vlad(descriptor_sets, signed, per_word):
    centers = sr.kmeans(np.vstack(descriptor_sets), 32)
    for points in (points[::3].copy() for points in descriptor_sets):
        assignments = np.eye(32, dtype=np.float32)[sr.Codebook(centers).query(points)[0][:, 0]]
        expected = vlad.vlad(
            points, centers, assignments, square_root=signed, normalize_components=per_word
        )
        assert (
            compute_cosine(
                sr.vlad(points, centers, signed_root=signed, per_word=per_word), expected
            )
            >= 0.9999
        )
