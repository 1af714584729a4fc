"""Out-of-distribution detection and the confidence cap."""

from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from hypothesis import given
from hypothesis import strategies as st
from scenerec_rs.classifiers.familiarity import Neighborhood, OodCalibration
from scenerec_rs.datasets.synthetic import CLASSES, draw_scene
from sklearn.linear_model import LogisticRegression


def draw_scenes(count_per_class, seed):
    random = np.random.default_rng(seed)
    labels = [label for label in CLASSES for _ in range(count_per_class)]
    return [np.asarray(draw_scene(label, random)) for label in labels], labels


def draw_ood_images(count=12):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:144, :192]
    rings = (np.hypot(x - a, y - b) / c for a, b, c in random.uniform(2, [192, 144, 5], (count, 3)))
    return [(128 + 100 * np.sin(item)).astype("B") for item in rings]


@pytest.fixture(scope="module")
def trained_model():
    images, labels = draw_scenes(24, 0)
    labels[3], labels[100] = "road", "forest"
    return sr.SceneClassifier(sr.FisherVector(16, samples_per_image=100)).fit(images, labels)


@pytest.mark.parametrize("glance", [True, False])
def test_familiarity_is_calibrated_and_caps_ood_confidence(trained_model, tmp_path, glance):
    trained_model.save(tmp_path / "m.npz")
    model, in_distribution = (
        sr.load(tmp_path / "m.npz").set_params(glance=glance),
        draw_scenes(24, 1)[0],
    )
    familiarity = model.familiarity(in_distribution)
    assert np.mean(familiarity < 0.05) < 0.12
    assert np.median(familiarity) == pytest.approx(0.5, abs=0.15)
    assert model.familiarity(draw_ood_images()).max() < 0.05
    probabilities = model.predict_proba(draw_ood_images())
    assert probabilities.max() < 0.85
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(
        model.classes_[probabilities.argmax(1)], model.predict(draw_ood_images())
    )
    assert model.familiarity(in_distribution[7:8]) == familiarity[7]
    if glance:
        np.testing.assert_array_equal(familiarity, trained_model.familiarity(in_distribution))


@pytest.mark.parametrize("classifier", ["knn", LogisticRegression()], ids=str)
def test_every_classifier_supports_familiarity(data, classifier):
    model = sr.SceneClassifier(sr.BagOfWords(30, samples_per_image=50), classifier, on_error="skip")
    model.fit(data.train.paths, data.train.labels)
    assert (
        model.familiarity(draw_ood_images()).mean() < model.familiarity(data.test.paths).mean() / 2
    )
    with pytest.warns(sr.DataWarning, match="skipped"):
        assert model.familiarity(["missing.jpg"]).tolist() == [0]


def test_knn_similarity_matches_the_formula(random):
    samples, queries = random.random((2, 20, 40), "f") - 0.3
    left, right = (
        item / np.linalg.norm(item, axis=1, keepdims=True) for item in (queries, samples)
    )
    densities = np.sort(right @ right.T)[:, -6:-1].mean(axis=1)
    neighbors = np.argsort(left @ right.T)[:, -5:]
    expected = (np.take_along_axis(left @ right.T, neighbors, 1) - 0.7 * densities[neighbors]).mean(
        axis=1
    )
    actual = Neighborhood.fit(samples, np.arange(20)).compute_similarity(queries, 1)
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@given(st.integers(2, 30), st.floats(0.1, 0.7), st.integers(0, 99))
def test_smoothing_preserves_the_top_class_and_never_raises_confidence(
    class_count, cap_scale, seed
):
    random = np.random.default_rng(seed)
    calibration = OodCalibration(np.ones(2), np.zeros(1), np.array(cap_scale))
    before, familiarity = random.dirichlet([0.2] * class_count, 50), random.random(50)
    after = calibration.smooth_probabilities(before, familiarity)
    assert (after.argmax(axis=1) == before.argmax(axis=1)).all()
    assert (after.max(axis=1) <= before.max(axis=1) + 1e-12).all()
    assert (after[familiarity <= cap_scale] < 0.9).all()
    np.testing.assert_allclose(after.sum(axis=1), 1)


def test_incorrect_labels_are_the_first_label_issues(trained_model):
    assert {item[:3] for item in trained_model.suspects_[:2]} == {
        (3, "road", "city"),
        (100, "forest", "road"),
    }


def test_coverage_counts_images_above_the_threshold(model, data):
    result = sr.evaluate(model, data.test.paths, data.test.labels)
    top = model.predict_proba(data.test.paths).max(axis=1)
    is_correct = model.predict(data.test.paths) == data.test.labels
    row = result.summary()["coverage"]["probability"][1]
    assert row == {
        "threshold": 0.7,
        "kept": np.mean(top >= 0.7),
        "accuracy": is_correct[top >= 0.7].mean(),
    }


def test_a_version_1_model_has_no_familiarity(scenerec):
    old, image = (
        Path(__file__).parents[1] / "fixtures" / name for name in ("v1_bow.npz", "city.png")
    )
    with pytest.raises(ValueError, match="train it again"):
        sr.load(old).familiarity([image])
    assert scenerec("predict", old, image).out.endswith(",\n")
    assert (
        "train it again" in scenerec("predict", old, image, "--min-familiarity", 0.1, status=1).err
    )
