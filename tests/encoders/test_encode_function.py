"""The `encode` function."""

import numpy as np
import pytest
import scenerec_rs as sr


def test_vocabulary_array_gives_nearest_word_histogram(photo):
    descriptors = sr.dense_sift(photo)[1]
    centers = sr.kmeans(descriptors, 30)
    counts = np.bincount(sr.Codebook(centers).query(descriptors)[0][:, 0], minlength=30)
    features = sr.encode(photo, centers)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, [np.sqrt(counts / counts.sum())], rtol=1e-6)


def test_skipped_image_gives_zero_row(photo, model):
    with pytest.warns(sr.DataWarning, match=r"skipped missing\.jpg"):
        features = sr.encode([photo, "missing.jpg", photo], model, on_error="skip")
    assert features.any(axis=1).tolist() == [True, False, True]


def test_empty_input_gives_empty_features(model):
    assert (
        sr.encode([], model).shape
        == sr.encode(iter([]), model).shape
        == (0, model.classifier_.n_features_in_)
    )


@pytest.mark.parametrize("encoder", [sr.BagOfWords(), sr.SceneClassifier()])
def test_unfitted_encoder_raises(photo, encoder):
    with pytest.raises(ValueError, match="is not fitted"):
        sr.encode(photo, encoder)


def test_model_path_error_suggests_load(photo):
    with pytest.raises(ValueError, match=r"load\('model.npz'\)"):
        sr.encode(photo, "model.npz")
