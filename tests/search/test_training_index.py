"""A model detects duplicates of its training images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image

TRANSFORMS = {
    "halved": lambda image: image.reduce(2),
    "cropped": lambda image: image.crop((40, 10, 174, 111)),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated_90": lambda image: image.rotate(90, expand=True),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_saved_model_detects_transformed_training_images(model_path, data, transform):
    duplicates = [TRANSFORMS[transform](Image.open(path)) for path in data.train.paths]
    result = sr.evaluate(sr.load(model_path), duplicates + data.test.paths, data.train.labels * 2)
    assert all(test == train for test, train in result.duplicates)
    assert len(result.duplicates) >= 28


def test_model_file_stores_compact_codes_and_no_paths(model_path, data):
    with np.load(model_path) as arrays:
        codes = [
            array for name, array in arrays.items() if name.count(".") == 1 and "known" in name
        ]
    assert sum(array.nbytes for array in codes) == 648 * len(data.train)
    assert b".jpg" not in model_path.read_bytes()


def test_reencoded_training_files_are_recognised(scenerec, root):
    shutil.copytree(root / "train", "photos")
    next(Path("photos/city").iterdir()).rename("photos/coast/mislabelled.jpg")
    scenerec("train", "photos", "-o", "m.npz")
    before = json.loads(scenerec("evaluate", "m.npz", "photos", "--json").out)
    for path in Path("photos").glob("*/*"):
        Image.open(path).convert("RGB").save(path, quality=97)
    after = json.loads(scenerec("evaluate", "m.npz", "photos", "--json").out)
    assert (after["images"], after["duplicates"]) == (before["images"], [])
    assert after["suspects"] == before["suspects"] != []
