"""Classes that differ in detail below the working size."""

import io
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from PIL import Image, ImageDraw, ImageFilter
from scenerec_rs.engine.loop import Runner
from scenerec_rs.model.recognition import find_training_indices
from scenerec_rs.model.training import TrainingPipeline
from tiny_onnx import write_tiny_backbone

SIDE, TRAIN_COUNT = 640, 32
LABELS = ["good", "defective"] * 24
TRAIN_LABELS, TEST_LABELS = LABELS[:TRAIN_COUNT], LABELS[TRAIN_COUNT:]


def draw_texture(seed, side=SIDE):
    random = np.random.default_rng(seed)
    noise = random.normal(128, random.uniform(9, 14), (side // 4, side // 4)).astype(np.uint8)
    return Image.fromarray(noise).resize((side, side), Image.Resampling.BICUBIC)


def draw_spot(seed, color=50, corner=None):
    image = draw_texture(seed).convert("RGB" if isinstance(color, tuple) else "L")
    left, top = corner or np.random.default_rng(seed).integers(20, SIDE - 20, 2)
    ImageDraw.Draw(image).ellipse((left, top, left + 3, top + 3), color)
    return image


def draw_scratch(seed):
    image, (left, top) = draw_texture(seed), np.random.default_rng(seed).integers(20, 600, 2)
    ImageDraw.Draw(image).line((left, top, left + 12, top + 9), 190)
    return image


def draw_dataset(draw_defect):
    return [(draw_defect if seed % 2 else draw_texture)(seed) for seed in range(len(LABELS))]


def encode_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spots")
    for index, image in enumerate(draw_dataset(draw_spot)):
        image.save(directory / f"{index:02}.jpg", quality=85)
    return sorted(directory.iterdir())


@pytest.fixture(scope="module")
def spot_model(paths):
    return sr.SceneClassifier().fit(paths[:TRAIN_COUNT], TRAIN_LABELS)


def test_small_spots_enable_fine_detail(spot_model, paths):
    assert spot_model.chosen_.endswith("fine detail on, augmentation off")
    assert spot_model.score(paths[TRAIN_COUNT:], TEST_LABELS) == 1


@pytest.mark.parametrize(
    ("draw_defect", "convert"),
    [
        (draw_scratch, np.asarray),
        (lambda seed: draw_spot(seed, (180, 105, 110)), lambda image: image),
        (draw_spot, lambda image: np.asarray(image, np.uint16) * 16),
        (draw_spot, lambda image: np.dstack([image] * 5)),
    ],
    ids=["scratch", "colour", "high bit depth", "multiband"],
)
def test_other_defects_and_inputs(draw_defect, convert):
    images = list(map(convert, draw_dataset(draw_defect)))
    model = sr.SceneClassifier().fit(images[:TRAIN_COUNT], TRAIN_LABELS)
    assert model.encoder_.fine_detail is True
    assert model.score(images[TRAIN_COUNT:], TEST_LABELS) == 1


def test_slight_blur_of_varied_textures_enables_fine_detail():
    random, images = np.random.default_rng(0), []
    for index in range(len(LABELS)):
        grain = random.normal(0, random.uniform(3, 9), (SIDE, SIDE))
        image = Image.fromarray((np.asarray(draw_texture(index)) + grain).astype(np.uint8))
        images.append(image.filter(ImageFilter.GaussianBlur(0.7)) if index % 2 else image)
    model = sr.SceneClassifier().fit(images[:TRAIN_COUNT], TRAIN_LABELS)
    assert model.encoder_.fine_detail is True
    assert model.score(images[TRAIN_COUNT:], TEST_LABELS) > 0.9


def test_jpeg_quality_does_not_enable_fine_detail():
    noise = np.random.default_rng(0).normal(128, 6, (TRAIN_COUNT, 320, 320)).astype(np.uint8)
    files = [
        encode_jpeg(Image.fromarray(pixels).resize((SIDE, SIDE)), (75, 95)[index % 2])
        for index, pixels in enumerate(noise)
    ]
    assert sr.SceneClassifier().fit(files, TRAIN_LABELS).encoder_.fine_detail is False


def test_scenes_do_not_enable_fine_detail(data):
    model = sr.SceneClassifier().fit(data.train.paths, data.train.labels)
    assert model.encoder_.fine_detail is False
    assert "fine detail" not in model.chosen_


def test_explicit_settings_override_selection(spot_model, paths):
    disabled, enabled = (
        sr.SceneClassifier(sr.FisherVector(fine_detail=value)).fit(images, TRAIN_LABELS)
        for value, images in ((False, paths[:TRAIN_COUNT]), (True, [*paths[::2], *paths[:16:2]]))
    )
    assert not disabled.encoder_.get_decode_options().fine_detail
    assert enabled.encoder_.get_decode_options().fine_detail
    with pytest.raises(ValueError, match="fine_detail"):
        sr.FisherVector(fine_detail="yes").fit(paths)


def test_the_channel_is_appended_to_unchanged_features():
    arrays = [np.asarray(draw_texture(seed, 128)) for seed in range(8)]
    plain, extended = (
        sr.FisherVector(4, fine_detail=value).fit_transform(arrays) for value in (False, True)
    )
    np.testing.assert_array_equal(extended[:, :-63], plain)
    np.testing.assert_allclose(extended[:, -63:].mean(axis=0), 0, atol=1e-5)


def test_copies_and_executors_give_identical_results(spot_model, paths, tmp_path):
    spot_model.save(tmp_path / "model.npz")
    for copy in (sr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(spot_model))):
        np.testing.assert_array_equal(copy.predict_proba(paths), spot_model.predict_proba(paths))
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        features = sr.encode(paths[:4], spot_model, executor=executor)
    np.testing.assert_array_equal(features, sr.encode(paths[:4], spot_model))


def test_evaluation_and_recognition_use_full_size_pixels(spot_model, paths):
    assert sr.evaluate(spot_model, paths[TRAIN_COUNT:], TEST_LABELS).accuracy == 1
    assert find_training_indices(spot_model, paths[:6]).tolist() == list(range(6))


def test_unreadable_images_are_skipped(paths):
    images = [*paths[:TRAIN_COUNT], b"not an image"]
    model = sr.SceneClassifier(on_error=lambda error: None).fit(images, [*TRAIN_LABELS, "good"])
    assert (model.encoder_.fine_detail, len(model.skipped_)) == (True, 1)
    assert model.predict(images[-2:]).tolist() == ["defective", None]


def test_the_heat_map_locates_the_spot(spot_model):
    result = sr.heat_map(spot_model, encode_jpeg(draw_spot(99, corner=(500, 130)), 85))
    row, column = np.unravel_index(result.evidence.argmax(), result.evidence.shape)
    assert result.label == "defective"
    assert max(abs(row - 2), abs(column - 9)) <= 1


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_map_locates_the_spot(spot_model, tmp_path):
    tiles = draw_texture(98), draw_spot(99, corner=(500, 130))
    Image.fromarray(np.hstack(tiles)).save(tmp_path / "raster.jpg", quality=85)
    with pytest.warns(sr.DataWarning, match="cannot share computation"):
        sr.classify_raster(spot_model, tmp_path / "raster.jpg", tmp_path / "map.tif", SIDE, 160)
    with rasterio.open(tmp_path / "map.tif") as raster:
        labels = spot_model.classes_[raster.read(1) - 1]
    assert (labels[0, 0], labels[0, -1]) == ("good", "defective")


def test_a_backbone_follows_the_channel(paths, tmp_path):
    write_tiny_backbone(tmp_path / "tiny.onnx", size=(256, 256))
    model = sr.SceneClassifier(backbone=tmp_path / "tiny.onnx")
    model.fit(paths[:TRAIN_COUNT], TRAIN_LABELS)
    for glance in (True, False):
        assert model.set_params(glance=glance).score(paths[TRAIN_COUNT:], TEST_LABELS) == 1


@pytest.mark.parametrize("side", [SIDE // 2, SIDE * 2])
def test_another_resolution_warns(spot_model, side):
    with pytest.warns(sr.DataWarning, match=f"training images of about {SIDE} pixels.*fine detail"):
        spot_model.predict([draw_texture(0).resize((side, side))])


def test_a_pipeline_distinguishes_auto_from_its_default(paths):
    with TrainingPipeline(paths[:TRAIN_COUNT], TRAIN_LABELS, None, Runner(), False) as pipeline:
        models = [
            sr.SceneClassifier(sr.FisherVector(fine_detail=value)).fit_pipeline(pipeline)
            for value in (False, "auto")
        ]
    assert [model.encoder_.has_fine_detail for model in models] == [False, True]
