"""Batch calls on images, against single calls and Pillow."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenerec_rs import _core
from scipy.ndimage import gaussian_filter

WORKERS, ONE_WORKER = _core.Workers(3), _core.Workers(1)
SIDES, BAND_COUNTS = st.integers(1, 70), st.sampled_from([1, 2, 3, 4, 7])


def make_image(width, height, band_count=3, as_float=False):
    noise = np.random.default_rng([width, height]).normal(size=(height, width, band_count))
    values = np.clip(0.5 + gaussian_filter(noise, (2, 2, 0)), 0.15, 0.85)
    return values.astype("f") if as_float else (255 * values).astype("u1"), (width, height)


def encode_jpeg(pixels, quality=90):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def resize_with_pillow(pixels, size):
    bands = np.moveaxis(pixels.astype("f") / (255 if pixels.dtype == "u1" else 1), -1, 0)
    return np.dstack([Image.fromarray(band).resize(size, Image.BILINEAR) for band in bands])


def test_read_batch_matches_read():
    reader = _core.JpegReader(None, True)
    files = [encode_jpeg(make_image(20 + index, 30)[0]) for index in range(5)]
    *results, damaged, wrong_type = reader.read_batch([*files, files[0][:99], 3], WORKERS)
    assert damaged is wrong_type is None
    for file, (pixels, full_size, fingerprint) in zip(files, results, strict=True):
        np.testing.assert_array_equal(pixels, reader.read(file)[0])
        assert (full_size, fingerprint) == (reader.read(file)[1], _core.compute_fingerprint(pixels))


@pytest.mark.parametrize("workers", [WORKERS, ONE_WORKER])
def test_write_rows_accepts_files_and_decoded_images(workers):
    reader, writer = _core.JpegReader(None, True), _core.RowWriter.tiny(4)
    file = encode_jpeg(make_image(40, 30)[0])
    pixels, size = reader.read(file)
    unsupported = [
        (0 * pixels, size),
        (pixels[::2], size),
        (pixels.astype("f"), size),
        (pixels,),
        3,
    ]
    images, rows = [file, (pixels, size, "extra"), *unsupported], np.zeros((7, 16), "f")
    results = writer.write_rows(reader, images, rows, workers)
    assert results == [True, True, *[False] * len(unsupported)]
    np.testing.assert_array_equal(
        rows[:2], [_core.compute_tiny_image(pixels, 4, None, workers)[0]] * 2
    )
    assert writer.write_rows(None, images, rows, workers)[:2] == [False, True]


@given(SIDES, SIDES, BAND_COUNTS, st.booleans(), st.tuples(SIDES, SIDES))
def test_resize_pixels_matches_pillow(width, height, band_count, as_float, size):
    pixels, _ = make_image(width, height, band_count, as_float)
    resized = _core.resize_pixels(pixels, size, WORKERS)
    np.testing.assert_allclose(resized, resize_with_pillow(pixels, size), atol=1e-5)


def test_thumbnails_are_stretched_luma():
    image = make_image(90, 90, 1)
    thumbnails = _core.make_thumbnails([image, None, (image[0], (0, 0))], WORKERS)
    luma = resize_with_pillow(image[0], (52, 52)).ravel()
    np.testing.assert_allclose(thumbnails[0], 255 * (luma - luma.min()) / np.ptp(luma), atol=0.51)
    assert thumbnails.shape == (3, _core.THUMBNAIL_BYTES)
    assert not thumbnails[1:].any()


@given(SIDES | st.integers(1, 3), SIDES | st.integers(1, 3), BAND_COUNTS, st.booleans())
def test_augmentation_depends_only_on_image_and_seed(width, height, band_count, as_float):
    image, seeds = make_image(width, height, band_count, as_float), range(width, width + 3)
    for seed, pixels in zip(seeds, _core.augment_images([image] * 3, seeds, WORKERS), strict=True):
        np.testing.assert_array_equal(pixels, _core.augment_images([image], [seed], ONE_WORKER)[0])
        if seed % 3 == 1 or (seed % 3 == 2 and band_count in (1, 3)):
            assert pixels.shape == image[0].shape
            continue
        assert 0.3 * width - 0.5 <= pixels.shape[1] <= max(1, 0.7 * width + 0.5)
        expected = resize_with_pillow(image[0], pixels.shape[1::-1])
        np.testing.assert_allclose(pixels / (1 if as_float else 255), expected, atol=0.002)


@pytest.mark.parametrize("as_float", [False, True])
def test_noise_has_zero_mean_and_bounded_deviation(as_float):
    image = make_image(99, 99, as_float=as_float)
    noisy = np.array(_core.augment_images([image] * 30, range(1, 90, 3), WORKERS), float)
    noise = (noisy - image[0]).reshape(30, -1) * (255 if as_float else 1)
    assert np.abs(noise.mean(axis=1)).max() < 0.2
    assert 1.9 < noise.std(axis=1).min() < 3
    assert 6 < noise.std(axis=1).max() < 7.2


@pytest.mark.parametrize("as_float", [False, True])
def test_recompression_error_is_within_pillows_range(as_float):
    pixels, _ = make_image(99, 75)
    min_error, max_error = (
        np.std(np.asarray(Image.open(io.BytesIO(encode_jpeg(pixels, quality))), float) - pixels)
        for quality in (80, 30)
    )
    images = [make_image(99, 75, as_float=as_float)] * 10
    for recompressed in _core.augment_images(images, range(2, 30, 3), WORKERS):
        assert min_error < np.std(recompressed.astype(float) - pixels) < max_error


def test_invalid_arguments_raise():
    image = make_image(9, 9)
    with pytest.raises(ValueError, match="2 seeds"):
        _core.augment_images([image], [1, 2], WORKERS)
    with pytest.raises(TypeError):
        _core.augment_images([None], [1], WORKERS)
    for size in [(0, 5), (2**40, 2**40)]:
        with pytest.raises(ValueError, match="resized values"):
            _core.resize_pixels(image[0], size, WORKERS)
