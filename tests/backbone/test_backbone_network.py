import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image
from scenerec_rs.backbone import runtime
from scenerec_rs.backbone.network import Backbone, convert_to_rgb
from scenerec_rs.images.reading import DecodedImage
from tiny_onnx import make_tiny_model

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SCRIPT_PRELUDE = """
import os, signal, sys
import numpy as np
from test_backbone_network import make_backbone, make_images
"""


def make_backbone(**options):
    return Backbone.from_graph(make_tiny_model(**options).SerializeToString(), "tiny.onnx")


def wrap_pixels(pixels):
    return DecodedImage(pixels, pixels.shape[1::-1])


def make_images(count):
    rng = np.random.default_rng(0)
    shapes = [(*rng.integers(1, 90, 2), 1 + index % 6) for index in range(count)]
    return [wrap_pixels(rng.integers(0, 256, shape, np.uint8)) for shape in shapes]


def assert_close(actual, expected):
    # The tolerance allows for bfloat16.
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def run_script(script, *import_directories):
    directories = [*import_directories, Path(__file__).parent, Path(__file__).parent.parent]
    inherited = os.environ.get("PYTHONPATH", "")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, directories), inherited])}
    command = [sys.executable, "-c", SCRIPT_PRELUDE + script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("options", "mean", "std"),
    [
        ({}, IMAGENET_MEAN, IMAGENET_STD),
        ({"batch": "batch", "flatten": False}, IMAGENET_MEAN, IMAGENET_STD),
        ({"metadata": {"mean": "[0.1, 0.2, 0.9]", "std": "0.5"}}, [0.1, 0.2, 0.9], 0.5),
        ({"metadata": {"mean": "0", "std": "1, 2, 3"}}, 0, [1, 2, 3]),
    ],
)
def test_embedding_matches_the_onnx_reference(options, mean, std):
    backbone = make_backbone(size=(40, 24), **options)
    assert (backbone.input_size, backbone.width) == ((40, 24), 64)
    pixels = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    normalised = ((pixels / 255 - mean) / std).astype(np.float32).transpose(2, 0, 1)[None]
    (expected,) = ReferenceEvaluator(backbone.graph).run(None, {"image": normalised})
    images = [wrap_pixels(pixels), wrap_pixels(pixels / np.float32(255))]
    for row in backbone.embed(images, 1):
        assert_close(row, expected.ravel())


@pytest.mark.parametrize("size", [(20, 12), (120, 70)])
def test_images_are_resized_to_the_input_size(size):
    backbone = make_backbone(size=(40, 24))
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8))
    image = coarse.resize(size, Image.Resampling.BICUBIC)
    resized = image.resize((40, 24), Image.Resampling.BILINEAR)
    assert_close(*backbone.embed([wrap_pixels(np.array(item)) for item in (image, resized)], 1))


@pytest.mark.parametrize(
    ("band_count", "expected"),
    [
        (1, [1, 1, 1]),
        (2, [1, 1.5, 2]),
        (3, [1, 2, 3]),
        (4, [1, 2, 3]),
        (5, [1, 2.5, 4.5]),
        (256, [43, 128, 213.5]),
    ],
)
def test_bands_are_converted_to_rgb(band_count, expected):
    pixels = np.arange(1, band_count + 1, dtype=np.float32).reshape(1, 1, -1)
    assert convert_to_rgb(pixels).tolist() == [[expected]]


def test_rows_are_independent_of_batch_and_thread_count():
    backbone, images = make_backbone(), make_images(48)
    expected = backbone.embed(images, 1)
    assert (expected.dtype, len(np.unique(expected, axis=0))) == (np.float32, 48)
    np.testing.assert_array_equal(backbone.embed(images[::-1], 3), expected[::-1])
    with ThreadPoolExecutor(6) as pool:
        rows = list(pool.map(lambda image: backbone.embed([image], 1)[0], images))
    np.testing.assert_array_equal(rows, expected)
    assert backbone.embed([], 2).shape == (0, 64)


@pytest.mark.parametrize(
    "make_copy",
    [
        copy.deepcopy,
        lambda backbone: pickle.loads(pickle.dumps(backbone)),
        lambda backbone: Backbone.from_record(backbone.to_record()),
    ],
)
def test_copies_share_one_compiled_graph(make_copy):
    backbone, images = make_backbone(), make_images(3)
    session = runtime.get_session(backbone.graph, backbone.name)
    restored = make_copy(backbone)
    assert restored == backbone
    assert runtime.get_session(restored.graph, restored.name) is session
    np.testing.assert_array_equal(restored.embed(images, 1), backbone.embed(images, 1))


def test_record_with_a_wrong_width_is_an_error():
    record = make_backbone().to_record()
    record.header["width"] = 1
    with pytest.raises(ValueError, match=r"tiny.onnx: the output has shape \(1, 64\).*\(1, 1\)"):
        Backbone.from_record(record).embed(make_images(1), 1)
    record.header["width"] = "64"
    with pytest.raises(ValueError, match="width='64'"):
        Backbone.from_record(record)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_forked_child_embeds_and_exits():
    run_script("""
# More graphs than the cache holds, so that some sessions are destroyed before the fork.
backbones, images = [make_backbone(seed=seed) for seed in range(7)], make_images(6)
expected = [backbone.embed(images, 2) for backbone in backbones]
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
else:
    signal.alarm(30)
np.testing.assert_array_equal([backbone.embed(images, 2) for backbone in backbones], expected)
""")


def test_telemetry_is_not_imported_and_the_converter_still_works(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("import sys; sys.telemetry_imported = True")
    script = """
make_backbone().embed(make_images(2), 1)
assert not hasattr(sys, "telemetry_imported")
from openvino import convert_model
assert callable(convert_model) and sys.telemetry_imported
"""
    run_script(script, tmp_path)
