"""A damaged JPEG is rejected before any window is classified."""

import os
from pathlib import Path

import pytest
import scenerec_rs as sr
from PIL import Image


@pytest.mark.parametrize("has_world_file", [False, True])
def test_truncated_jpeg_is_an_error(map_model, scene, has_world_file):
    Image.fromarray(scene).save(path := Path("in.jpg"))
    if has_world_file:
        Path("in.jgw").write_text("1\n0\n0\n-1\n500\n500\n")
    sr.classify_raster(map_model, path, "map.tif")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4] + b"\xff\xd9")
    with pytest.raises(sr.ImageError, match=r"in\.jpg: damaged"):
        sr.classify_raster(map_model, path, "map.tif")


@pytest.mark.parametrize("side", [8000, 15_000, 16_000])
def test_size_that_exceeds_the_data_is_an_error(map_model, side):
    Image.new("RGB", (64, 64)).save(path := Path("in.jpg"))
    content = bytearray(path.read_bytes())
    offset = content.index(b"\xff\xc0") + 5
    content[offset : offset + 4] = side.to_bytes(2) * 2
    path.write_bytes(content)
    with pytest.raises(sr.ImageError, match=rf"in\.jpg: damaged.*{side}x{side}"):
        sr.classify_raster(map_model, path, "map.tif")
    with pytest.raises(sr.ImageError, match=f"{side}x{side}"):
        sr.read_image(path)
    assert os.listdir() == ["in.jpg"]
