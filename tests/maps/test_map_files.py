"""Atomic writing and replacement of a map's files."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from helpers import posix_only
from map_helpers import TILE_SIDE, UTM, read_raster, write_raster
from PIL import Image
from scenerec_rs.maps import geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_damaged_raster_preserves_previous_map(map_model, scene):
    sr.classify_raster(map_model, write_raster(scene, **UTM), "map.tif")
    os.truncate("in.tif", 90_000)
    expected = read_directory()
    with pytest.raises(sr.ImageError, match=r"in\.tif: damaged"):
        sr.classify_raster(map_model, "in.tif", "map.tif")
    assert read_directory() == expected


@posix_only
@pytest.mark.parametrize("failure", ["SIGINT", "SIGTERM", "SIGKILL", "full disk"])
def test_interrupted_run_creates_no_output(map_model, scene, failure):
    import resource

    map_model.save("m.npz")
    write_raster(np.tile(scene, (9, 9, 1)) if failure != "full disk" else scene, **UTM)
    command = [sys.executable, "-B", "-m", "scenerec_rs", "map", "m.npz", "in.tif", "-o", "map.tif"]
    limit = 3000 if failure == "full disk" else resource.RLIM_INFINITY
    with subprocess.Popen(
        [*command, "--stride", "4"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    ) as process:
        if failure != "full disk":
            while process.poll() is None and not Path(".map.confidence.tif.partial").exists():
                time.sleep(0.02)
            process.send_signal(signal.Signals[failure])
        stderr = process.communicate(timeout=60)[1]
    expected = {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -signal.SIGKILL, "full disk": 1}[failure]
    assert (process.returncode, b"Traceback" in stderr) == (expected, False)
    if failure == "SIGKILL":
        assert list(Path().glob(".*.partial"))
        for path in sr.classify_raster(map_model, scene, "map.tif").files:
            path.unlink()
    assert sorted(os.listdir()) == ["in.tif", "m.npz"]


MAP_FILES = ["map.tif", "map.tif.aux.xml", "map.confidence.tif", "map.preview.png"]
SIDECARS = ["map.tif.ovr", "map.confidence.tif.ovr", "map.confidence.tif.aux.xml"]


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def viewed_map(map_model, scene):
    """A map of in.tif with the sidecars that a viewer creates."""
    sr.classify_raster(map_model, write_raster(scene, **UTM), "map.tif", stride=TILE_SIDE)
    for name in SIDECARS[:2]:
        write_raster(scene[:8, :8], name)
    Path(SIDECARS[2]).write_text("<PAMDataset/>")


def test_a_new_map_removes_stale_sidecars(map_model, viewed_map):
    sr.classify_raster(map_model, "in.tif", "map.tif")
    assert set(os.listdir()) == {"in.tif", *MAP_FILES}


@pytest.mark.parametrize("name", MAP_FILES + SIDECARS)
def test_unrecognised_file_requires_force(map_model, scene, viewed_map, name):
    Image.fromarray(scene).save(name, "TIFF" if name.endswith(".tif") else "PNG")
    expected = read_directory()
    with pytest.raises(ValueError, match=f"{name} is an existing file.*force=True"):
        sr.classify_raster(map_model, "in.tif", "map.tif")
    with pytest.raises(ValueError, match="is an input too"):
        sr.classify_raster(map_model, name, "map.tif", force=True)
    assert read_directory() == expected
    sr.classify_raster(map_model, "in.tif", "map.tif", force=True)
    assert read_directory().get(name) != expected[name]


def test_an_edited_map_is_not_replaced(map_model, viewed_map):
    with rasterio.open("map.tif", "r+") as file:
        file.write(file.read() + 1)
    with pytest.raises(ValueError, match="not recognised as a scenerec class map"):
        sr.classify_raster(map_model, "in.tif", "map.tif")


def test_a_map_without_checksum_or_marker_is_replaced(map_model, scene, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(geotiff, "CHECKSUM_TAG", "OTHER")
        patch.setattr("scenerec_rs.maps.files.add_marker", lambda data, _: data)
        sr.classify_raster(map_model, write_raster(scene, **UTM), "map.tif", stride=TILE_SIDE)
    sr.classify_raster(map_model, "in.tif", "map.tif", stride=TILE_SIDE // 2)
    assert read_raster().shape == (7, 11)


@pytest.mark.parametrize("error_type", [PermissionError, KeyboardInterrupt])
@pytest.mark.parametrize("name", MAP_FILES)
def test_a_failed_replacement_restores_the_old_map(
    map_model, viewed_map, monkeypatch, name, error_type
):
    expected, replace = read_directory(), os.replace

    def replace_unless_open(source, target):
        if Path(target).name == name and (error_type is PermissionError or "partial" in source):
            raise error_type
        replace(source, target)

    monkeypatch.setattr(os, "replace", lambda old, new: replace_unless_open(str(old), new))
    with pytest.raises(error_type):
        sr.classify_raster(map_model, "in.tif", "map.tif")
    assert read_directory() == expected
