"""Decoding of common image formats and PIL images with Pillow."""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from .. import _core
from .decode_options import DecodeOptions
from .raw import Raw, check_size

JPEG_SIGNATURE = b"\xff\xd8"
UNSUPPORTED_FORMAT_MESSAGE = "not an image in a supported format"
MULTIPLE_FRAMES_NOTICE = "has several frames or pages, and only the first is used"

# Excludes formats that Pillow decodes with an external program, such as EPS.
_FORMATS = ("PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "TGA")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
# One lazily opened PIL image must not be loaded by two threads at once.
_LOAD_LOCKS = [threading.Lock() for _ in range(61)]


class _PixelLimitOverride:
    """Raises the global `Image.MAX_IMAGE_PIXELS` to `MAX_PIXELS` while any thread is decoding.

    Pillow has no per-call limit, and its default rejects 200-megapixel phone photos.
    """

    def __init__(self) -> None:
        self._lock, self._reader_count = threading.Lock(), 0
        self._saved_limit: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._reader_count += 1
            limit = Image.MAX_IMAGE_PIXELS
            if limit is not None and limit < _core.MAX_PIXELS:
                self._saved_limit, Image.MAX_IMAGE_PIXELS = limit, _core.MAX_PIXELS

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reader_count -= 1
            if self._reader_count == 0:
                self._restore_limit()

    def reset_after_fork(self) -> None:
        """The parent's reader threads, one of which may hold the lock, do not exist in a child."""
        self._lock, self._reader_count = threading.Lock(), 0
        self._restore_limit()

    def _restore_limit(self) -> None:
        # Keep a limit that the application set during the read.
        if self._saved_limit is not None and Image.MAX_IMAGE_PIXELS == _core.MAX_PIXELS:
            Image.MAX_IMAGE_PIXELS = self._saved_limit
        self._saved_limit = None


_PIXEL_LIMIT_OVERRIDE = _PixelLimitOverride()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PIXEL_LIMIT_OVERRIDE.reset_after_fork)


@contextmanager
def guard_decoder() -> Iterator[None]:
    """Apply the package's pixel limit, and convert decoder exceptions to `ValueError`."""
    try:
        with _PIXEL_LIMIT_OVERRIDE:
            yield
    except UnidentifiedImageError as error:
        raise ValueError(UNSUPPORTED_FORMAT_MESSAGE) from error
    # The warning is an exception under the "error" warning filter.
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ValueError(f"exceeds the limit of {_core.MAX_PIXELS:,} pixels") from error
    except MemoryError:
        raise
    # Decoders raise many kinds of exception on damaged files.
    except Exception as error:
        raise ValueError(f"damaged or truncated ({error.__cause__ or error})") from error


def open_image(file: IO[bytes], header: bytes) -> ImageFile.ImageFile:
    is_heic = header[4:].startswith(_HEIC_BRANDS)
    if is_heic and find_spec("pillow_heif") is None:
        raise ValueError("HEIC needs the heic extra: pip install 'scenerec_rs[heic]'")
    with guard_decoder():
        if header.startswith(JPEG_SIGNATURE):
            # Image.open would also parse the previews and depth maps that phones append.
            return JpegImagePlugin.JpegImageFile(file)
        if is_heic:
            import pillow_heif

            pillow_heif.register_heif_opener()
        return Image.open(file, formats=("AVIF", "HEIF") if is_heic else _FORMATS)


def has_pillow_signature(file: IO[bytes]) -> bool:
    """Whether `file` has one of the formats of `open_image`, even if it is damaged."""
    file.seek(0)
    header = file.read(16)
    file.seek(0)
    try:
        open_image(file, header)
    except ValueError as error:
        return not isinstance(error.__cause__, UnidentifiedImageError)
    finally:
        file.seek(0)
    return True


def read_opened_image(image: ImageFile.ImageFile, options: DecodeOptions) -> Raw:
    check_size(*image.size)
    full_size = image.size
    reduced_size = options.compute_reduced_size(full_size)
    with guard_decoder():
        if reduced_size:
            image.draft(None if options.color else "L", reduced_size)
        stored_size, has_frames = image.size, image.format != "TIFF" and _has_frames(image)
        raw = _to_raw(image)
    return raw._replace(
        full_size=full_size if raw.full_size == stored_size else full_size[::-1],
        notice=MULTIPLE_FRAMES_NOTICE if has_frames else None,
    )


def read_pil(image: Image.Image) -> Raw:
    """A copy of the pixels of `image`, with its EXIF orientation applied."""
    check_size(*image.size)
    with _LOAD_LOCKS[id(image) % len(_LOAD_LOCKS)]:
        if isinstance(image, ImageFile.ImageFile) and image.tile and image.fp is None:
            raise ValueError("its file was closed before it was read; pass the path")
        with guard_decoder():
            return _to_raw(image)


def apply_orientation(values: np.ndarray, orientation: object) -> np.ndarray:
    """Rotate and flip `values` as the EXIF `orientation` (1 to 8) specifies."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def _has_frames(image: Image.Image) -> bool:
    return bool(getattr(image, "is_animated", False))


def _to_raw(image: Image.Image) -> Raw:
    # libjpeg conceals damage with a warning, which Pillow discards. A loaded image has no tiles.
    if isinstance(image, JpegImagePlugin.JpegImageFile) and image.tile and image.fp:
        image.fp.seek(image.tile[0].offset)
        _core.JpegReader.check(image.fp.read())
    image.load()
    orientation = None
    # Ignore corrupt EXIF data, as viewers do. `ImageOps.exif_transpose` raises on any invalid tag.
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    # Converting high-bit-depth images would clip them to 8 bits.
    if not image.mode.startswith(("I", "F")):
        is_grey = image.mode in ("1", "L")
        mode = "RGBA" if image.has_transparency_data else "L" if is_grey else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    values = apply_orientation(np.atleast_3d(np.asarray(image)), orientation)
    return Raw(values, (values.shape[1], values.shape[0]), image.mode == "RGBA")
