"""High-bit-depth, multiband and no-data images."""

import io
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from helpers import compute_cosine
from PIL import Image
from scenerec_rs.images.files import is_standard_file
from scenerec_rs.images.levels import summarize_bands
from scenerec_rs.images.reading import read_raw, summarize_image
from sklearn.base import clone

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SMALL_MODEL = sr.SceneClassifier(sr.FisherVector(8, samples_per_image=200))


def write_raster(path, values, driver="GTiff", **options):
    height, width, bands = np.atleast_3d(values).shape
    with rasterio.open(
        path, "w", driver, width, height, bands, dtype=values.dtype, **options
    ) as out:
        out.write(np.moveaxis(np.atleast_3d(values), -1, 0))
    return path


@pytest.fixture(scope="module")
def split_images(data):
    return [
        [np.asarray(Image.open(path)) for path in split.paths] for split in (data.train, data.test)
    ]


@pytest.mark.parametrize(
    ("name", "dtype", "gain", "options"),
    [
        ("a.tif", "u2", 16, {"photometric": "RGB"}),
        ("a.tif", "u2", 16, {"interleave": "band", "compress": "deflate", "tiled": True}),
        ("a.tif", "u1", 1, {"photometric": "MINISBLACK", "compress": "zstd"}),
        ("a.tif", "i4", 257, {"bigtiff": "yes"}),
        ("a.tif", "f8", 1 / 255, {}),
        ("a.png", "u2", 16, {"driver": "PNG"}),
        ("a.ppm", "u2", 16, {"driver": "PNM"}),
        ("a.jp2", "u2", 16, {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}),
    ],
)
def test_high_bit_depth_colour_is_read_losslessly(tmp_path, photo, name, dtype, gain, options):
    values = (photo * float(gain)).astype(dtype)
    path = write_raster(tmp_path / name, values, **options)
    np.testing.assert_array_equal(sr.read_image(path), sr.read_image(values))
    np.testing.assert_allclose(sr.read_image(path.read_bytes()), sr.read_image(photo), atol=4e-3)
    with pytest.raises(sr.ImageError, match="damaged or truncated"):
        sr.read_image(path.read_bytes()[: path.stat().st_size // 2])


def test_white_is_zero(tmp_path, photo):
    grey = photo[:, :, 0].astype(np.uint16) * 257
    path = write_raster(tmp_path / "a.tif", ~grey, photometric="MINISWHITE")
    np.testing.assert_array_equal(sr.read_image(path), sr.read_image(grey))


@pytest.mark.parametrize("nodata", [-9999, np.nan, np.finfo("f").min])
def test_nodata_is_excluded_from_the_range_and_filled_by_reflection(tmp_path, photo, model, nodata):
    values = (photo / 255).astype("f")
    values[:24, :24] = nodata
    path = write_raster(tmp_path / "a.tif", values, nodata=nodata)
    image, expected = sr.read_image(path), sr.read_image(photo)
    np.testing.assert_allclose(image[24:], expected[24:], atol=1e-6)
    np.testing.assert_array_equal(image[23, :20], image[25, :20])
    assert compute_cosine(sr.encode(path, model), sr.encode(photo, model)) > 0.95
    with pytest.warns(sr.DataWarning, match="blank"):
        sr.encode(write_raster(path, np.full_like(values, nodata), nodata=nodata), model)


def test_fourth_band_is_alpha_only_if_mostly_zero_or_maximum(tmp_path, photo):
    infrared, alpha = photo[:, :, 1] // 2, np.full(photo.shape[:2], 255, np.uint8)
    alpha[:10] = 0
    paths = [
        write_raster(
            tmp_path / f"{index}.tif", np.dstack([photo, band]), photometric="RGB", alpha="yes"
        )
        for index, band in enumerate([infrared, alpha])
    ]
    np.testing.assert_array_equal(sr.read_image(paths[0]), sr.read_image(photo))
    assert sr.read_image(paths[1])[:10].min() == 1


def test_intensity_range_ignores_outliers_and_is_saved(data, split_images, tmp_path):
    train, test = ([image.astype(np.uint16) * 16 for image in split] for split in split_images)
    train[0][0, 0] = 60_000
    clone(SMALL_MODEL).fit(train, data.train.labels).save(tmp_path / "model.npz")
    model, with_outlier = sr.load(tmp_path / "model.npz"), test[0].copy()
    with_outlier[0, 0] = 60_000
    np.testing.assert_array_equal(model.encoder_.levels_.scale, [[0] * 3, [4095] * 3])
    for other in (with_outlier, split_images[1][0], split_images[1][0] / 255, test[0].astype("f")):
        assert compute_cosine(*sr.encode([test[0], other], model)) > 0.98


@pytest.mark.parametrize(
    ("offset", "gains"), [(0, (15, 240)), (30_000, (1, 4)), (-0.5, (1e-3, 4e-3))]
)
def test_classes_that_differ_in_brightness(split_images, offset, gains):
    train, test = (
        [offset + gain * image[:, :, 1].astype(float) for gain in gains for image in split[::3]]
        for split in split_images
    )
    labels = np.repeat(["dim", "bright"], 10)
    assert clone(SMALL_MODEL).fit(train, labels).score(test, labels) == 1


def test_image_outside_the_intensity_range_is_rejected(split_images):
    encoder = sr.TinyImage().fit([30_000 + image.astype(np.uint16) for image in split_images[0]])
    with pytest.raises(sr.ImageError, match=r"image 0: .* outside the model's intensity range"):
        encoder.transform(split_images[0][0].astype(np.uint16))


@pytest.mark.parametrize(("bands", "discriminative_band"), [(2, 1), (4, 3), (13, 7), (16, 15)])
def test_classes_that_differ_in_one_band(random, split_images, bands, discriminative_band):
    def make_tile(image, label):
        values = image[:64, :96, np.arange(bands) % 3] * 8.0 + random.normal(0, 30, (64, 96, bands))
        values[:, :, discriminative_band] += 300 * label
        return values.clip(0).astype(np.uint16)

    labels = [0, 1] * 15
    train, test = (list(map(make_tile, split, labels, strict=False)) for split in split_images)
    model = clone(SMALL_MODEL).fit(train, labels)
    assert model.score(test, labels) >= 0.9
    assert model.predict(test[1]).tolist() == [1]
    assert "data:image" in sr.evaluate(model, test, labels).to_html()
    with pytest.raises(sr.ImageError, match=f"has 3 bands, but the model's images have {bands}"):
        model.predict(split_images[1][0])


def test_rgb_model_rejects_other_band_counts(model, photo):
    version_1_model = sr.load(Path(__file__).parents[1] / "fixtures/v1_fisher.npz")
    opaque = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    assert version_1_model.predict(opaque) == version_1_model.predict(photo)
    for classifier in (model, version_1_model):
        with pytest.raises(sr.ImageError, match="has 6 bands, but the model's images have 1 or 3"):
            classifier.predict(np.dstack([photo, photo]))


@pytest.mark.parametrize("file_format", ["GIF", "TIFF", "PNG", "WEBP"])
def test_multiple_frames_emit_a_warning(photo, model, file_format):
    file, first = io.BytesIO(), Image.fromarray(photo)
    first.save(file, file_format, save_all=True, append_images=[first.rotate(180)])
    for read in (sr.read_image, model.predict):
        with pytest.warns(sr.DataWarning, match="only the first is used"):
            read(file)


@pytest.mark.filterwarnings("error::scenerec_rs.DataWarning")
def test_overviews_are_not_pages(tmp_path, photo):
    with rasterio.open(write_raster(tmp_path / "a.tif", photo), "r+") as dataset:
        dataset.build_overviews([2])
    np.testing.assert_array_equal(sr.read_image(tmp_path / "a.tif"), sr.read_image(photo))


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_jpeg(tmp_path, photo, model):
    Image.fromarray(photo[:, :, 1]).resize((16_320, 12_240), 0).save(tmp_path / "a.jpg")
    limit = Image.MAX_IMAGE_PIXELS
    with open(tmp_path / "a.jpg", "rb") as file:
        assert sr.encode([tmp_path / "a.jpg", file], model).any(axis=1).all()
    assert limit == Image.MAX_IMAGE_PIXELS < 100e6


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("band_count", "dtype", "is_standard"),
    [(1, "u1", True), (3, "u1", True), (4, "u1", False), (1, "u2", False), (3, "u2", False)],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_header_summary_matches_the_decoded_one(tmp_path, suffix, band_count, dtype, is_standard):
    path, values = (
        tmp_path / f"image{suffix}",
        np.random.default_rng(0).integers(255, size=(band_count, 20, 20)),
    )
    with rasterio.open(
        path, "w", width=20, height=20, count=band_count, dtype=np.dtype(dtype).name
    ) as file:
        file.write(values.astype(dtype))
    with path.open("rb") as file:
        assert is_standard_file(file) == is_standard
    np.testing.assert_equal(summarize_image(path), summarize_bands(read_raw(path)))
