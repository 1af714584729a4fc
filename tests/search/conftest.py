"""Image fixtures for the search tests."""

import os

import pytest
from textures import TRANSFORMS, make_texture


@pytest.fixture(scope="module")
def images():
    return [make_texture(seed) for seed in range(12)]


@pytest.fixture
def image_directory(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("photos")
    for number, image in enumerate(images[:6]):
        image.save(f"photos/{number}.jpg")
    TRANSFORMS["resized"](images[2]).save("photos/0 <b>.png")
    return tmp_path / "photos"
