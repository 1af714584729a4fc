"""An image's stored values, before intensity normalisation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core

type Size = tuple[int, int]

# Pixels times bands: 250 megapixels with transparency.
_MAX_VALUES = 4 * _core.MAX_PIXELS


class SampleFormat(NamedTuple):
    """A file's declarations about its high-bit-depth samples."""

    # The maximum of the declared bit depth, if that is less than the dtype's.
    white_level: float | None = None
    # Shape (2, bands): the scale and the offset, which have been applied to the values.
    scaling: NDArray[np.float64] | None = None

    def select_bands(self, bands: list[int]) -> SampleFormat:
        return self if self.scaling is None else self._replace(scaling=self.scaling[:, bands])

    def scale_range(self, stored_range: Any) -> Any:
        """Convert a (minimum, maximum) from stored values to scaled values."""
        if self.scaling is None:
            return stored_range
        return np.sort(np.reshape(stored_range, (2, -1)) * self.scaling[0] + self.scaling[1], 0)


class Raw(NamedTuple):
    # Shape (height, width, bands), EXIF orientation applied. Masked where there is no data.
    values: NDArray[Any]
    # The oriented (width, height) at full resolution. A large JPEG's `values` are downscaled.
    full_size: Size
    # Whether the file marks the last of 4 bands as alpha.
    has_alpha: bool = False
    # A warning message, which is appended to the image's name.
    notice: str | None = None
    sample_format: SampleFormat = SampleFormat()


def check_size(width: int, height: int, bands: int = 1) -> None:
    if width * height > _core.MAX_PIXELS:
        limit = f"the limit of {_core.MAX_PIXELS:,} pixels"
        raise ValueError(
            f"{width}x{height} exceeds {limit}; only `scenerec map` reads such rasters"
        )
    if bands > _core.MAX_BANDS:
        raise ValueError(f"{bands} bands exceed the limit of {_core.MAX_BANDS}")
    if width * height * bands > _MAX_VALUES:
        raise ValueError(f"{width}x{height}x{bands} exceeds the limit of {_MAX_VALUES:,} values")


def from_array(array: NDArray[Any]) -> Raw:
    if array.dtype.kind not in "buif":
        raise ValueError(f"pixels must be real numbers, got {array.dtype}")
    shape = array.shape
    if array.ndim == 2:
        array = array[:, :, None]
    is_bands_first = array.ndim == 3 and len(array) < _core.MIN_SIDE <= min(array.shape[1:])
    if array.ndim != 3 or array.size == 0 or is_bands_first:
        raise ValueError(
            f"an image has shape (height, width) or (height, width, bands), got {shape}; "
            "move the bands last with np.moveaxis(image, 0, -1), and pass several images as a list"
        )
    height, width, bands = array.shape
    check_size(width, height, bands)
    return Raw(array if np.ma.is_masked(array) else np.asarray(array), (width, height))
