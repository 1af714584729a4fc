"""A map's georeferencing, areas and undeclared no-data."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from map_helpers import TILE_SIDE, UTM, write_raster
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import rowcol
from scenerec_rs.images.large import open_large
from scenerec_rs.maps.conversion import read_overview

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(
    "open_source", [rasterio.open, io.FileIO, lambda path: io.BytesIO(Path(path).read_bytes())]
)
def test_open_source_keeps_its_crs(map_model, scene, open_source):
    with open_source(write_raster(scene, **UTM)) as source:
        assert sr.classify_raster(map_model, source, "map.tif", stride=TILE_SIDE).unit == "m²"
        assert not source.closed
    with rasterio.open("map.tif") as file:
        assert (file.crs, file.bounds.left) == (UTM["crs"], 500_000)


def test_sidecar_crs_is_kept(map_model, scene):
    crs = "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +o_lon_p=0 +lon_0=10 +datum=WGS84"
    write_raster(scene, crs=crs, transform=rasterio.Affine(0.01, 0, 1, 0, -0.01, 1))
    assert Path("in.tif.aux.xml").exists()
    for _ in range(2):
        sr.classify_raster(map_model, "in.tif", "map.tif", stride=TILE_SIDE)
    for name in ("map.tif", "map.confidence.tif"):
        with rasterio.open("in.tif") as source, rasterio.open(name) as file:
            assert file.crs == source.crs
    assert "no data" in Path("map.tif.aux.xml").read_text()
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_rpcs_are_scaled(map_model, scene):
    terms = np.eye(20).tolist()
    rpcs = RPC(0, 100, 47, 0.01, terms[0], terms[2], 96, 96, 9, 0.01, terms[0], terms[1], 160, 160)
    sr.classify_raster(map_model, write_raster(scene, rpcs=rpcs), "map.tif", stride=TILE_SIDE)
    with rasterio.open("map.tif") as file:
        position = rowcol(file.rpcs, 9.004, 47.003, op=float)
    np.testing.assert_allclose(
        np.multiply(position, TILE_SIDE), rowcol(rpcs, 9.004, 47.003, op=float)
    )


def test_gcps_without_a_crs_are_scaled(map_model, scene):
    gcps = [GroundControlPoint(y, x, x, -y) for y in (0, 192) for x in (0, 320)]
    write_raster(scene, gcps=gcps, crs=rasterio.CRS())
    sr.classify_raster(map_model, "in.tif", "map.tif", stride=TILE_SIDE)
    with rasterio.open("map.tif") as file:
        point = file.gcps[0][-1]
    assert (point.row, point.col, point.x, point.y) == (3, 5, 320, -192)


def test_area_of_a_world_raster(map_model, scene):
    transform = rasterio.Affine(18040096 / 160, 0, -18040096, 0, -9020048 / 96, 9020048)
    write_raster(scene, crs="ESRI:54009", transform=transform)
    areas = sr.classify_raster(map_model, "in.tif", "map.tif").areas
    assert sum(areas.values()) == pytest.approx(510.07e12, rel=0.03)


@pytest.mark.parametrize("value", [0, 255])
def test_undeclared_fill_is_nodata(scene, value):
    values = np.pad(scene.clip(1, 254), [(0, 0), (1001, 7), (0, 0)], constant_values=value)
    expected = values[..., 0] == value
    values[80:90, 1100:1110] = value
    with open_large(write_raster(values, **UTM)) as image:
        with pytest.warns(sr.DataWarning, match=f"constant value {value}"):
            read_overview(image)
        np.testing.assert_array_equal(
            image.read(range(image.height), range(image.width)).mask[..., 0], expected
        )
    with open_large(write_raster(values, nodata=255 - value, **UTM)) as image:
        assert not np.ma.is_masked(read_overview(image))
