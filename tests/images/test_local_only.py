"""Reading a raster opens no network address and runs no code."""

import socket
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import scenerec_rs as sr
from rasterio.vrt import WarpedVRT
from scenerec_rs.images.large import open_large
from scenerec_rs.images.reading import read_raw

PIXELS = np.random.default_rng(0).integers(1, 255, (32, 32), np.uint8)
UTM = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}


@pytest.fixture(autouse=True)
def write_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rasterio.open("a.tif", "w", "GTiff", 32, 32, 1, dtype="uint8", **UTM) as file:
        file.write(PIXELS, 1)


@pytest.fixture
def url(monkeypatch):
    """The URL of a local server. The test fails if the server receives a connection."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def write_vrt(name, source, extra="", attributes=""):
    Path(name).write_text(
        f'<VRTDataset rasterXSize="32" rasterYSize="32"><VRTRasterBand dataType="Byte" band="1" '
        f'{attributes}>{extra}<SimpleSource><SourceFilename relativeToVRT="1">{source}'
        "</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return name


def assert_rejected(path, message):
    with pytest.raises(sr.ImageError, match=message):
        sr.read_image(path)
    with pytest.raises(sr.ImageError, match=message), open_large(path):
        pass


def test_nested_and_warped_vrts_are_read():
    with rasterio.open("a.tif") as source, WarpedVRT(source, crs="EPSG:32633") as warped:
        rasterio.shutil.copy(warped, "warped.vrt", driver="VRT")
        np.testing.assert_array_equal(read_raw("warped.vrt").values[..., 0], warped.read(1))
    Path("nested").mkdir()
    write_vrt("nested/inner.vrt", "../a.tif")
    np.testing.assert_array_equal(
        read_raw(write_vrt("b.vrt", "nested/inner.vrt")).values[..., 0], PIXELS
    )


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "vrt://", "/vsizip//vsicurl/", "WMS:"])
def test_remote_source_is_rejected(url, prefix):
    assert_rejected(write_vrt("inner.vrt", prefix + url), "not a local file")
    assert_rejected(write_vrt("outer.vrt", "inner.vrt"), "not a local file")


def test_service_description_is_rejected(url):
    Path("service.xml").write_text(
        f"<GDAL_WMTS><GetCapabilitiesUrl>{url}</GetCapabilitiesUrl></GDAL_WMTS>"
    )
    for path in ("service.xml", write_vrt("b.vrt", "service.xml")):
        assert_rejected(path, "supported format")


@pytest.mark.parametrize("suffix", ["msk", "ovr", "Msk"])
def test_sidecar_must_be_a_tiff(url, suffix):
    write_vrt(f"a.tif.{suffix}", f"/vsicurl/{url}")
    for path in ("a.tif", write_vrt("b.vrt", "a.tif")):
        assert_rejected(path, "sidecar")


def test_overview_metadata_is_rejected(url):
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=f"/vsicurl/{url}")
    for source in ("a.tif", Path("a.tif").read_bytes(), write_vrt("b.vrt", "a.tif")):
        assert_rejected(source, "OVERVIEW_FILE")


def test_crs_url_and_source_attribute_are_rejected(url):
    assert_rejected(write_vrt("b.vrt", "a.tif", f"<SRS>{url}</SRS>"), "uses SRS")
    assert_rejected(
        write_vrt("b.vrt", "a.tif", f'<SimpleSource sourcefilename="{url}"/>'), "malformed"
    )


def test_pixel_function_is_rejected(monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    function = (
        "<PixelFunctionLanguage>Python</PixelFunctionLanguage><PixelFunctionType>f"
        "</PixelFunctionType><PixelFunctionCode>open('executed', 'w')</PixelFunctionCode>"
    )
    assert_rejected(
        write_vrt("b.vrt", "a.tif", function, 'subClass="VRTDerivedRasterBand"'), "not supported"
    )
    assert not Path("executed").exists()


def test_cyclic_vrt_is_rejected():
    assert_rejected(write_vrt("b.vrt", "b.vrt"), "cyclic")
