"""Decoding of files, PIL images and arrays to oriented, normalised pixels."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .. import _core
from .._base.checks import Floats, Numbers, make_workers
from .._base.errors import DataWarning, ImageError
from .decode_options import FULL_DECODE, DecodeOptions
from .files import has_image_signature, is_standard_file, read_file
from .formats import open_file, read_header
from .gdal_opening import is_dataset
from .levels import BandSummary, normalize_single_image, summarize_bands
from .pillow_files import JPEG_SIGNATURE, read_pil
from .rasters import open_source_file, read_dataset
from .raw import Raw, Size, from_array

type ImageLike = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]


@dataclass(frozen=True)
class InvalidImage:
    """A placeholder for an image that failed to load. Reading it raises with `reason`."""

    name: str
    reason: str


class DecodedImage(NamedTuple):
    """A decoded image. `full_size` and `notice` are as in `Raw`."""

    pixels: Numbers
    full_size: Size
    notice: str | None = None
    # The hash of the pixels as decoded, before any downscaling; 0 if it was not computed.
    fingerprint: int = 0
    # The source's name, for a cached image that replaces its source.
    name: str | None = None
    # The fine-detail statistics of the pixels before any downscaling, if they were computed.
    detail: Floats | None = None

    @property
    def is_full_size(self) -> bool:
        return self.pixels.shape[1::-1] == tuple(self.full_size)

    def compute_detail(self, workers: _core.Workers) -> Floats:
        if self.detail is not None:
            return self.detail
        assert self.is_full_size, "the image was decoded without DecodeOptions.fine_detail"
        return _core.compute_detail_statistics(self.pixels, None, workers)


def read_image(source: ImageLike) -> Floats:
    """Read a full-size grey image, EXIF-oriented: float32 in 0..1, of shape (height, width)."""
    pixels, (width, height), notice, *_ = load_pixels(source)
    if notice:
        warnings.warn(f"{get_source_name(source)} {notice}", DataWarning, stacklevel=2)
    luma = np.empty((height, width), np.float32)
    _core.write_luma(pixels, width, luma.ravel(), make_workers(1))
    return luma


def get_source_name(source: object, index: int = 0) -> str:
    """The path or file name of `source`, or "image {index}" if it has none."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return name if isinstance(name, str) else f"image {index}"


def load_pixels(source: Any, options: DecodeOptions = FULL_DECODE) -> DecodedImage:
    """Decode, orient and normalise `source`. Raises `ImageError`."""
    if isinstance(source, DecodedImage):
        return source
    if decoded := _read_jpeg_in_core(source, options):
        return decoded
    with wrap_image_errors(source):
        raw = read_raw(source, options)
        # Raises if the image is below the minimum size.
        if options.working:
            options.working.of(*raw.full_size)
        pixels = options.levels.apply(raw) if options.levels else normalize_single_image(raw)
    return DecodedImage(pixels, raw.full_size, raw.notice)


def summarize_image(source: Any) -> BandSummary:
    """Raises `ImageError`."""
    with wrap_image_errors(source):
        if isinstance(source, str | os.PathLike):
            with open_file(source) as file:
                if is_standard_file(file):
                    return BandSummary()
        return summarize_bands(read_raw(source))


def is_image_file(path: os.PathLike[str]) -> bool:
    """Whether the file's header is that of a supported format. The extension is ignored."""
    try:
        with open_file(path) as file:
            return has_image_signature(file)
    except OSError, ValueError:
        return False


@contextmanager
def wrap_image_errors(source: Any) -> Iterator[None]:
    """Convert `OSError` and `ValueError` to an `ImageError` that names `source`."""
    try:
        yield
    except OSError as error:
        raise ImageError(get_source_name(source), error.strerror or str(error)) from error
    except ValueError as error:
        raise ImageError(get_source_name(source), str(error)) from error


def _read_jpeg_in_core(source: Any, options: DecodeOptions) -> DecodedImage | None:
    """The fast path. None if `source` needs EXIF rotation, colour conversion or an error report."""
    if options.jpeg_reader is None or is_dataset(source):
        return None
    if hasattr(source, "read") and not isinstance(source, os.PathLike):
        with wrap_image_errors(source):
            if not read_header(source).startswith(JPEG_SIGNATURE):
                return None
            source = source.read()
    decoded = options.jpeg_reader.read(source)
    return DecodedImage(*decoded) if decoded else None


def read_raw(source: Any, options: DecodeOptions = FULL_DECODE) -> Raw:
    with open_source_file(source) as file:
        if file is not None:
            return read_file(file, options)
    if is_dataset(source):
        return read_dataset(source)
    if isinstance(source, Raw):
        return source
    if isinstance(source, InvalidImage):
        raise ValueError(source.reason)
    if isinstance(source, Image.Image):
        return read_pil(source)
    if hasattr(source, "__array__") or isinstance(source, list | tuple):
        return from_array(np.asanyarray(source))
    raise ValueError(f"expected a path, PIL image or array, got {type(source).__name__}")
