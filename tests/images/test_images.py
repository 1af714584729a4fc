"""Image file formats and array layouts."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import compute_cosine, posix_only
from PIL import ExifTags, Image
from PIL.Image import Transpose

STORED_TRANSPOSITIONS = [
    Transpose.FLIP_LEFT_RIGHT,
    Transpose.ROTATE_180,
    Transpose.FLIP_TOP_BOTTOM,
    Transpose.TRANSPOSE,
    Transpose.ROTATE_90,
    Transpose.TRANSVERSE,
    Transpose.ROTATE_270,
]
DEPTH_CONVERSIONS = {
    "16 bits": lambda grey: grey.astype(np.uint16) * 257,
    "12 bits": lambda grey: np.rint(grey * (4095 / 255)).astype(np.uint16),
    "8 bits in 16": lambda grey: grey.astype(np.uint16),
    "floats to 1": lambda grey: grey.astype(np.float32) / 255,
    "floats to 255": lambda grey: grey.astype(np.float32),
}


@pytest.fixture
def grey(photo):
    return np.asarray(Image.fromarray(photo).convert("L"))


def assert_reads_as(source, grey, model):
    image = sr.read_image(source)
    assert image.dtype == np.float32
    np.testing.assert_allclose(image, grey / 255, atol=2e-4)
    assert compute_cosine(sr.encode([source], model), sr.encode(grey, model)) > 0.99


@pytest.mark.parametrize(
    ("depth", "suffix"),
    [
        *((depth, "tif") for depth in DEPTH_CONVERSIONS),
        ("16 bits", "png"),
        ("12 bits", "png"),
        ("16 bits", "pgm"),
    ],
)
def test_high_bit_depth_files(tmp_path, grey, model, depth, suffix):
    Image.fromarray(DEPTH_CONVERSIONS[depth](grey)).save(tmp_path / f"a.{suffix}")
    assert_reads_as(tmp_path / f"a.{suffix}", grey, model)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_orientation(tmp_path, photo, model, orientation, suffix):
    # Large enough to be rescaled, so that the working size must be transposed too.
    upright = Image.fromarray(photo).convert("L").resize((480, 300))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright.transpose(STORED_TRANSPOSITIONS[orientation - 2]).save(
        tmp_path / f"a.{suffix}", exif=exif
    )
    assert_reads_as(tmp_path / f"a.{suffix}", np.asarray(upright), model)


def test_invalid_exif_does_not_prevent_decoding(tmp_path, photo):
    tags = struct.pack("<HHIH2xHHI4s", 0x112, 3, 1, 6, 0x11A, 2, 3, b"72")
    resolution_as_text = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    Image.fromarray(photo).save(tmp_path / "rotated.jpg", exif=resolution_as_text)
    Image.fromarray(photo).save(tmp_path / "damaged.png", exif=b"Exif\0\0not a TIFF header")
    assert sr.read_image(tmp_path / "rotated.jpg").shape == photo.shape[1::-1]
    np.testing.assert_array_equal(sr.read_image(tmp_path / "damaged.png"), sr.read_image(photo))


def test_an_image_whose_file_is_closed(tmp_path, photo):
    Image.fromarray(photo).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pass
    with pytest.raises(sr.ImageError, match="closed before it was read"):
        sr.read_image(image)


def test_transparent_pixels_do_not_affect_features(tmp_path, random, photo, model):
    features = []
    for name in ("a.png", "b.png"):
        rgba = random.integers(0, 256, (176, 224, 4), np.uint8)
        rgba[..., 3] = 0
        rgba[16:-16, 16:-16] = np.dstack([photo, np.full(photo.shape[:2], 255)])
        Image.fromarray(rgba).save(tmp_path / name)
        features += [sr.encode(tmp_path / name, model), sr.encode(rgba, model)]
    assert all(np.array_equal(row, features[0]) for row in features)
    assert sr.read_image(tmp_path / "a.png")[0, 0] == 1


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("palette.png", "P", {}),
        ("a.gif", "L", {}),
        ("alpha.png", "LA", {}),
        ("cmyk.jpg", "CMYK", {"quality": 98}),
        ("progressive.jpg", "RGB", {"quality": 98, "progressive": True}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.avif", "RGB", {"quality": 98}),
        ("really_png.jpg", "L", {"format": "PNG"}),
        ("UPPER.BMP", "L", {}),
        ("café 風景", "L", {"format": "PNG"}),
    ],
)
def test_formats_and_names(tmp_path, grey, name, mode, options):
    Image.fromarray(grey).convert(mode).save(tmp_path / name, **options)
    assert np.abs(sr.read_image(tmp_path / name) - grey / 255).mean() < 0.006


def test_heic_needs_its_extra(tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(50))
    monkeypatch.setattr("scenerec_rs.images.pillow_files.find_spec", lambda name: None)
    with pytest.raises(sr.ImageError, match=r"a\.heic.*\[heic\]"):
        sr.read_image(tmp_path / "a.heic")


def test_heic(tmp_path, photo):
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(photo)).save(
        tmp_path / "a.heic", quality=95
    )
    assert np.abs(sr.read_image(tmp_path / "a.heic") - sr.read_image(photo)).mean() < 0.01


def test_every_kind_of_source_gives_the_same_features(tmp_path, photo, model):
    path = tmp_path / "a.png"
    Image.fromarray(photo).save(path)
    with Image.open(path) as opened:
        features = sr.encode([path, str(path), opened, photo, io.BytesIO(path.read_bytes())], model)
    assert (features == features[0]).all()


def test_grey_and_colour_mix(data):
    images = [
        Image.open(path).convert("L" if index % 2 else "RGB")
        for index, path in enumerate(data.train.paths)
    ]
    model = sr.SceneClassifier(sr.FisherVector(8, samples_per_image=200)).fit(
        images, data.train.labels
    )
    assert model.score(data.test.paths, data.test.labels) > 0.8


def test_a_model_of_grey_images_ignores_colour(data, photo):
    encoder = sr.FisherVector(8, samples_per_image=200).fit(
        [sr.read_image(path) for path in data.train.paths]
    )
    assert compute_cosine(encoder.transform(photo), encoder.transform(sr.read_image(photo))) > 0.999


def test_large_rotated_jpeg_is_downscaled(tmp_path, photo, model):
    large, exif = Image.fromarray(photo).resize((4000, 3000)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large.transpose(Transpose.ROTATE_90).save(tmp_path / "a.jpg", quality=95, exif=exif)
    pixels, size, *_ = model.encoder_.get_compiled().load(tmp_path / "a.jpg")
    assert pixels.shape == (375, 500, 3)
    assert size[0] / size[1] == pytest.approx(4 / 3, abs=0.01)
    assert compute_cosine(sr.encode(tmp_path / "a.jpg", model), sr.encode(large, model)) > 0.9


@pytest.mark.parametrize("encoder", [None, sr.BagOfWords(), sr.Vlad()])
def test_thumbnails_work_with_default_settings(data, encoder):
    train, test = (
        [Image.open(path).resize((32, 32)) for path in split.paths]
        for split in (data.train, data.test)
    )
    assert (
        sr.SceneClassifier(encoder).fit(train, data.train.labels).score(test, data.test.labels)
        > 0.6
    )


@pytest.mark.parametrize("level", [0, 130, 255])
def test_a_blank_image_warns(model, level):
    blank = np.full((500, 700), level, np.uint8)
    for encode in (model.predict_proba, sr.TinyImage().transform):
        with pytest.warns(sr.DataWarning, match="image 0 is blank"):
            assert np.isfinite(encode([blank])).all()


def make_png_header(side):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT", b"IEND"]
    packed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def encode_image(array, file_format):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, file_format)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda photo: b"", "empty"),
        (lambda photo: b"Just some text.", "not an image"),
        (lambda photo: encode_image(photo, "JPEG")[:2000], "truncated"),
        (lambda photo: encode_image(photo, "JPEG")[:30], "truncated"),
        (lambda photo: encode_image(photo, "PNG")[:2000], "truncated"),
        (lambda photo: encode_image(photo[:8, :8], "PNG"), "too small"),
        (lambda photo: encode_image(photo[:1], "PNG"), "too small"),
        (lambda photo: make_png_header(20_000), "limit"),
        (None, "No such file"),
    ],
)
def test_invalid_file_error_names_the_file_and_cause(tmp_path, photo, model, content, cause):
    if content:
        (tmp_path / "bad.jpg").write_bytes(content(photo))
    for encoder in (model, sr.TinyImage()):
        with pytest.raises(sr.ImageError, match=rf"bad\.jpg: .*{cause}"):
            sr.encode([photo, tmp_path / "bad.jpg"], encoder)


@posix_only
def test_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(sr.ImageError, match="not a regular file"):
        sr.read_image(tmp_path / "a.jpg")


def test_an_image_smaller_than_the_descriptor_is_rejected(photo):
    encoder = sr.BagOfWords(4, features=sr.DenseSift(bin_sizes=30)).fit(photo)
    with pytest.raises(sr.ImageError, match="image 1: too small for any descriptor"):
        encoder.transform([photo, photo[:60]])


@pytest.mark.parametrize(
    "convert",
    [
        *DEPTH_CONVERSIONS.values(),
        np.asfortranarray,
        lambda grey: np.repeat(grey, 2, axis=1)[:, ::2],
        lambda grey: np.broadcast_to(grey, grey.shape),
        lambda grey: (grey / 255).astype(">f8"),
        lambda grey: (grey.astype(int) * 257).astype(">u2"),
        lambda grey: grey.astype(np.int64),
        lambda grey: grey[:, :, None],
        lambda grey: np.dstack([grey] * 3),
        lambda grey: np.dstack([grey / 255] * 3 + [np.ones(grey.shape)]),
    ],
)
def test_array_types_and_layouts(grey, model, convert):
    assert_reads_as(convert(grey), grey, model)


def test_bool_arrays(grey):
    np.testing.assert_array_equal(sr.read_image(grey > 100), grey > 100)


def test_values_outside_the_range_are_scaled_not_clipped(grey):
    assert (
        np.abs(sr.dense_sift(grey / 127.5 - 1)[1].astype(int) - sr.dense_sift(grey)[1]).max() <= 1
    )


def test_stacks(photo, grey, model):
    for image in (photo, grey):
        np.testing.assert_array_equal(
            sr.encode(np.stack([image] * 5), model), sr.encode([image] * 5, model)
        )
    with pytest.raises(ValueError, match=r"list\(array\).*moveaxis"):
        sr.encode(np.moveaxis(photo, -1, 0), model)
    with pytest.raises(sr.ImageError, match="moveaxis"):
        sr.encode([np.moveaxis(photo, -1, 0)], model)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_pixels_must_be_finite(grey, value):
    image = grey.astype(float)
    image[5, 5] = value
    with pytest.raises(ValueError, match="NaN"):
        sr.dense_sift(image)


def test_standardised_pixels_keep_their_contrast(grey):
    values = grey.astype(float)
    expected = (values - values.min()) / np.ptp(values)
    np.testing.assert_allclose(
        sr.read_image((values - values.mean()) / values.std()), expected, atol=1e-5
    )


@pytest.mark.parametrize("shape", [(16, 1000), (3000, 20), (30, 6000)])
def test_thin_strips(random, model, shape):
    assert np.linalg.norm(sr.encode(random.random(shape), model)) == pytest.approx(1, abs=1e-4)
