import numpy as np
import pytest
import scenerec_rs as sr
from helpers import compute_cosine


@pytest.mark.parametrize("assignment", ["kernel", "uncertainty", "plausibility"])
@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("sigma", [5e-324, 1e-20, 1e-3, 10, None, 1e5, 1e300])
def test_soft_assignment_trains_at_every_sigma(data, assignment, k, sigma):
    settings = {"assignment": assignment, "n_neighbors": k, "sigma": sigma, "samples_per_image": 30}
    model = sr.SceneClassifier(sr.BagOfWords(20, features=sr.DenseSift(8), **settings))
    model.fit(data.train.paths, data.train.labels)
    np.testing.assert_allclose(
        np.linalg.norm(sr.encode(data.test.paths, model), axis=1), 1, rtol=1e-5
    )
    assert np.isfinite(model.predict_proba(data.test.paths)).all()
    assert sigma is not None or model.score(data.test.paths, data.test.labels) > 0.6


@pytest.mark.parametrize("encoder_class", [sr.BagOfWords, sr.Vlad, sr.FisherVector])
@pytest.mark.parametrize("width", [3, 200])
def test_precomputed_descriptors_support_any_shape(random, encoder_class, width):
    labels = [0, 1] * 10
    offsets = [10 * random.integers(4, size=(random.integers(20, 60), 1)) for _ in labels]
    descriptor_sets = [
        random.normal(offset + label, 1, (len(offset), width))
        for offset, label in zip(offsets, labels, strict=True)
    ]
    model = sr.SceneClassifier(
        encoder_class(12 if encoder_class is sr.BagOfWords else 4, features="precomputed")
    ).fit(descriptor_sets[:10], labels[:10])
    assert model.predict(descriptor_sets[10:]).tolist() == labels[10:]
    with pytest.raises(ValueError, match=rf"image 0: .* width is 7.* expects {width}"):
        model.predict([np.ones((5, 7))])
    with pytest.raises(ValueError, match=r"same column count, got \[(3, 7|7, 200)\]"):
        model.fit([*descriptor_sets[:9], np.ones((5, 7))], labels[:10])


def test_mirror_parameter_gives_flip_invariance(data, photo):
    # At this width the grid is symmetric.
    image, settings = (
        photo[:, :189],
        {"features": sr.DenseSift(root=True), "color": False, "samples_per_image": 200},
    )
    settings |= {"extra": (), "min_size": None, "max_size": None}
    encoders = [
        sr.FisherVector(8, mirror=mirror, **settings).fit(data.train.paths)
        for mirror in (True, False)
    ]
    invariant_cosine, baseline_cosine = (
        compute_cosine(*encoder.transform([image, image[:, ::-1]])) for encoder in encoders
    )
    assert invariant_cosine > 0.99 > 0.9 > baseline_cosine


def test_color_channel_separates_classes_of_equal_luminance(random):
    def make_tinted_image(label):
        texture = random.uniform(0.3, 0.7, (64, 64, 1))
        return texture + np.array([0.2, -0.102, 0]) * (2 * label - 1)

    labels = [0, 1] * 30
    images = [make_tinted_image(label) for label in labels]
    color_accuracy, grey_accuracy = (
        sr.SceneClassifier(sr.FisherVector(16, color=color))
        .fit(images[:20], labels[:20])
        .score(images[20:], labels[20:])
        for color in (True, False)
    )
    assert color_accuracy > 0.95 > 0.7 > grey_accuracy


def test_extra_channels_are_concatenated_with_equal_norms(data, tmp_path):
    extra = [sr.Channel(sr.LocalColor(8, size), 3, size) for size in (4, 8)]
    encoder = sr.Vlad(4, color=False, extra=extra, xy=False, layout=None, samples_per_image=50)
    model = sr.SceneClassifier(encoder).fit(data.train.paths, data.train.labels)
    model.save(tmp_path / "model.npz")
    features = sr.encode(data.test.paths[0], sr.load(tmp_path / "model.npz"))[0]
    assert len(features) == 4 * 46 + 3 * 4 + 3 * 8
    squared_norms = [block @ block for block in np.split(features, [4 * 46, 4 * 46 + 3 * 4])]
    assert squared_norms == pytest.approx([1 / 3] * 3, rel=1e-4)
