"""Per-class area totals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..classifiers.familiarity import OOD_THRESHOLD
from ..images.geodesy import compute_pixel_areas
from ..images.large import Georeference
from .blocks import BlockResult
from .grid import Axis

# A block's pixel areas are uniform along rows if they vary by less than this fraction.
_MAX_AREA_VARIATION = 0.005
# Elsewhere, the area of a map pixel is sampled at this many positions per axis.
_SAMPLES_PER_SIDE = 3
SQUARE_METRES, PIXELS = "m²", "pixels"


class AreaAccumulator:
    """Accumulates geodesic areas in square metres, or pixel counts without a georeference."""

    def __init__(
        self, georeference: Georeference, y_axis: Axis, x_axis: Axis, class_count: int
    ) -> None:
        self.georeference, self.y_axis, self.x_axis = georeference, y_axis, x_axis
        self.totals = np.zeros(1 + class_count)
        self.ood_area = 0.0
        xs, ys = (np.linspace(0, axis.length, 7)[1:-1] for axis in (x_axis, y_axis))
        is_georeferenced = bool(georeference.crs) and not georeference.transform.is_identity
        self.unit = (
            SQUARE_METRES
            if is_georeferenced and self._compute_pixel_areas(xs, ys[:, None]).any()
            else PIXELS
        )

    @property
    def class_areas(self) -> list[float]:
        return list(self.totals[1:].tolist())

    @property
    def ood_fraction(self) -> float:
        return float(self.ood_area / (sum(self.class_areas) or 1))

    def add_block(self, block: BlockResult) -> None:
        weights = block.valid_counts.astype(float)
        if self.unit == SQUARE_METRES and block.classes.any():
            ys, xs = self.y_axis.get_edges(block.rows), self.x_axis.get_edges(block.columns)
            weights = self._compute_valid_areas(weights * (block.classes > 0), xs, ys)
        self.totals += np.bincount(block.classes.ravel(), weights.ravel(), len(self.totals))
        self.ood_area += weights[block.confidence[1] < OOD_THRESHOLD].sum()

    def _compute_valid_areas(
        self, counts: NDArray[Any], xs: NDArray[Any], ys: NDArray[Any]
    ) -> NDArray[Any]:
        """Return the area of `counts` raster pixels per map pixel, with edges `xs`, `ys`."""
        probe_xs = np.linspace(xs[0] + 0.5, xs[-1] - 0.5, 3)
        probes = self._compute_pixel_areas(probe_xs, (ys[:-1] + ys[1:])[:, None] / 2)
        if (np.ptp(probes, axis=1) < _MAX_AREA_VARIATION * probes[:, 1]).all():
            return np.asarray(counts * probes[:, 1:2])
        rows, columns = np.nonzero(counts)
        heights, widths = np.diff(ys)[rows], np.diff(xs)[columns]
        fractions = (
            np.indices((_SAMPLES_PER_SIDE,) * 2).reshape(2, -1, 1) + 0.5
        ) / _SAMPLES_PER_SIDE
        samples = self._compute_pixel_areas(
            xs[columns] + widths * fractions[1], ys[rows] + heights * fractions[0]
        )
        # Samples beyond the limb have no area, and are assumed to be the no-data pixels.
        valid_fractions = np.maximum(
            counts[rows, columns] / (heights * widths), (samples > 0).mean(axis=0)
        )
        areas = np.zeros(counts.shape)
        areas[rows, columns] = counts[rows, columns] * samples.mean(axis=0) / valid_fractions
        return areas

    def _compute_pixel_areas(self, xs: NDArray[Any], ys: NDArray[Any]) -> NDArray[np.float64]:
        xs, ys = np.broadcast_arrays(xs, ys)
        crs, transform = self.georeference.crs, self.georeference.transform
        return compute_pixel_areas(crs, transform, xs.ravel(), ys.ravel()).reshape(xs.shape)
