"""The core's JPEG reader matches Pillow, and falls back to it for unsupported files."""

import hashlib
import io
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import ExifTags, Image
from scenerec_rs import _core
from scenerec_rs.images import reading
from scenerec_rs.model.recognition import compute_fingerprints

FULL_SIZE_READER = _core.JpegReader(None, True)
ENCODERS = [sr.TinyImage(), sr.FisherVector(4, samples_per_image=50, max_size=48)]


def encode_jpeg(pixels, mode="RGB", size=None, **options):
    file, image = io.BytesIO(), Image.fromarray(pixels).convert(mode)
    (image.resize(size) if size else image).save(file, "JPEG", **options)
    return file.getvalue()


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_pixels_match_pillow(photo, mode, reduction):
    sizes = [(256, 256), (301, 263), (263, 290)]
    for size, sampling, progressive, color in product(sizes, range(3), *[(False, True)] * 2):
        data = encode_jpeg(photo, mode, size, subsampling=sampling, progressive=progressive)
        working_size = _core.WorkingSize(None, int(0.9 * np.sqrt(np.prod(size)) / reduction))
        pixels, full_size = _core.JpegReader(working_size, color).read(data)
        image = Image.open(io.BytesIO(data))
        image.draft(
            None if color or reduction == 1 else "L", (size[0] // reduction, size[1] // reduction)
        )
        assert full_size == size
        np.testing.assert_array_equal(pixels, np.atleast_3d(image), strict=True)


def test_reader_returns_none_for_unsupported_files(photo, tmp_path):
    standard = encode_jpeg(photo)
    assert FULL_SIZE_READER.read(standard)
    assert FULL_SIZE_READER.read(encode_jpeg(photo, exif=make_exif(1)))
    xmp = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'
    unsupported = [
        *(encode_jpeg(photo, exif=make_exif(orientation)) for orientation in range(2, 9)),
        standard[:2] + b"\xff\xe1" + (len(xmp) + 2).to_bytes(2) + xmp + standard[2:],
        encode_jpeg(photo, exif=b"Exif\0\0damaged"),
        encode_jpeg(photo, "CMYK"),
        encode_jpeg(photo, size=(15, 40)),
        standard[:-2],
        standard[: len(standard) // 2] + standard[-2:],
        b"",
        tmp_path,
        tmp_path / "absent.jpg",
        "a\0b",
        "\ud800",
        photo,
    ]
    assert [FULL_SIZE_READER.read(source) for source in unsupported] == [None] * len(unsupported)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_source_type_gives_the_same_row(photo, tmp_path, encoder):
    data, path = encode_jpeg(photo, size=(700, 600)), tmp_path / "a.jpg"
    path.write_bytes(data)
    with path.open("rb") as file:
        sources = [
            path,
            str(path),
            data,
            bytearray(data),
            file,
            io.BytesIO(data),
            data + b"trailer",
        ]
        model = sr.SceneClassifier(encoder).fit([*sources, photo], [0] * len(sources) + [1])
        rows = sr.encode(sources, model)
        assert compute_fingerprints(model, sources) == model.fingerprints_[:-1].tolist()
    assert (rows == rows[0]).all()
    assert len(set(model.fingerprints_)) == 2


@pytest.mark.parametrize("encoder", ENCODERS)
def test_standard_files_are_decoded_in_the_core(photo, monkeypatch, encoder):
    encoder = sr.SceneClassifier(encoder).fit([photo, photo[::-1]], [0, 1]).encoder_
    monkeypatch.setattr(reading, "_read_jpeg_in_core", None)
    assert sr.encode([encode_jpeg(photo)] * 3, encoder).any(axis=1).all()


def test_fallback_images_keep_their_indices(photo):
    standard, errors = encode_jpeg(photo), []
    images = [standard, standard[:900], encode_jpeg(0 * photo), photo, standard] * 20
    with pytest.warns(sr.DataWarning, match="is blank"):
        rows = sr.encode(images, sr.TinyImage(), on_error=errors.append)
    assert [error.index for error in errors] == list(range(1, 100, 5))
    assert rows.any(axis=1).tolist() == [True, False, False, True, True] * 20


def test_a_multiband_model_rejects_a_jpeg(photo):
    encoder = sr.TinyImage().fit([np.dstack([photo, photo])])
    with pytest.raises(sr.ImageError, match="has 3 bands"):
        encoder.transform([encode_jpeg(photo)])


def test_a_version_1_model_keeps_its_scale_and_its_hash(photo, tmp_path):
    sr.load(Path(__file__).parents[1] / "fixtures/v1_tiny.npz").save(tmp_path / "resaved.npz")
    model, data = sr.load(tmp_path / "resaved.npz"), encode_jpeg(photo, size=(400, 400))
    pixels = np.asarray(Image.open(io.BytesIO(data)))
    digest = hashlib.sha1(pixels.tobytes() + b"(400, 400, 3)").digest()
    assert compute_fingerprints(model, [data]) == [int.from_bytes(digest[:8])]
    model.fingerprints_[0] = int.from_bytes(digest[:8])
    assert sr.evaluate(model, [data], model.classes_[:1]).duplicates == [(0, 0)]
