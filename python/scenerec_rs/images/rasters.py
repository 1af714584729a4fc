"""Reading with GDAL, which is imported on use: that takes 0.2 s, and few datasets need it."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np

from .bands import is_alpha_band
from .formats import GDAL_TAGS, get_gdal_driver, open_file, read_header, read_tiff_tags
from .gdal_bands import BandReader
from .gdal_opening import has_sidecar, is_dataset, open_local
from .gdal_opening import open_dataset as open_dataset
from .geodesy import compute_pixel_areas
from .pillow_files import guard_decoder, has_pillow_signature
from .raw import Raw, check_size, from_array


class RasterMetadata(NamedTuple):
    """The properties that a file declares. None means undeclared."""

    # Ground metres per pixel at the raster's centre: the geometric mean of both axes.
    pixel_size: float | None = None
    # Unique lower-case names, without the alpha band.
    band_names: tuple[str, ...] | None = None


def read_metadata(source: Any) -> RasterMetadata:
    """Read the metadata without decoding. It is empty for an array or an unreadable file."""
    if is_dataset(source):
        return get_metadata(source)
    # Decoding reports the error.
    with suppress(OSError, ValueError), open_source_file(source) as file:
        if file and _may_have_metadata(file):
            with open_local(file) as dataset, guard_decoder():
                return get_metadata(dataset)
    return RasterMetadata()


@contextmanager
def open_source_file(source: Any) -> Iterator[IO[bytes] | None]:
    """Yield a path, bytes or a file object as a file object, and None for other sources."""
    if isinstance(source, str | os.PathLike):
        with open_file(source) as file:
            yield file
    elif isinstance(source, bytes | bytearray):
        yield io.BytesIO(source)
    else:
        yield source if hasattr(source, "read") and not is_dataset(source) else None


def _may_have_metadata(file: IO[bytes]) -> bool:
    driver = get_gdal_driver(read_header(file))
    if driver == "GTiff":
        return not GDAL_TAGS.isdisjoint(read_tiff_tags(file)[0]) or has_sidecar(file)
    return driver == "JP2OpenJPEG" or (driver is None and not has_pillow_signature(file))


def get_metadata(dataset: Any) -> RasterMetadata:
    pixel_size = None
    if dataset.crs and not dataset.transform.is_identity:
        center = np.array([dataset.width / 2]), np.array([dataset.height / 2])
        area = compute_pixel_areas(dataset.crs, dataset.transform, *center)[0]
        pixel_size = math.sqrt(area) or None
    return RasterMetadata(pixel_size, _get_band_names(dataset))


def _get_band_names(dataset: Any) -> tuple[str, ...] | None:
    colors = [color.name.lower() for color in dataset.colorinterp]
    descriptions = [(text or "").strip().lower() for text in dataset.descriptions]
    if colors[0] == "palette":
        return None
    for candidates in (descriptions, colors):
        names = [name for name, color in zip(candidates, colors, strict=True) if color != "alpha"]
        if len(set(names) - {"", "gray", "grey", "undefined"}) == len(names) > 0:
            return tuple(names)
    return None


def read_raster(file: IO[bytes], driver: str | None = None) -> Raw:
    with open_local(file, driver) as dataset:
        return read_dataset(dataset, file)


def read_dataset(dataset: Any, file: IO[bytes] | None = None) -> Raw:
    reader = BandReader(dataset, file)
    check_size(dataset.width, dataset.height, dataset.count)
    with guard_decoder():
        values = reader.read()
    bands = list(range(values.shape[2]))
    if reader.has_alpha and len(bands) not in (1, 4) and is_alpha_band(values):
        if len(bands) == 2:
            bands = [0, 0, 0, 1]
            values = values[:, :, bands]
        else:
            bands.pop()
            mask = np.broadcast_to(values[:, :, -1:] == 0, values[:, :, :-1].shape)
            values = np.ma.masked_where(mask, values[:, :, :-1])
    has_alpha = reader.has_alpha and dataset.driver not in ("GTiff", "VRT") and len(bands) == 4
    return from_array(values)._replace(
        has_alpha=has_alpha, sample_format=reader.sample_format.select_bands(bands)
    )
