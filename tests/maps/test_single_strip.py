"""Maps of 16-bit TIFFs that are stored as one compressed strip."""

import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from scenerec_rs.images import large

IO_COUNTERS = Path("/proc/self/io")
UTM = {"crs": "EPSG:32632", "transform": rasterio.Affine(5, 0, 5e5, 0, -5, 5e6)}
pytestmark = [
    pytest.mark.parametrize("compress", ["deflate", "lzw"]),
    pytest.mark.parametrize("interleave", ["pixel", "band"]),
]


@pytest.fixture(autouse=True)
def shrink_cache(monkeypatch):
    """Make the strip larger than the base cache size, as that of a large raster is."""
    monkeypatch.setattr(large, "_STRIP_CACHE_BYTES", 150_000)
    monkeypatch.setattr(large, "_TILE_CACHE_BYTES", 150_000)


def write_tiff(name, values, **profile):
    height, width, count = values.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, dtype="uint16", **UTM, **profile
    ) as file:
        file.write(np.moveaxis(values, -1, 0))
    return name


def count_read_bytes():
    return int(re.search(r"rchar: (\d+)", IO_COUNTERS.read_text())[1])


def test_map_equals_that_of_the_tiled_file(map_model, scene, compress, interleave):
    values, maps = np.atleast_3d(scene).astype(np.uint16) * 257, []
    for layout in ({"tiled": True}, {"blockysize": len(values)}):
        raster = write_tiff("in.tif", values, compress=compress, interleave=interleave, **layout)
        files = sr.classify_raster(map_model, raster, "map.tif", levels=(0, 65535)).files
        with rasterio.open(files.classes) as classes, rasterio.open(files.confidence) as confidence:
            maps.append(np.vstack([classes.read(), confidence.read()]))
    assert len(np.unique(maps[0][0])) > 1
    np.testing.assert_array_equal(*maps)


@pytest.mark.skipif(not IO_COUNTERS.exists(), reason="requires Linux's I/O counters")
def test_strip_is_read_once_while_other_rasters_are_opened(random, compress, interleave):
    values = random.integers(2**16, size=(900, 800, 3), dtype=np.uint16)
    raster = write_tiff(
        "in.tif", values, compress=compress, interleave=interleave, blockysize=900, nodata=0
    )
    other = write_tiff("other.tif", values[:16, :16])
    with large.open_large(raster) as image:
        start = count_read_bytes()
        for top in range(0, 900, 200):
            window = image.read(range(top, top + 100), range(50, 150))
            np.testing.assert_array_equal(window.data, values[top : top + 100, 50:150])
            with large.open_large(other):
                pass
        assert count_read_bytes() - start < 1.5 * Path(raster).stat().st_size
