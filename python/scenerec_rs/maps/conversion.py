"""Conversion of raster values to model input, with one set of parameters per raster."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base import progress
from .._base.checks import Numbers, check_integer
from .._base.errors import DataWarning, ImageError, SettingError
from .._base.text import format_count
from ..images.bands import FULL_SCALE_VALUES, compute_finite_range, fill_nodata, is_alpha_band
from ..images.fill import detect_fill
from ..images.large import LargeImage
from ..images.levels import (
    STANDARD_BANDS,
    Levels,
    compute_extremes,
    compute_intensity_range,
    scale_intensities,
)
from ..images.raw import SampleFormat
from ..images.reading import wrap_image_errors

# Limits on the overview's longer side, and on the number of values in it or in one read.
_MAX_OVERVIEW_SIDE, _MAX_VALUE_COUNT = 1200, 1 << 24
# No-data is sparse if it covers at most this fraction of the values, and is within this many pixels
# of valid data.
_MAX_SPARSE_FRACTION, _MAX_FILL_DISTANCE = 0.03, 24


def read_overview(image: LargeImage) -> NDArray[Any]:
    """Return a subsampled raster. Reading every pixel also detects a damaged file early.

    Sets `image.fill` if the raster declares no no-data and has a constant fill around the scene.
    """
    first_pixel = image.read(range(1), range(1))
    side = math.isqrt(_MAX_VALUE_COUNT // first_pixel.shape[2])
    step = math.ceil(max(image.width, image.height) / min(_MAX_OVERVIEW_SIDE, side))
    shape = math.ceil(image.height / step), math.ceil(image.width / step), first_pixel.shape[2]
    overview: NDArray[Any] = np.ma.array(np.zeros(shape, first_pixel.dtype), mask=True)
    read_height, read_width = (
        max(step, max_side // step * step) for max_side in (min(side, image.max_row_count), side)
    )
    corners = list(product(range(0, image.height, read_height), range(0, image.width, read_width)))
    with progress.track_task("Reading the raster", len(corners)) as advance:
        for top, left in corners:
            rows, columns = (
                range(image.height)[top:][:read_height],
                range(image.width)[left:][:read_width],
            )
            subsampled = image.read(rows, columns)[::step, ::step]
            y, x = top // step, left // step
            overview[y : y + len(subsampled), x : x + subsampled.shape[1]] = subsampled
            advance(1)
    declares_nodata = np.ma.is_masked(overview) or (image.reader and "nodata" in image.reader.flags)
    if declares_nodata or (image.has_alpha and is_alpha_band(overview)):
        return overview
    image.fill = detect_fill(overview, step)
    if image.fill is None:
        return overview
    message = (
        f"{image.name} is surrounded by the constant value {image.fill.value[0]:g}, which is "
        "treated as no-data. To override this, declare a no-data value in the file"
    )
    warnings.warn(message, DataWarning, stacklevel=3)
    return image.fill.mask_values(
        overview, range(0, image.height, step), range(0, image.width, step)
    )


@dataclass(frozen=True)
class Conversion:
    bands: list[int]
    # The index of the alpha band, whose zeros mark no-data.
    alpha: int | None
    # The intensity range (min, max), or None for 8-bit values that need no scaling.
    scale: tuple[Any, Any] | None = None

    @classmethod
    def from_overview(
        cls,
        image: LargeImage,
        overview: NDArray[Any],
        levels: Levels,
        band_numbers: Sequence[int] | None,
        intensity_range: tuple[float, float] | None,
    ) -> Self:
        """Derive the conversion from `overview`, unless overridden. `band_numbers` are 1-based."""
        band_count = overview.shape[2]
        valid_band_counts = (1, 3) if levels.bands == STANDARD_BANDS else (levels.bands,)
        may_be_alpha = (band_count == 4 or image.has_alpha) and band_count not in valid_band_counts
        alpha = band_count - 1 if may_be_alpha and is_alpha_band(overview) else None
        bands = list(range(band_count - (alpha is not None)))
        if band_numbers is not None:
            bands = [check_integer("bands", band, 1, band_count) - 1 for band in band_numbers]
            alpha = None if alpha in bands else alpha
        if band_count < min(valid_band_counts):
            raise ImageError(
                image.name, f"has too few bands: {band_count}, expected {valid_band_counts[0]}"
            )
        if len(bands) not in valid_band_counts:
            expected = (
                "1 (grayscale) or 3 (RGB)" if 1 in valid_band_counts else valid_band_counts[0]
            )
            problem = (
                f"must select from the {format_count(band_count, 'band')} of {image.name}; "
                f"the model expects {expected}"
            )
            raise SettingError("bands", problem)
        values = cls(bands, alpha).select_bands(overview)
        with wrap_image_errors(image.name):
            if values.dtype.kind not in "buif":
                raise ValueError(f"pixels must be real numbers, got {values.dtype}")
            compute_finite_range(values)
            sample_format = image.sample_format.select_bands(bands)
            if intensity_range:
                return cls(bands, alpha, tuple(sample_format.scale_range(intensity_range)))
            return cls(
                bands, alpha, _estimate_intensity_range(values, levels, sample_format, image.name)
            )

    def select_bands(self, values: NDArray[Any]) -> Any:
        selected = np.ma.asarray(self._stack_bands(np.ma.getdata(values)))
        if np.ma.is_masked(values):
            selected = np.ma.array(selected, mask=self._stack_bands(np.ma.getmaskarray(values)))
        if self.alpha is None:
            return selected
        is_transparent = np.ma.filled(values[:, :, self.alpha : self.alpha + 1], 0) == 0
        return np.ma.array(selected, mask=np.ma.getmaskarray(selected) | is_transparent)

    def _stack_bands(self, values: NDArray[Any]) -> NDArray[Any]:
        """Interleave the selected bands. `np.stack` is fastest for GDAL's planar layout."""
        return np.stack([values[:, :, band] for band in self.bands], -1)

    def convert_pixels(self, masked: NDArray[Any]) -> Numbers:
        values = fill_nodata(_fill_sparse_nodata(masked))
        return (
            np.ascontiguousarray(values)
            if self.scale is None
            else scale_intensities(values, *self.scale)
        )


def _estimate_intensity_range(
    values: Any, levels: Levels, sample_format: SampleFormat, name: str
) -> tuple[Any, Any] | None:
    """Estimate the intensity range, ignoring the outliers that large rasters contain."""
    if (
        values.dtype in (np.uint8, bool)
        or (is_nodata := np.ma.getmaskarray(values).any(axis=2)).all()
    ):
        return levels.get_intensity_range(values[:1, :1].filled(0))
    valid_values = values.data[~is_nodata][:, None]
    extremes = compute_extremes(valid_values)
    clipped = valid_values.clip(*extremes.astype(valid_values.dtype))
    if declared_range := levels.get_declared_range(clipped, sample_format):
        return declared_range
    if levels.scale is not None:
        return levels.get_intensity_range(clipped)
    low, high = compute_intensity_range(extremes[:, None])
    if low or high not in FULL_SCALE_VALUES:
        message = (
            f"the model was trained on 8-bit images, so the intensity range of {name} is "
            f"estimated as {low:g} (black) to {high:g} (white). If the training tiles were "
            "scaled differently, pass --levels (levels=)"
        )
        warnings.warn(message, DataWarning, stacklevel=4)
    return low, high


def _fill_sparse_nodata(masked: NDArray[Any]) -> NDArray[Any]:
    """Fill no-data from the nearest valid neighbours if it is sparse, or else return `masked`.

    A no-data value of 0 masks a few shadow pixels in every block, and reflection fill
    (`fill_nodata`) would take longer than classifying the block.
    """
    if not np.ma.is_masked(masked) or np.ma.getmaskarray(masked).mean() > _MAX_SPARSE_FRACTION:
        return masked
    values, is_nodata = np.ma.getdata(masked).copy(), np.ma.getmaskarray(masked).copy()
    indices = np.array(np.unravel_index(np.flatnonzero(is_nodata), is_nodata.shape))
    for axis, step in [(0, 1), (0, -1), (1, 1), (1, -1)] * _MAX_FILL_DISTANCE:
        neighbors = indices.copy()
        neighbors[axis] = (indices[axis] + step).clip(0, is_nodata.shape[axis] - 1)
        can_fill = ~is_nodata[*neighbors]
        values[*indices[:, can_fill]] = values[*neighbors[:, can_fill]]
        is_nodata[*indices[:, can_fill]] = False
        if not (indices := indices[:, ~can_fill]).size:
            return np.asarray(values)
    return masked


def get_nodata_mask(masked: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the mask of pixels that are no-data in all bands."""
    if not np.ma.is_masked(masked):
        return np.zeros(masked.shape[:2], bool)
    return np.asarray(np.ma.getmaskarray(masked).all(axis=2))
