"""Detection of an undeclared constant fill around a scene."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MIN_FILL_FRACTION = 0.01


class Fill(NamedTuple):
    """Pixels are fill if all bands equal `value` inside `region`, a mask subsampled by `step`."""

    value: Any
    region: NDArray[np.bool_]
    step: int

    def mask_values(self, values: NDArray[Any], rows: range, columns: range) -> NDArray[Any]:
        region = self.region[np.array(rows) // self.step][:, np.array(columns) // self.step]
        if not region.any():
            return values
        is_fill = region & (np.ma.getdata(values) == self.value).all(axis=2)
        return np.ma.array(values, mask=np.ma.getmaskarray(values) | is_fill[:, :, None])


def detect_fill(overview: NDArray[Any], step: int) -> Fill | None:
    """Find the regions that touch the edge and have a corner's value, if that value is grey."""
    values = np.ma.getdata(overview)
    corners = values[[0, 0, -1, -1], [0, -1, 0, -1]]
    for value in np.unique(corners[(corners == corners[:, :1]).all(axis=1)], axis=0):
        is_equal = (values == value).all(axis=2)
        if not _MIN_FILL_FRACTION <= is_equal.mean() < 1:
            continue
        # Imported lazily: scipy.ndimage is slow to import.
        from scipy import ndimage

        edge = is_equal.copy()
        edge[1:-1, 1:-1] = False
        region = ndimage.binary_propagation(edge, mask=is_equal)
        if region.mean() >= _MIN_FILL_FRACTION:
            # The dilation covers the fill between the overview's samples.
            return Fill(value, ndimage.binary_dilation(region, np.ones((3, 3)), 2), step)
    return None
