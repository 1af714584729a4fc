"""`SceneClassifier` with a backbone as its last cascade stage."""

import ctypes
import json
import os
import pickle
import shutil
import struct
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from helpers import linux_only, run_python
from PIL import Image
from scenerec_rs._base.errors import SettingError
from sklearn.base import clone
from tiny_onnx import write_tiny_backbone


def make_model(backbone, **parameters):
    encoder = sr.FisherVector(8, samples_per_image=100)
    return sr.SceneClassifier(encoder, backbone=backbone, random_state=0, **parameters)


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def collect_field(model, images, field, executor=None):
    batches = model.compute_predictions(images, executor)
    return np.concatenate([getattr(batch, field) for batch in batches])


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("backbone") / "tiny.onnx"
    write_tiny_backbone(path)
    return path


@pytest.fixture(scope="module")
def cascade(data, onnx_path):
    return make_model(onnx_path).fit(data.train.paths, data.train.labels)


@pytest.fixture(scope="module")
def paths(data, cascade, tmp_path_factory):
    """JPEG files and a PNG of noise, which cover both exits and both decoders."""
    noise_path = tmp_path_factory.mktemp("noise") / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (144, 192, 3), "u1")).save(noise_path)
    paths = [*data.test.paths[::2], str(noise_path)]
    uses_backbone = collect_field(cascade, paths, "uses_backbone")
    assert uses_backbone[-1]
    assert not uses_backbone.all()
    return paths


def test_model_without_a_backbone_has_no_stage(model, data):
    assert model.backbone_ is None
    assert next(model.compute_predictions(data.test.paths[:1])).uses_backbone is None


def test_prediction_methods_agree(cascade, data, paths):
    probabilities, labels = cascade.predict_proba(paths), cascade.predict(paths)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    for scores in (probabilities, cascade.decision_function(paths)):
        np.testing.assert_array_equal(cascade.classes_[scores.argmax(axis=1)], labels)
    assert cascade.score(data.test.paths, data.test.labels) > 0.8
    assert cascade.predict_proba([]).shape == (0, len(cascade.classes_))


def test_saved_model_predicts_in_a_new_process_without_the_onnx_file(
    data, onnx_path, paths, tmp_path
):
    temporary_path = Path(shutil.copy(onnx_path, tmp_path))
    model = make_model(temporary_path).fit(data.train.paths, data.train.labels)
    model.save(tmp_path / "model.npz")
    temporary_path.unlink()
    code = """
        import json, sys
        import scenerec_rs as sr
        model, paths = sr.load(sys.argv[1]), sys.argv[2:]
        print(json.dumps([model.predict_proba(paths).tolist(), model.familiarity(paths).tolist()]))
    """
    probabilities, familiarity = json.loads(run_python(code, tmp_path / "model.npz", *paths))
    np.testing.assert_array_equal(probabilities, model.predict_proba(paths))
    np.testing.assert_array_equal(familiarity, model.familiarity(paths))
    refitted = clone(sr.load(tmp_path / "model.npz")).fit(data.train.paths, data.train.labels)
    assert refitted.backbone_.backbone.name == model.backbone_.backbone.name
    np.testing.assert_array_equal(refitted.predict(paths[:-1]), model.predict(paths[:-1]))


def test_pickle_and_process_executor_give_the_same_probabilities(cascade, paths):
    expected = cascade.predict_proba(paths)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(cascade)).predict_proba(paths), expected
    )
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        actual = collect_field(cascade, paths, "probabilities", executor)
    np.testing.assert_array_equal(actual, expected)


def test_fit_and_predict_on_dask(cascade, data, paths):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        model = clone(cascade).fit(data.train.paths, data.train.labels, executor=client)
        actual = collect_field(model, paths, "probabilities", client)
    np.testing.assert_array_equal(actual, cascade.predict_proba(paths))


@pytest.mark.parametrize("glance", [True, False])
def test_probabilities_are_independent_of_batch_threads_and_input_type(cascade, paths, glance):
    model = copy(cascade).set_params(glance=glance, n_jobs=2)
    expected = model.predict_proba(paths)
    for actual in (
        np.vstack([model.predict_proba([path]) for path in paths]),
        model.predict_proba(paths[::-1])[::-1],
        model.predict_proba(iter(paths)),
        model.predict_proba([Path(path).read_bytes() for path in paths]),
        model.predict_proba([read_pixels(path) for path in paths]),
        model.set_params(n_jobs=1).predict_proba(paths),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@linux_only
@pytest.mark.parametrize("glance", [True, False])
def test_predict_opens_a_jpeg_once(cascade, paths, tmp_path, glance):
    """Uses inotify, since Python's audit hooks do not see the core's system calls."""
    libc, open_event, close_event = ctypes.CDLL(None), 0x20, 0x10
    copies = [shutil.copy(path, tmp_path / f"{i}.jpg") for i, path in enumerate(paths[:-1])]
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        # Watching close events too prevents the kernel from merging consecutive open events.
        watches = [
            libc.inotify_add_watch(events.fileno(), os.fsencode(path), open_event | close_event)
            for path in copies
        ]
        copy(cascade).set_params(glance=glance).predict(copies)
        records = struct.iter_unpack("iIII", events.read())
    assert sorted(watch for watch, mask, *_ in records if mask & open_event) == watches


def test_skipped_images(cascade, data, paths):
    errors = []
    model = clone(cascade).set_params(on_error=errors.append)
    model.fit([b"text", *data.train.paths], [data.train.labels[0], *data.train.labels])
    assert [error.index for error in errors] == [0]
    assert model.set_params(glance=False).score(data.test.paths, data.test.labels) > 0.8
    images = ["missing.jpg", paths[0], b"text", paths[-1]]
    assert model.predict(images).tolist()[::2] == [None, None]
    assert collect_field(model, images, "uses_backbone").tolist() == [False, True, False, True]
    assert model.familiarity(images)[::2].tolist() == [0, 0]
    probabilities = model.predict_proba(images)
    np.testing.assert_allclose(probabilities[::2], 1 / len(model.classes_))
    np.testing.assert_allclose(probabilities[1::2], model.predict_proba(images[1::2]), atol=1e-6)
    assert model.predict([b"text"]).tolist() == [None]
    assert sr.evaluate(model, images, data.test.labels[:4]).backbone_share == 1


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("band_count", [1, 3, 5])
def test_16_bit_rasters(data, onnx_path, tmp_path, band_count):
    def write_raster(path):
        pixels = np.moveaxis(read_pixels(path), -1, 0).astype(np.uint16) * 12
        output_path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tif"
        _, height, width = pixels.shape
        with rasterio.open(
            output_path, "w", "GTiff", width, height, band_count, dtype="uint16"
        ) as file:
            file.write(pixels[np.arange(band_count) % 3])
        return output_path

    train, test = (list(map(write_raster, split.paths)) for split in (data.train, data.test))
    model = make_model(onnx_path, glance=False).fit(train, data.train.labels)
    assert model.score(test, data.test.labels) > 0.7
    # The embeddings vary only if the intensity range is neither saturated nor collapsed.
    assert model.backbone_.classifier.out_of_fold_.scores.std(axis=0).min() > 0.05
    model.save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict_proba(test), model.predict_proba(test))


@pytest.mark.filterwarnings("ignore::scenerec_rs.DataWarning")
@pytest.mark.parametrize("counts", [(1, 1), (1, 3), (2, 2), (6, 6), (1, 4, 4)], ids=str)
def test_two_classes_and_tiny_training_sets(data, onnx_path, tmp_path, counts):
    indices = [6 * label + offset for label, count in enumerate(counts) for offset in range(count)]
    images, labels = [data.train.paths[i] for i in indices], [i // 6 for i in indices]
    model = make_model(onnx_path).fit(images, labels)
    model.save(tmp_path / "model.npz")
    probabilities = sr.load(tmp_path / "model.npz").predict_proba(images)
    np.testing.assert_array_equal(probabilities, model.predict_proba(images))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert model.predict(images).tolist() == labels
    if len(counts) == 2:
        np.testing.assert_array_equal(model.decision_function(images) > 0, labels)


def test_glance_false_sends_every_image_to_the_backbone(cascade, paths):
    model = copy(cascade).set_params(glance=False)
    assert collect_field(model, paths, "uses_backbone").all()


def test_larger_tolerance_reduces_the_share(onnx_path, random):
    """Tint gives the label. Texture, the only input of the channels, is wrong in 1 image of 10."""
    labels = np.arange(100) % 2
    textures = labels ^ (np.arange(100) % 20 < 2)
    stripes = np.tile(40 * np.sin(np.arange(64) / 2), (64, 1))
    # The tints have the same luma.
    tints = np.array([[158, 113, 128], [98, 143, 128]])
    images = [
        (np.rot90(stripes, texture) + random.normal(0, 10, (64, 64)))[..., None] + tints[label]
        for texture, label in zip(textures, labels, strict=True)
    ]
    model = make_model(onnx_path, augment=False).set_params(
        encoder__color=False, encoder__turns=False
    )
    images, groups = [image.clip(0, 255).astype(np.uint8) for image in images], range(100)
    strict, loose = (
        clone(model).set_params(backbone_tolerance=tolerance).fit(images, labels, groups)
        for tolerance in (0, 0.2)
    )
    assert strict.backbone_.share > loose.backbone_.share + 0.3
    assert strict.score(images, labels) == 1
    assert strict.backbone_.weight == loose.backbone_.weight


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"classifier": "knn"}, "Svm"), ({"backbone_tolerance": -1}, "backbone_tolerance")],
)
def test_invalid_parameters(data, onnx_path, parameters, message):
    with pytest.raises(SettingError, match=message):
        make_model(onnx_path, **parameters).fit(data.train.paths, data.train.labels)


def test_refit_without_the_backbone_removes_the_stage(cascade, data, paths):
    model = copy(cascade).set_params(backbone=None).fit(data.train.paths, data.train.labels)
    assert next(model.compute_predictions(paths)).uses_backbone is None


def test_evaluate_matches_predict_and_detects_training_images(cascade, data):
    images, labels = (
        [*getattr(data.test, field), getattr(data.train, field)[3]] for field in ("paths", "labels")
    )
    result = sr.evaluate(cascade, images, labels, train=data.train)
    assert result.accuracy == cascade.score(images, labels)
    assert result.backbone_share == collect_field(cascade, images, "uses_backbone").mean()
    assert (len(images) - 1, 3) in result.duplicates
    assert cascade.backbone_.backbone.name in result.to_html()


def test_encode_and_heat_map_use_only_the_channels(cascade, paths):
    np.testing.assert_array_equal(sr.encode(paths, cascade), sr.encode(paths, cascade.encoder_))
    with pytest.warns(UserWarning, match="not the backbone"):
        result = sr.heat_map(cascade, paths[-1])
    assert result.label == cascade.predict(paths[-1:])[0]
    assert result.evidence.any()
