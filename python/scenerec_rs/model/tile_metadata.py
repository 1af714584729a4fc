"""The ground resolution and band names that a model's training tiles declare."""

import math
import os
import statistics
from collections.abc import Collection, Sequence
from typing import Any

from .._base.checks import check_number
from ..images.rasters import RasterMetadata, read_metadata

_MAX_SAMPLE_COUNT = 16
# The maximum ratio between pixel sizes that count as one resolution.
_MAX_PIXEL_SIZE_RATIO = 1.1
_SUFFIXES_WITHOUT_METADATA = (".jpg", ".jpeg", ".png")


def read_tile_metadata(
    inputs: Any, sources: Sequence[Any], skipped_indices: Collection[int], band_count: int
) -> RasterMetadata:
    """Return `inputs.metadata`, or else the fields on which a sample of `sources` agrees."""
    metadata = getattr(inputs, "metadata", None)
    if not isinstance(metadata, RasterMetadata):
        metadata = _merge_metadata(_read_sample(sources, skipped_indices))
    # A band that is marked as alpha has no name, even if the model uses it as data.
    is_complete = len(metadata.band_names or ()) == band_count
    return metadata if is_complete else metadata._replace(band_names=None)


def parse_tile_metadata(fields: dict[str, Any]) -> RasterMetadata:
    """Validate and convert the `tiles` entry of a model file's header."""
    pixel_size, band_names = fields["pixel_size"], fields["band_names"]
    return RasterMetadata(
        None if pixel_size is None else check_number("tiles.pixel_size", pixel_size),
        None if band_names is None else tuple(map(str, band_names)),
    )


def _read_sample(sources: Sequence[Any], skipped_indices: Collection[int]) -> list[RasterMetadata]:
    # Other sequences are lazy arrays, which have no files and are expensive to index.
    if not isinstance(sources, list):
        return []
    usable = [source for index, source in enumerate(sources) if index not in skipped_indices]
    sample = usable[:: math.ceil(len(usable) / _MAX_SAMPLE_COUNT)]
    return list(map(read_metadata, sample)) if all(map(_may_have_metadata, sample)) else []


def _may_have_metadata(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, bytes)
    has_plain_suffix = os.fsdecode(source).lower().endswith(_SUFFIXES_WITHOUT_METADATA)
    # A pipe cannot be read twice.
    return not has_plain_suffix and os.path.isfile(source)


def _merge_metadata(sample: list[RasterMetadata]) -> RasterMetadata:
    sizes = [metadata.pixel_size for metadata in sample if metadata.pixel_size]
    sizes_agree = len(sizes) == len(sample) > 0 and max(sizes) <= _MAX_PIXEL_SIZE_RATIO * min(sizes)
    name_sets = {metadata.band_names for metadata in sample}
    return RasterMetadata(
        statistics.median(sizes) if sizes_agree else None,
        name_sets.pop() if len(name_sets) == 1 else None,
    )
