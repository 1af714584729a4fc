"""Behaviour of `SceneClassifier()` that must not depend on its tuned constants."""

import csv
import io
import json
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import copy
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs._base.estimator import get_settings
from scenerec_rs.cli import main
from scipy.ndimage import gaussian_filter
from sklearn.frozen import FrozenEstimator

FIXTURES = Path(__file__).parents[1] / "fixtures"
SIDE = 56
Y, X = np.mgrid[:SIDE, :SIDE]


def quantize_with_noise(values, random, noise=0.03):
    return (255 * (values + random.normal(0, noise, values.shape)).clip(0, 1)).astype(np.uint8)


def draw_stripes(random, degrees, period=8):
    angle = np.radians(degrees + random.uniform(-5, 5))
    phase = (X * np.cos(angle) + Y * np.sin(angle)) / (period * random.uniform(0.9, 1.1))
    return 0.5 + 0.3 * np.sin(2 * np.pi * (phase + random.random()))


def draw_smooth_noise(random, sigma=2):
    values = gaussian_filter(random.normal(size=(SIDE, SIDE)), sigma)
    return 0.5 + 0.15 * values / values.std()


def draw_plaid(random, degrees, period=8):
    return (draw_stripes(random, degrees, period) + draw_stripes(random, degrees + 90, period)) / 2


def draw_patch(random, row, column):
    inside = (row == Y * 3 // SIDE) & (column == X * 3 // SIDE)
    return np.where(inside, draw_plaid(random, 0, 5), draw_smooth_noise(random, 4))


def draw_tinted(random, tint):
    """Add `tint` without changing the luma."""
    return draw_smooth_noise(random)[:, :, None] + (tint - np.dot(tint, [0.299, 0.587, 0.114]))


FLIPPED_PAIR = [lambda r: draw_stripes(r, 40), lambda r: draw_stripes(r, 40)[:, ::-1]]
ROTATED_PAIR = [lambda r: draw_stripes(r, 0), lambda r: np.rot90(draw_stripes(r, 0))]
ANY_ANGLE = [
    lambda r: draw_stripes(r, r.uniform(0, 180), 6),
    lambda r: draw_stripes(r, r.uniform(0, 180), 14),
    lambda r: draw_plaid(r, r.uniform(0, 180), 9),
    lambda r: draw_smooth_noise(r, 1),
    lambda r: draw_smooth_noise(r, 4),
]
HUES = [lambda r, tint=tint: draw_tinted(r, tint) for tint in 0.15 * np.eye(3)]


def draw_dataset(generators, counts, seed=0, noise=0.03):
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(generators)), counts)
    return [
        quantize_with_noise(generators[label](random), random, noise) for label in labels
    ], labels


def compute_recalls(model, generators, count=20):
    images, labels = draw_dataset(generators, count, seed=99)
    return np.bincount(labels, model.predict(images) == labels) / count


@pytest.mark.parametrize(
    "other_classes", [[], ANY_ANGLE[2:] + HUES[:2]], ids=["two classes", "seven classes"]
)
@pytest.mark.parametrize("pair", [FLIPPED_PAIR, ROTATED_PAIR], ids=["flip", "90-degree rotation"])
def test_classes_that_differ_only_in_orientation(pair, other_classes):
    model = sr.SceneClassifier().fit(*draw_dataset(pair + other_classes, 20))
    assert compute_recalls(model, pair + other_classes)[:2].mean() >= 0.95, model.chosen_


def test_textures_at_any_angle_select_rotation_invariance():
    model = sr.SceneClassifier().fit(*draw_dataset(ANY_ANGLE, 10))
    assert model.encoder_.is_rotation_invariant
    assert "rotation invariance on, spatial layout off, flip invariance " in model.chosen_
    assert model.chosen_.startswith(f"working size {model.encoder_.max_size}, ")
    assert compute_recalls(model, ANY_ANGLE).mean() >= 0.95


@pytest.mark.parametrize(
    "generators",
    [
        HUES,
        [lambda r: draw_patch(r, 0, 1), lambda r: draw_patch(r, 2, 1)],
        [lambda r: draw_patch(r, 1, 0), lambda r: draw_patch(r, 1, 2)],
    ],
    ids=["hue", "top or bottom", "left or right"],
)
def test_classes_that_differ_only_in_hue_or_position(generators):
    model = sr.SceneClassifier().fit(*draw_dataset(generators, 20))
    assert compute_recalls(model, generators).mean() >= 0.95, model.chosen_


@pytest.mark.parametrize(
    "generators", [ANY_ANGLE, FLIPPED_PAIR, ROTATED_PAIR], ids=["textures", "flip", "rotation"]
)
def test_five_images_per_class(generators):
    model = sr.SceneClassifier().fit(*draw_dataset(generators, 5))
    assert compute_recalls(model, generators).mean() >= 0.9, model.chosen_


def test_a_class_with_one_training_image_is_predicted():
    generators = ANY_ANGLE[1:]
    model = sr.SceneClassifier().fit(*draw_dataset(generators, [12, 1, 12, 12]))
    assert compute_recalls(model, generators).min() >= 0.8


@pytest.mark.parametrize("count", [2, 3, 5])
def test_probabilities_are_calibrated_with_few_images(count):
    # Neighbouring classes overlap, so accuracy is between chance and 1.
    generators = [
        lambda r, s=s: draw_smooth_noise(r, 1.5**s * r.lognormal(0, 0.2)) for s in range(5)
    ]
    images, labels = draw_dataset(generators, 20, seed=99)
    probabilities = np.array(
        [
            sr.SceneClassifier().fit(*draw_dataset(generators, count, seed)).predict_proba(images)
            for seed in range(3)
        ]
    )
    accuracy = (probabilities.argmax(axis=2) == labels).mean()
    assert 0.3 < accuracy < 0.9
    assert probabilities.max(axis=2).mean() == pytest.approx(accuracy, abs=0.15)


@pytest.mark.parametrize(
    "parameters",
    [
        {"turns": True},
        {"turns": False, "layout": 2},
        {"mirror": True, "xy": False},
        {"color": False, "extra": ()},
        {"color": sr.LocalColor(weight=0.123), "layout": None},
        {"features": sr.DenseSift(7, 3), "max_size": 64},
        {"min_size": None, "max_size": None},
    ],
    ids=lambda parameters: " ".join(parameters),
)
def test_explicit_parameters_are_not_overridden(parameters):
    encoder = sr.FisherVector(4, **parameters)
    before = get_settings(encoder)
    after = get_settings(sr.SceneClassifier(encoder).fit(*draw_dataset(FLIPPED_PAIR, 8)).encoder_)
    assert {name: after[name] for name in parameters} == {name: before[name] for name in parameters}
    assert get_settings(encoder) == before


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (2, 2), (40, 2, 1)])
def test_tiny_and_unequal_sets(counts):
    images, labels = draw_dataset(ANY_ANGLE[1 : 1 + len(counts)], counts)
    model = sr.SceneClassifier().fit(images, labels)
    np.testing.assert_array_equal(model.predict(images), labels)
    np.testing.assert_allclose(model.predict_proba(images).sum(axis=1), 1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: np.tile(image, 8)[:20],
        lambda image: np.tile(image, (8, 1))[:, :20],
        lambda image: image[:16, :16],
        lambda image: image / np.float32(255),
        lambda image: image.astype(np.uint16) * 16,
        lambda image: np.dstack([np.roll(image, band, 0) for band in range(6)]),
        lambda image: np.dstack([image * 40.0 - 900] * 5),
    ],
    ids=["wide", "tall", "small", "float", "12 bits", "6 bands", "5 float bands"],
)
def test_selection_and_augmentation_accept_unusual_shapes_and_dtypes(convert):
    (images, labels), (test_images, _) = (draw_dataset(ANY_ANGLE[3:], 6, seed) for seed in (0, 1))
    model = sr.SceneClassifier().fit(list(map(convert, images)), labels)
    assert "flip invariance" in model.chosen_
    assert len(model.classifier_.out_of_fold_.rows) > len(images)
    assert model.score(list(map(convert, test_images)), labels) >= 0.9


def test_unusable_files_are_reported_once_and_skipped(tmp_path):
    (images, labels), errors = draw_dataset(ANY_ANGLE[3:], 7), []
    (tmp_path / "empty.jpg").touch()
    images[0], images[9] = tmp_path / "empty.jpg", tmp_path / "missing.jpg"
    with pytest.raises(sr.ImageError, match=r"empty\.jpg"):
        sr.SceneClassifier().fit(images, labels)
    model = sr.SceneClassifier(on_error=errors.append).fit(images, labels)
    assert [error.index for error in errors] == [error.index for error in model.skipped_] == [0, 9]
    assert model.predict(images[:2]).tolist() == [None, 0]
    assert model.predict_proba(images[:2])[0].tolist() == [0.5, 0.5]
    assert model.decision_function(images[:2])[0] == 0


@pytest.fixture(scope="module")
def default_model(data):
    return sr.SceneClassifier().fit(data.train.paths, data.train.labels)


@pytest.fixture(scope="module")
def files(data, tmp_path_factory):
    """Test images, and blends of two classes that do not exit early."""
    directory, paths = tmp_path_factory.mktemp("blends"), data.test.paths
    for index in range(12):
        first, second = (
            Image.open(paths[path_index]).convert("RGB") for path_index in (index, -1 - index)
        )
        Image.blend(first, second.resize(first.size), 0.5).save(directory / f"{index}.jpg")
    return [*paths[::2], *map(str, sorted(directory.iterdir()))]


def test_early_exit_applies_to_some_images_and_can_be_disabled(default_model, files):
    full = copy(default_model).set_params(glance=False)
    expected = default_model.classifier_.decision_function(default_model.encoder_.transform(files))
    np.testing.assert_allclose(full.decision_function(files), expected, atol=1e-6)
    scores = default_model.decision_function(files)
    exited_early = np.abs(scores - expected).max(axis=1) > 1e-4
    assert 0 < exited_early.sum() < len(files)
    assert (
        np.ptp(np.sort(scores[exited_early])[:, -2:], axis=1)
        >= min(s.lead for s in default_model.stages_)
    ).all()


@pytest.mark.parametrize("glance", [True, False])
def test_predictions_are_independent_of_batch_thread_count_and_input_type(
    default_model, files, glance
):
    model = copy(default_model).set_params(glance=glance)
    expected = model.predict_proba(files)
    np.testing.assert_array_equal(model.predict(files), model.classes_[expected.argmax(1)])
    np.testing.assert_array_equal(model.decision_function(files).argmax(1), expected.argmax(1))
    np.testing.assert_array_equal(np.vstack([model.predict_proba(f) for f in files]), expected)
    for thread_count in (1, 3):
        model.set_params(n_jobs=thread_count)
        np.testing.assert_array_equal(model.predict_proba(files[::-1])[::-1], expected)
    for read in (
        Path,
        lambda f: Path(f).read_bytes(),
        Image.open,
        lambda f: np.array(Image.open(f)),
    ):
        np.testing.assert_allclose(model.predict_proba(list(map(read, files))), expected, atol=0.02)


@pytest.mark.parametrize(
    "pool", [lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(1, get_context("spawn"))]
)
def test_predictions_agree_on_any_executor(default_model, files, pool):
    with pool() as executor:
        actual = np.vstack(
            [
                predictions.probabilities
                for predictions in default_model.compute_predictions(files, executor)
            ]
        )
    np.testing.assert_array_equal(actual, default_model.predict_proba(files))


def test_a_saved_model_preserves_its_stages_and_selected_settings(
    default_model, files, tmp_path, capsys
):
    default_model.save(tmp_path / "model.npz")
    expected = default_model.predict_proba(files)
    for model in (sr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(default_model))):
        assert model.chosen_ == default_model.chosen_ != ""
        assert [s.lead for s in model.stages_] == [s.lead for s in default_model.stages_]
        np.testing.assert_array_equal(model.predict_proba(files), expected)
    assert main(["predict", str(tmp_path / "model.npz"), *files]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["label"] for row in rows] == default_model.predict(files).tolist()
    actual = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(actual, expected.max(axis=1), atol=1e-3)


def test_a_streamed_model_has_one_early_stage(monkeypatch):
    monkeypatch.setattr("scenerec_rs.classifiers.svm.MEMORY_BUDGET", 0)
    model = sr.SceneClassifier().fit(*draw_dataset(ANY_ANGLE[2:], 15))
    assert not hasattr(model.classifier_, "C_")
    assert len(model.stages_) == 1
    assert compute_recalls(model, ANY_ANGLE[2:]).mean() >= 0.95


def test_a_frozen_encoder_is_not_refitted(default_model, data, files):
    model = sr.SceneClassifier(FrozenEstimator(default_model.encoder_))
    model.fit(data.train.paths, data.train.labels)
    assert model.chosen_ == ""
    np.testing.assert_array_equal(model.predict_proba(files), default_model.predict_proba(files))


def make_released_encoder():
    return sr.FisherVector(
        128,
        features=sr.DenseSift(8, (2, 4, 8, 16), window_size=4, smoothing=1 / 6, root=True),
        color=sr.LocalColor(),
        extra=(),
        mirror=True,
        xy=True,
        layout=((1, 1), (3, 1, 0.7)),
        min_size=128,
        max_size=280,
        per_component=True,
        widen=1.0,
        samples_per_image=100,
    )


def test_the_released_default_skips_selection(data):
    model = sr.SceneClassifier(make_released_encoder(), sr.Svm(loss="hinge"), augment=False)
    model.fit(data.train.paths, data.train.labels)
    assert (model.chosen_, model.stages_) == ("", [])
    assert get_settings(model.encoder_) == get_settings(make_released_encoder())
    assert model.encoder_.transform(data.test.paths[0]).shape == (1, 65_536)
    assert len(model.classifier_.out_of_fold_.rows) == len(data.train)


def test_the_released_settings_give_a_released_models_features():
    saved, images = sr.load(FIXTURES / "v1_fisher.npz"), sorted(FIXTURES.glob("*.png"))
    # The fixture is the released default with smaller vocabularies.
    encoder = make_released_encoder().set_params(n_components=3, pca_dims=8, color__pca_dims=6)
    encoder.restore(saved.encoder_.to_arrays())
    features = encoder.transform(images)
    np.testing.assert_array_equal(features, saved.encoder_.transform(images))
    expected = json.loads((FIXTURES / "v1_predictions.json").read_text())["fisher"]["probabilities"]
    np.testing.assert_allclose(saved.classifier_.predict_proba(features), expected, atol=2e-3)
