import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image


@pytest.mark.parametrize(
    "encoder", [sr.FisherVector(8, layout=None, xy=False), sr.BagOfWords(50, xy=False)]
)
def test_evidence_is_highest_in_the_half_with_the_label(data, encoder):
    model = sr.SceneClassifier(encoder.set_params(samples_per_image=200)).fit(
        data.train.paths, data.train.labels
    )
    city, forest = (np.asarray(Image.open(data.train.paths[index])) for index in (0, 12))
    for label, side in (("city", 0), ("forest", 1)):
        result = sr.heat_map(model, np.hstack([city, forest]), label)
        assert np.argmax([half.sum() for half in np.hsplit(result.evidence, 2)]) == side
    assert result.picture.width > 2 * result.picture.height


def test_the_heat_map_explains_the_prediction_by_default(data, photo):
    model = sr.SceneClassifier(sr.TinyImage(), "knn").fit(data.train.paths, data.train.labels)
    assert sr.heat_map(model, photo).label == model.predict(photo)[0]


def test_word_patches_match_their_words():
    stripes = np.tile(np.arange(64) // 4 % 2, (64, 1)).astype(bool)
    images = [stripes, stripes.T]
    encoder = sr.BagOfWords(2, features=sr.DenseSift(8), xy=False, assignment="hard").fit(images)
    patches = sr.word_patches(encoder, images, per_word=2).astype(float)
    vertical, horizontal = encoder.transform(images).argmax(axis=1)
    assert patches[vertical, 0].std(axis=0).max() == patches[horizontal, 0].std(axis=1).max() == 0
    assert patches[:, 0].std(axis=(1, 2, 3)).min() > 50
    assert (patches[:, 1] == 255).all()


def test_a_knn_model_has_positive_evidence(data):
    model = sr.SceneClassifier(sr.BagOfWords(30, samples_per_image=50), "knn")
    model.fit(data.train.paths, data.train.labels)
    assert all(sr.heat_map(model, path).evidence.max() > 0 for path in data.test.paths[::10])
