"""Files saved by released versions load without loss. The fixtures must never be regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr

VERSION_2 = Path(__file__).parents[1] / "fixtures/v2"
EXPECTED = json.loads((VERSION_2 / "expected.json").read_text())
IMAGES = sorted((VERSION_2 / "images").iterdir())


def load_fixture(name, is_resaved, directory):
    loaded = sr.load(VERSION_2 / f"{name}.npz")
    if is_resaved:
        loaded.save(directory / "resaved.npz")
    return sr.load(directory / "resaved.npz") if is_resaved else loaded


@pytest.mark.parametrize("is_resaved", [False, True])
@pytest.mark.parametrize("name", ["default", "knn", "multiband"])
def test_version_2_model_matches_its_release(name, is_resaved, tmp_path):
    model, expected = load_fixture(name, is_resaved, tmp_path), EXPECTED[name]
    images = list(np.load(VERSION_2 / "multiband_images.npy")) if name == "multiband" else IMAGES
    assert model.predict(images).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(images), expected["probabilities"], atol=5e-3)
    np.testing.assert_allclose(model.familiarity(images), expected["familiarity"], atol=2e-2)
    assert (model.chosen_, model.tile_size_) == (expected["chosen"], expected["tile_size"])
    assert [list(issue[:3]) for issue in model.suspects_] == expected["suspects"]
    duplicates = sr.evaluate(model, images, expected["labels"]).duplicates
    assert list(map(list, duplicates)) == expected["duplicates"]


@pytest.mark.parametrize("is_resaved", [False, True])
def test_version_2_index_matches_its_release(is_resaved, tmp_path):
    index, expected = load_fixture("index", is_resaved, tmp_path), EXPECTED["index"]
    assert (index.paths_, index.sizes_.tolist()) == (expected["paths"], expected["sizes"])
    assert index.duplicates() == expected["duplicates"]
    rows, scores = index.search(IMAGES, 3)
    assert rows[:, 0].tolist() == [row[0] for row in expected["rows"]]
    np.testing.assert_allclose(scores, expected["scores"], atol=2e-2)
