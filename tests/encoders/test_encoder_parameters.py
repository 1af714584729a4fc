"""Parameter validation, and parameter changes after fitting."""

import numpy as np
import pytest
import scenerec_rs as sr


@pytest.mark.parametrize(
    "settings",
    [
        {"n_words": 0},
        {"assignment": "soft"},
        {"sigma": 0},
        {"sigma": np.nan},
        {"norm": "l3"},
        {"layout": (3, 1)},
        {"layout": 9},
        {"xy": "no"},
        {"features": "sift"},
        {"color": 1},
        {"search": "tree"},
        {"pca_dims": 0},
        {"features__step": (4, 8)},
        {"features__smoothing": 5.0},
        {"max_size": 3},
    ],
)
def test_invalid_parameter_raises_before_images_are_read(settings):
    with pytest.raises(ValueError, match=next(iter(settings)).split("__")[-1]):
        sr.BagOfWords().set_params(**settings).fit(["missing.jpg"])


def test_extraction_parameter_applies_without_refit(photo):
    encoder = sr.BagOfWords(10, norm="none", assignment="hard").fit(photo)
    assert encoder.transform(photo).sum() == len(sr.dense_sift(photo)[0])
    encoder.set_params(features__step=8)
    assert encoder.transform(photo).sum() == len(sr.dense_sift(photo, 8)[0])


@pytest.mark.parametrize(
    "change",
    [{"xy": False}, {"n_words": 5}, {"pca_dims": 9}, {"color": False}, {"color__n_words": 3}],
)
def test_vocabulary_parameter_change_requires_refit(photo, change):
    encoder = sr.BagOfWords(10, color=True).fit(photo)
    encoder.transform(photo)
    encoder.set_params(**change)
    for operation in (lambda: encoder.transform(photo), encoder.to_arrays):
        with pytest.raises(ValueError, match="changed after fitting"):
            operation()
    assert len(encoder.fit(photo).transform(photo)) == 1


def test_fitted_encoder_switches_between_images_and_descriptors(photo):
    descriptors = sr.dense_sift(photo)[1]
    encoder = sr.BagOfWords.from_vocabulary(descriptors[::50])
    expected = encoder.transform([photo])
    actual = encoder.set_params(features="precomputed").transform([descriptors])
    np.testing.assert_allclose(actual, expected, atol=1e-6)

    fitted = sr.BagOfWords(10, features="precomputed", xy=False).fit([descriptors])
    assert fitted.set_params(features=sr.DenseSift()).transform([photo]).shape == (1, 10)
