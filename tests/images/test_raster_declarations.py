"""Rasters are read as they declare, identically in full and in windows."""

import subprocess
import sys

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import scenerec_rs as sr
from PIL import Image
from rasterio.env import get_gdal_config
from scenerec_rs.images.large import open_large
from scenerec_rs.images.levels import Levels
from scenerec_rs.images.rasters import read_metadata
from scenerec_rs.images.reading import read_raw

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
UTM = {"crs": "EPSG:32632", "transform": rasterio.Affine(5, 0, 5e5, 0, -20, 5e6)}
PIXELS = np.random.default_rng(0).integers(1, 255, (32, 48, 3), np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_tiff(values=PIXELS, **profile):
    with rasterio.open(
        "a.tif", "w", "GTiff", 48, 32, values.shape[2], dtype=values.dtype, **profile
    ) as file:
        file.write(np.moveaxis(values, -1, 0))
    return "a.tif"


def read_values(path):
    values = read_raw(path).values
    with open_large(path) as image:
        assert image.read(range(3, 20), range(5, 40)).tolist() == values[3:20, 5:40].tolist()
    return values


@pytest.mark.parametrize("profile", [{}, UTM])
@pytest.mark.parametrize(("bit_count", "dtype"), [(4, "u1"), (6, "u1"), (10, "u2"), (14, "u2")])
def test_bit_depth_sets_the_white_level(bit_count, dtype, profile):
    values = (PIXELS[..., :1] / 256 * 2**bit_count).astype(dtype)
    read_values(write_tiff(values, nbits=bit_count, **profile))
    np.testing.assert_allclose(
        sr.read_image("a.tif"), values[..., 0] / (2**bit_count - 1), atol=3e-3
    )


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_white_is_zero_with_a_georeference(dtype):
    values = PIXELS[..., :1].astype(dtype)
    np.testing.assert_array_equal(
        read_values(write_tiff(~values, photometric="MINISWHITE", **UTM)), values
    )


def test_scale_and_offset_are_applied():
    with rasterio.open(write_tiff(PIXELS.astype("u2") * 10 + 1000, **UTM), "r+") as file:
        file.scales, file.offsets = [1e-4] * 3, [-0.1] * 3
    np.testing.assert_allclose(read_values("a.tif"), PIXELS / 1000, atol=1e-6)
    for learned_range in ([0, 0.255], [1000, 3550]):
        levels = Levels(3, np.transpose([learned_range] * 3))
        np.testing.assert_allclose(levels.apply(read_raw("a.tif")), PIXELS / 255, atol=1e-5)


@pytest.mark.parametrize("is_internal", [True, False])
def test_mask_without_a_georeference(is_internal):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal),
        rasterio.open(write_tiff(), "r+") as file,
    ):
        file.write_mask(PIXELS[..., 0] > 99)
    np.testing.assert_array_equal(read_values("a.tif").mask[..., 1], PIXELS[..., 0] <= 99)


def test_nodata_does_not_mask_opaque_alpha():
    values = np.dstack([PIXELS, np.full((32, 48), 255, "u1")])
    values[:4] = 255
    mask = read_values(write_tiff(values, photometric="rgb", alpha="yes", nodata=255, **UTM)).mask
    assert mask[:4].all()
    assert not mask[4:].any()


@pytest.mark.parametrize("mode", ["YCbCr", "CMYK", "RGB"])
def test_jpeg_2000_color_space(mode):
    Image.fromarray(PIXELS).convert(mode).save("a.jp2")
    np.testing.assert_allclose(read_values("a.jp2").astype(int), PIXELS, atol=3)


def test_complex_samples_are_an_error():
    write_tiff(PIXELS.astype("complex64"), **UTM)
    for read in (sr.read_image, read_values, lambda path: open_large(path).__enter__()):
        with pytest.raises((sr.ImageError, ValueError), match="complex samples"):
            read("a.tif")


@pytest.mark.parametrize("driver", ["VRT", "HFA", "ENVI", "EHdr", "NITF", "RRASTER"])
def test_other_local_formats(driver):
    name = "b." + {"EHdr": "bil", "RRASTER": "grd"}.get(driver, driver.lower())
    rasterio.shutil.copy(write_tiff(**UTM), name, driver=driver)
    np.testing.assert_array_equal(read_values(name), PIXELS)


def test_dataset_is_an_image():
    encoder = sr.TinyImage().fit([PIXELS])
    with rasterio.open(write_tiff(**UTM)) as dataset:
        for images in (dataset, iter([dataset])):
            np.testing.assert_array_equal(encoder.transform(images), encoder.transform([PIXELS]))


def test_cache_size_is_restored():
    with rasterio.Env():
        expected = get_gdal_config("GDAL_CACHEMAX")
        read_values(write_tiff(**UTM))
        assert get_gdal_config("GDAL_CACHEMAX") == expected


def test_metadata():
    assert read_metadata(write_tiff(**UTM)) == (pytest.approx(10, 1e-3), ("red", "green", "blue"))
    with rasterio.open("a.tif", "r+") as file:
        file.descriptions = "B8", "B4", "B3"
        file.crs, file.transform = "EPSG:4326", rasterio.Affine(1e-4, 0, 9, 0, -1e-4, 60)
    assert read_metadata("a.tif") == (pytest.approx(7.885, 1e-3), ("b8", "b4", "b3"))


def test_metadata_of_plain_images_does_not_import_rasterio():
    for name in (names := ["a.jpg", "a.png", "a.tif", "a.bmp"]):
        Image.fromarray(PIXELS).save(name)
    code = (
        "import sys; from scenerec_rs.images.rasters import read_metadata;"
        f"assert set(map(read_metadata, {names})) == {{(None, None)}};"
        "assert 'rasterio' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-B", "-c", code], check=False).returncode == 0
