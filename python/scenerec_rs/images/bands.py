"""Per-image analysis of bands: intensity range, alpha detection and no-data filling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The standard full-scale values: normalised floats, and 8, 12 and 16 bits.
FULL_SCALE_VALUES = (1, 255, 4095, 65535)
# Filtered or noisy float images may exceed their full-scale value by this factor.
FLOAT_OVERSHOOT = 1.5
# Image statistics use a subsample with at most this many pixels per side.
_SAMPLED_SIDE = 128


def subsample_pixels(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: 1 + len(values) // _SAMPLED_SIDE, :: 1 + values.shape[1] // _SAMPLED_SIDE]


def compute_finite_range(values: NDArray[Any]) -> tuple[float, float]:
    if np.ma.getmask(values).all():
        return 0.0, 0.0
    low, high = float(values.min()), float(values.max())
    if not -1e30 < low <= high < 1e30:
        raise ValueError("the pixels include NaN, infinity or a magnitude of 1e30 or more")
    return low, high


def infer_intensity_range(values: NDArray[Any]) -> tuple[float, float]:
    """(minimum, maximum) of one image, extended to 0 and to the next of `WHITE_LEVELS`."""
    if values.dtype == np.uint8:
        return 0.0, 255.0
    low, high = compute_finite_range(values)
    if low < -high / 4:
        # Zero-centred data has no standard full-scale value.
        return low, max(high, 1.0)
    tolerance = FLOAT_OVERSHOOT if values.dtype.kind == "f" else 1
    maximum = next((level for level in FULL_SCALE_VALUES if high <= level * tolerance), high)
    return min(low, 0.0), max(maximum, high)


def is_alpha_band(values: NDArray[Any]) -> bool:
    """Whether the last band is alpha: at least half of its values are 0 or its maximum.

    Pixels that are zero in every band are raster padding, and are excluded.
    """
    sample = np.ma.filled(subsample_pixels(values), 0)
    last = sample[:, :, -1][sample.any(axis=2)]
    return not last.size or bool(np.mean((last == 0) | (last == last.max())) >= 0.5)


def fill_nodata(values: NDArray[Any]) -> NDArray[Any]:
    """Fill masked pixels by reflection about the nearest valid pixel, to avoid false edges."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    # Imported lazily: scipy.ndimage is slow to import, and few images have a no-data mask.
    from scipy.ndimage import distance_transform_edt

    result, masks, previous_nodata = np.ma.filled(values, 0), np.ma.getmaskarray(values), None
    for band in range(values.shape[2]):
        nodata = masks[:, :, band]
        if nodata.all() or not nodata.any():
            continue
        if previous_nodata is None or not np.array_equal(nodata, previous_nodata):
            nearest = distance_transform_edt(nodata, return_distances=False, return_indices=True)
            last = np.array(nodata.shape)[:, None] - 1
            reflected = np.clip(2 * nearest[:, nodata] - np.nonzero(nodata), 0, last)
            previous_nodata, (rows, columns) = nodata, nearest[:, reflected[0], reflected[1]]
        result[nodata, band] = result[rows, columns, band]
    return np.asarray(result)
