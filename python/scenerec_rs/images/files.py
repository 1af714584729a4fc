"""Decoder selection: Pillow for the files that it reads losslessly, otherwise GDAL."""

from typing import IO, Any

import numpy as np
from PIL import ImageFile
from PIL.ExifTags import Base as Tag

from .decode_options import FULL_DECODE, DecodeOptions
from .formats import (
    GDAL_TAGS,
    JPEG_2000_SIGNATURES,
    get_gdal_driver,
    is_tiff,
    read_header,
    read_tiff_tags,
)
from .gdal_opening import get_file_path, has_sidecar
from .pillow_files import (
    JPEG_SIGNATURE,
    MULTIPLE_FRAMES_NOTICE,
    apply_orientation,
    guard_decoder,
    has_pillow_signature,
    open_image,
    read_opened_image,
)
from .rasters import read_raster
from .raw import Raw, check_size

# None, the fax codes, LZW, JPEG, Deflate and PackBits.
_PILLOW_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946}
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_PREMULTIPLIED = (1,)
# The bits of NewSubfileType.
_OVERVIEW, _MASK = 0b001, 0b100


def has_image_signature(file: IO[bytes]) -> bool:
    header = read_header(file)
    return (
        is_tiff(header) or header.startswith(JPEG_2000_SIGNATURES) or bool(open_image(file, header))
    )


def is_standard_file(file: IO[bytes]) -> bool:
    """Whether the header alone shows that `file` decodes to 8-bit grey or RGB."""
    header = read_header(file)
    if header.startswith(JPEG_SIGNATURE):
        return True
    if is_tiff(header):
        tags = read_tiff_tags(file)[0]
        with guard_decoder():
            bands = int(tags.get(Tag.SamplesPerPixel, 1))
            is_plain = tags.get(Tag.PhotometricInterpretation) in (_BLACK_IS_ZERO, _RGB)
            return is_plain and bands in (1, 3) and _is_supported_by_pillow(tags, bands, False)
    if get_gdal_driver(header) != "PNG":
        return False
    image = open_image(file, header)
    return image.mode in ("L", "RGB") and not _would_lose_bits(image)


def read_file(file: IO[bytes], options: DecodeOptions) -> Raw:
    header = read_header(file)
    if is_tiff(header):
        return _read_tiff(file, header)
    if header.startswith(JPEG_2000_SIGNATURES):
        return read_raster(file, "JP2OpenJPEG")
    try:
        image = open_image(file, header)
    except ValueError:
        if get_file_path(file) is None or has_pillow_signature(file):
            raise
        return read_raster(file)
    if not _would_lose_bits(image) and not (image.format == "PNG" and has_sidecar(file, (".msk",))):
        return read_opened_image(image, options)
    check_size(*image.size)
    raw = read_raster(file, "PNG" if image.format == "PNG" else "PNM")
    with guard_decoder():
        return _orient_raw(raw, image.getexif().get(Tag.Orientation) if "exif" in image.info else 1)


def _would_lose_bits(image: ImageFile.ImageFile) -> bool:
    """Whether `image` is high-bit-depth colour, which Pillow truncates to 8 bits."""
    if image.format not in ("PNG", "PPM") or image.mode not in ("RGB", "RGBA") or not image.tile:
        return False
    codec, _, _, arguments = image.tile[0]
    if image.format == "PNG":
        return ";16" in str(arguments)
    return codec == "ppm" and isinstance(arguments, tuple) and arguments[-1] > 255


def _read_tiff(file: IO[bytes], header: bytes) -> Raw:
    tags, next_type = read_tiff_tags(file)
    has_pages = next_type is not None and not next_type & (_OVERVIEW | _MASK)
    may_have_mask = (next_type is not None and not has_pages) or has_sidecar(file)
    with guard_decoder():
        size = int(tags[Tag.ImageWidth]), int(tags[Tag.ImageLength])
        bands = int(tags.get(Tag.SamplesPerPixel, 1))
    check_size(*size, bands)
    if _is_supported_by_pillow(tags, bands, may_have_mask):
        raw = read_opened_image(open_image(file, read_header(file)), FULL_DECODE)
    else:
        raw = _orient_raw(read_raster(file, "GTiff"), tags.get(Tag.Orientation))
    return raw._replace(notice=MULTIPLE_FRAMES_NOTICE if has_pages else None)


def _is_supported_by_pillow(tags: dict[int, Any], bands: int, may_have_mask: bool) -> bool:
    photometric = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR):
        return True
    bits = max(tags.get(Tag.BitsPerSample, (1,)))
    is_premultiplied = tags.get(Tag.ExtraSamples) == _PREMULTIPLIED
    return (
        (bits == 8 or (bits in (1, 2, 4) and bands == 1))
        and not may_have_mask
        and bands == (3 if photometric in (_RGB, _YCBCR) else 1) + is_premultiplied
        and np.max(tags.get(Tag.SampleFormat, 1)) == 1
        and tags.get(Tag.Compression, 1) in _PILLOW_COMPRESSIONS
        and GDAL_TAGS.isdisjoint(tags)
    )


def _orient_raw(raw: Raw, orientation: object) -> Raw:
    values = apply_orientation(raw.values, orientation)
    return raw._replace(values=values, full_size=(values.shape[1], values.shape[0]))
