"""Damaged JPEGs that libjpeg conceals are errors, and unusual valid ones are not."""

import io

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import ExifTags, Image
from scenerec_rs import _core

EOI_MARKER = b"\xff\xd9"
ROTATED_EXIF = Image.Exif()
ROTATED_EXIF[ExifTags.Base.Orientation] = 6
SAVE_OPTIONS = {
    "baseline": {},
    "grey": {"mode": "L"},
    "optimized": {"optimize": True, "subsampling": 1},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
    "progressive_restarts": {"progressive": True, "restart_marker_blocks": 50},
    "rotated": {"exif": ROTATED_EXIF},
    "cmyk": {"mode": "CMYK"},
}
parametrize_options = pytest.mark.parametrize("options", SAVE_OPTIONS.values(), ids=SAVE_OPTIONS)


def encode_image(pixels, mode="RGB", format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, quality=90, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).integers(0, 256, (123, 181, 3), np.uint8)


@parametrize_options
@pytest.mark.parametrize("damage", ["truncated", "zeroed_section", "zeroed_tail"])
def test_damage_is_an_error_for_every_source_type(noise, tmp_path, options, damage):
    content, path = encode_image(noise, **options), tmp_path / "a.jpg"
    for percent in (30, 55, 75, 95):
        offset = len(content) * percent // 100
        tail = {
            "truncated": EOI_MARKER,
            "zeroed_section": bytes(512) + content[offset + 512 :],
            "zeroed_tail": bytes(len(content) - offset - 2) + EOI_MARKER,
        }[damage]
        path.write_bytes(damaged := content[:offset] + tail)
        lazy_image = Image.open(io.BytesIO(damaged))
        for source in (path, damaged, damaged + b"trailer", io.BytesIO(damaged), lazy_image):
            with pytest.raises(sr.ImageError, match="damaged"):
                sr.read_image(source)
        with pytest.raises(sr.ImageError, match=r"a\.jpg: damaged"):
            sr.encode([path], sr.TinyImage())


@parametrize_options
def test_flat_regions_padding_and_trailers_are_valid(noise, options):
    flat = np.full((600, 800, 3), 128, np.uint8)
    framed = flat.copy()
    framed[200:323, 300:481] = noise
    for pixels in (noise, flat, framed):
        content = encode_image(pixels, **options)
        expected = sr.read_image(content)
        for tail in (
            bytes(100) + EOI_MARKER,
            b"\xff" * 100 + EOI_MARKER,
            b"pad" + EOI_MARKER,
            EOI_MARKER + bytes(100),
            EOI_MARKER + content[:900] + EOI_MARKER,
        ):
            np.testing.assert_array_equal(sr.read_image(content[:-2] + tail), expected)


def test_valid_zero_runs_stay_on_the_fast_path():
    content = encode_image(np.full((600, 800), 128, np.uint8), "L", optimize=True)
    assert bytes(1000) in content
    assert _core.JpegReader(None, True).read(content)


def test_each_frame_of_a_multi_picture_file_is_valid(noise):
    second = Image.fromarray(noise[::-1])
    content = encode_image(noise, format="MPO", save_all=True, append_images=[second])
    np.testing.assert_array_equal(sr.read_image(content), sr.read_image(encode_image(noise)))
    image = Image.open(io.BytesIO(content))
    image.seek(1)
    np.testing.assert_array_equal(sr.read_image(image), sr.read_image(encode_image(noise[::-1])))


def test_arithmetic_coding_is_not_checked(noise):
    content = encode_image(noise).replace(b"\xff\xc0", b"\xff\xc9", 1)
    assert _core.JpegReader.check(content[:900] + EOI_MARKER) is None


def test_corrupt_headers_do_not_panic(noise):
    generator, error_count = np.random.default_rng(0), 0
    for progressive in (False, True):
        content = np.frombuffer(encode_image(noise[:24, :24], progressive=progressive), np.uint8)
        for _ in range(1000):
            mutated = content.copy()
            mutated[generator.integers(0, len(content), 3)] = generator.integers(0, 256, 3)
            try:
                _core.JpegReader.check(mutated.tobytes())
            except ValueError:
                error_count += 1
    assert error_count > 0
