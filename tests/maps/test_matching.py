"""Matching a raster to a model's ground resolution and band names, and class colours."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from map_helpers import (
    LAYOUT,
    TILE_SIDE,
    UTM,
    draw_tiles,
    make_map_encoder,
    read_raster,
    sample_tile_centers,
    write_raster,
)
from PIL import Image
from rasterio.enums import ColorInterp
from scenerec_rs.images.rasters import RasterMetadata
from scenerec_rs.model.tile_metadata import read_tile_metadata

RGB, TARGETS = ("red", "green", "blue"), [0, 1, 2, 3] * 8


def write_declared_raster(values, name="in.tif", pixel_size=2, band_names=RGB):
    transform = UTM["transform"] @ rasterio.Affine.scale(pixel_size / 2)
    write_raster(values, name, crs=UTM["crs"], transform=transform, photometric="minisblack")
    with rasterio.open(name, "r+") as file:
        file.descriptions = band_names
    return name


@pytest.fixture(scope="module")
def declared_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiles")
    paths = [
        write_declared_raster(tile, directory / f"{index}.tif")
        for index, tile in enumerate(draw_tiles(TARGETS, 0))
    ]
    sr.SceneClassifier(make_map_encoder()).fit(paths, TARGETS).save(directory / "model.npz")
    return sr.load(directory / "model.npz")


def test_metadata_is_recorded_and_saved(declared_model, map_model):
    assert declared_model.pixel_size_ == pytest.approx(2, rel=1e-3)
    assert declared_model.band_names_ == RGB
    for model in (map_model, sr.load(Path(__file__).parents[1] / "fixtures/v1_fisher.npz")):
        assert (model.pixel_size_, model.band_names_) == (None, None)


def test_metadata_attribute_of_training_sequence_is_recorded():
    class Tiles(list):
        metadata = RasterMetadata(10.0, ("b4", "b3", "b2"))

    model = sr.SceneClassifier(make_map_encoder()).fit(Tiles(draw_tiles(TARGETS, 0)), TARGETS)
    assert (model.pixel_size_, model.band_names_) == Tiles.metadata


def test_inconsistent_fields_are_not_recorded(scene):
    first = write_declared_raster(scene, "first.tif")
    coarse = write_declared_raster(scene, "coarse.tif", pixel_size=4)
    reordered = write_declared_raster(scene, "reordered.tif", band_names=RGB[::-1])
    assert read_tile_metadata(None, [first, coarse], (), 3) == (None, RGB)
    assert read_tile_metadata(None, [first, reordered], (), 3).band_names is None
    assert read_tile_metadata(None, [first, "missing.tif"], {1}, 3).band_names == RGB
    assert read_tile_metadata(None, [first], (), 4).band_names is None


def test_window_covers_the_ground_area_of_a_tile(declared_model, scene):
    raster = write_declared_raster(scene.repeat(2, 0).repeat(2, 1), pixel_size=1)
    assert sr.classify_raster(declared_model, raster, "map.tif").window == 2 * TILE_SIDE
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)
    raster = write_declared_raster(scene, pixel_size=30)
    with pytest.raises(ValueError, match=r"64 pixels of 2 m, and in.tif has pixels of 30 m"):
        sr.classify_raster(declared_model, raster, "map.tif")
    assert sr.classify_raster(declared_model, raster, "map.tif", 48).window == 48


def test_bands_are_matched_by_name(declared_model, scene):
    sr.classify_raster(declared_model, write_declared_raster(scene), "expected.tif")
    expected = read_raster("expected.confidence.tif")
    values = np.dstack([255 - scene[..., 0], scene[..., ::-1], scene[..., 1] // 2])
    raster = write_declared_raster(values, band_names=("NIR", "Blue", "Green", "Red", "SWIR"))
    sr.classify_raster(declared_model, raster, "map.tif")
    np.testing.assert_array_equal(read_raster("map.confidence.tif"), expected)
    raster = write_declared_raster(scene[..., ::-1], band_names=("B2", "B3", "B4"))
    with pytest.raises(ValueError, match=r"are red, green, blue, and those of in.tif are b2, b3"):
        sr.classify_raster(declared_model, raster, "map.tif")
    sr.classify_raster(declared_model, raster, "map.tif", bands=[3, 2, 1])
    np.testing.assert_array_equal(read_raster("map.confidence.tif"), expected)
    with rasterio.open(raster, "r+") as file:
        file.colorinterp = [ColorInterp[name] for name in RGB[::-1]]
    sr.classify_raster(declared_model, raster, "map.tif")
    np.testing.assert_array_equal(read_raster("map.confidence.tif"), expected)


def test_reordered_bands_warn_if_the_model_has_no_band_names(map_model, scene):
    with pytest.warns(sr.DataWarning, match="in.tif has the bands blue, green, red"):
        sr.classify_raster(map_model, write_declared_raster(scene, band_names=RGB[::-1]), "map.tif")


def test_colors_reach_the_color_table_and_the_preview(declared_model, scene):
    raster, colors = write_declared_raster(scene), {0: "navy", "2": (1, 2, 3)}
    sr.classify_raster(declared_model, raster, "default.tif")
    sr.classify_raster(declared_model, raster, "map.tif", colors=colors)
    with rasterio.open("map.tif") as file, rasterio.open("default.tif") as default:
        expected = default.colormap(1) | {1: (0, 0, 128, 255), 3: (1, 2, 3, 255)}
        assert file.colormap(1) == expected
    assert (np.asarray(Image.open("map.preview.png")) == (0, 0, 128)).all(axis=2).any()


@pytest.mark.parametrize(
    ("colors", "message"),
    [
        ({9: "red"}, "unknown class 9; expected 0, 1, 2, 3"),
        ({0: "reddish"}, "'reddish' for class 0"),
        ({0: (0, 0, 256)}, "3 integers from 0 to 255"),
        ({0: 3}, "has 3 for class 0"),
        (["red"], "must be a dict"),
    ],
)
def test_invalid_colors_are_rejected(declared_model, scene, colors, message):
    with pytest.raises(ValueError, match=message):
        sr.classify_raster(declared_model, scene, "map.tif", colors=colors)
