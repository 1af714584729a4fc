"""Ground areas of raster pixels."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Geocentric coordinates in metres, which are continuous at the antimeridian and the poles.
_GEOCENTRIC = "EPSG:4978"


def compute_pixel_areas(
    crs: Any, transform: Any, xs: NDArray[np.float64], ys: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The geodesic area in m² of the pixel centred at each (x, y); 0 if it is undefined."""
    offsets = np.array([[-0.5, 0.5, 0, 0], [0, 0, -0.5, 0.5]])[:, None]
    points = transform @ ((xs[:, None] + offsets[0]).ravel(), (ys[:, None] + offsets[1]).ravel())
    left, right, top, bottom = _to_geocentric(crs, np.array(points)).reshape(3, -1, 4).T
    with np.errstate(invalid="ignore"):
        areas = np.linalg.norm(np.cross(right - left, bottom - top), axis=1)
    return np.asarray(np.nan_to_num(areas, posinf=0))


def _to_geocentric(crs: Any, points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Transform `points`, of shape (2, 4 * pixel_count). Those off the Earth are not finite."""
    from rasterio import warp

    # rasterio does not export the exception types of GDAL errors.
    with suppress(Exception):
        return np.array(warp.transform(crs, _GEOCENTRIC, *points, np.zeros(points.shape[1])))
    if not (middle := points.shape[1] // 8 * 4):
        return np.full((3, 4), np.nan)
    # One invalid point fails the call, so bisect.
    return np.hstack([_to_geocentric(crs, half) for half in np.hsplit(points, [middle])])
