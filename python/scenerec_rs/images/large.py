"""Windowed reading of large, optionally georeferenced images."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import rasterio
from numpy.typing import NDArray
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.windows import Window

from .. import _core
from .fill import Fill
from .formats import get_gdal_driver, read_header
from .gdal_bands import BandReader
from .gdal_opening import has_sidecar, is_dataset, open_local
from .pillow_files import guard_decoder, has_pillow_signature
from .rasters import RasterMetadata, get_metadata, open_source_file, read_metadata
from .raw import SampleFormat
from .reading import get_source_name, read_raw, wrap_image_errors

# Non-georeferenced files up to this size are decoded in full, exactly as `predict` decodes them.
_MAX_IN_MEMORY_PIXELS = {
    "JPEG": _core.MAX_PIXELS,
    "GTiff": 1 << 24,
    "PNG": 1 << 24,
    "JP2OpenJPEG": 1 << 24,
}
# GDAL's default cache is a fraction of RAM. A striped file needs full-width rows in the cache.
_TILE_CACHE_BYTES, _STRIP_CACHE_BYTES = 64 << 20, 224 << 20
_CACHE_LOCK = threading.Lock()
# GDAL's cache size before each open image, oldest first.
_saved_cache_sizes: list[int] = []


class Georeference(NamedTuple):
    """In rasterio's types. The defaults represent an image without a georeference."""

    crs: Any = None
    transform: Any = rasterio.Affine.identity()
    gcps: tuple[Any, ...] = ()
    rpcs: Any = None


@dataclass
class LargeImage:
    name: str
    width: int
    height: int
    georeference: Georeference
    # Whether the file marks its last band as alpha.
    has_alpha: bool
    # An open rasterio dataset, or the decoded array.
    content: Any
    # The maximum number of rows that fit in GDAL's cache, so that windows share their decoding.
    max_row_count: int = 2**31
    metadata: RasterMetadata = field(default_factory=RasterMetadata)
    sample_format: SampleFormat = field(default_factory=SampleFormat)
    # None if `content` is an array.
    reader: BandReader | None = None
    # Undeclared no-data, which `read` masks.
    fill: Fill | None = None

    def read(self, rows: range, columns: range) -> NDArray[Any]:
        """Shape (rows, columns, bands), masked where there is no data. Raises `ImageError`."""
        values: NDArray[Any]
        if self.reader is None:
            values = self.content[rows.start : rows.stop, columns.start : columns.stop]
        else:
            with wrap_image_errors(self.name), guard_decoder():
                values = self.reader.read(Window(columns[0], rows[0], len(columns), len(rows)))
        return self.fill.mask_values(values, rows, columns) if self.fill else values


@contextmanager
def open_large(source: Any) -> Iterator[LargeImage]:
    """Raises `ImageError`."""
    with ExitStack() as stack:
        with wrap_image_errors(source):
            file = stack.enter_context(open_source_file(source))
            if is_dataset(source):
                image = _wrap_reader(source, BandReader(source), stack)
            elif file is not None and (reader := _open_windowed(file, stack)):
                image = _wrap_reader(source, reader, stack)
            else:
                raw = read_raw(source)
                image = LargeImage(
                    get_source_name(source),
                    *raw.full_size,
                    Georeference(),
                    raw.has_alpha,
                    raw.values,
                    metadata=read_metadata(source),
                    sample_format=raw.sample_format,
                )
        yield image


def _get_georeference(dataset: Any) -> Georeference:
    gcps, gcp_crs = dataset.gcps if dataset.transform.is_identity else ((), None)
    return Georeference(
        dataset.crs or gcp_crs or None, dataset.transform, tuple(gcps), dataset.rpcs
    )


def _open_windowed(file: IO[bytes], stack: ExitStack) -> BandReader | None:
    driver = get_gdal_driver(read_header(file))
    if driver is None and has_pillow_signature(file):
        return None
    dataset = stack.enter_context(open_local(file))
    if (
        driver
        and _get_georeference(dataset) == Georeference()
        and dataset.width * dataset.height <= _MAX_IN_MEMORY_PIXELS[driver]
        and not has_sidecar(file)
    ):
        return None
    if driver == "JPEG":
        file.seek(0)
        with guard_decoder():
            _core.JpegReader.check(file.read())
    return BandReader(dataset, file)


def _wrap_reader(source: Any, reader: BandReader, stack: ExitStack) -> LargeImage:
    dataset = reader.dataset
    image = LargeImage(
        get_source_name(source),
        dataset.width,
        dataset.height,
        _get_georeference(dataset),
        reader.has_alpha,
        dataset,
        metadata=get_metadata(dataset),
        sample_format=reader.sample_format,
        reader=reader,
    )
    (block_height, block_width), cache_bytes = dataset.block_shapes[0], _TILE_CACHE_BYTES
    # A VRT's sources may be striped, whatever its own block shape.
    if block_width >= dataset.width or dataset.driver == "VRT":
        row_bytes = dataset.width * (1 + dataset.count * reader.dtype.itemsize)
        # GDAL decodes a compressed strip of over 8 bits in full, even if it is the whole image.
        # The cache must also hold the strips at both ends of a read, or each read decodes them.
        cache_bytes = _STRIP_CACHE_BYTES + min(2 * block_height, dataset.height) * row_bytes
        if block_height < dataset.height:
            image.max_row_count = max(1, _STRIP_CACHE_BYTES * 7 // 8 // row_bytes)
    stack.enter_context(_limit_cache(cache_bytes))
    return image


@contextmanager
def _limit_cache(byte_count: int) -> Iterator[None]:
    """Set GDAL's process-wide cache size, which a nested `rasterio.Env` would not restore."""
    with _CACHE_LOCK:
        _saved_cache_sizes.append(get_gdal_config("GDAL_CACHEMAX"))
        # A smaller limit would evict the strips of an image that is already open.
        set_gdal_config("GDAL_CACHEMAX", max([byte_count, *_saved_cache_sizes[1:]]))
    try:
        yield
    finally:
        with _CACHE_LOCK:
            set_gdal_config("GDAL_CACHEMAX", _saved_cache_sizes.pop())
