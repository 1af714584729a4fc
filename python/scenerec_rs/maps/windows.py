"""A lazy sequence of square windows of one raster file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..images.fill import Fill
from ..images.inputs import LazyStack
from ..images.large import LargeImage, open_large
from ..images.rasters import RasterMetadata
from .conversion import Conversion

# The top row and the left column of a window.
type Corner = tuple[int, int]

_MAX_BATCH_PIXELS = 1 << 20


@dataclass(repr=False)
class RasterWindows(LazyStack):
    """Items are arrays of stored values, of shape (size, size, bands), masked where no-data."""

    path: str
    size: int
    corners: list[Corner]
    conversion: Conversion
    fill: Fill | None = field(compare=False)
    metadata: RasterMetadata = field(compare=False)
    label_digest: str = field(compare=False)

    def __len__(self) -> int:
        return len(self.corners)

    def __repr__(self) -> str:
        return f"RasterWindows({len(self)} of {self.size}x{self.size} pixels in {self.path!r})"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        return self.select([range(len(self))[index]])[0]

    def __iter__(self) -> Iterator[Any]:
        batch_size = max(1, _MAX_BATCH_PIXELS // self.size**2)
        for start in range(0, len(self), batch_size):
            yield from self[start : start + batch_size]

    def select(self, indices: Sequence[int]) -> list[Any]:
        if not len(indices):
            return []
        # Each call opens the file, so the sequence can be pickled and shared between threads.
        with open_large(self.path) as image:
            image.fill = self.fill
            # Row order lets neighbouring windows share GDAL's cached blocks.
            corners = sorted({self.corners[index] for index in indices})
            windows = {corner: self.read_window(image, corner) for corner in corners}
        return [windows[self.corners[index]] for index in indices]

    def read_window(self, image: LargeImage, corner: Corner) -> NDArray[Any]:
        rows, columns = (range(start, start + self.size) for start in corner)
        values = self.conversion.select_bands(image.read(rows, columns))
        window: NDArray[Any] = values if np.ma.is_masked(values) else np.asarray(values)
        return window

    def take(self, indices: Sequence[int]) -> RasterWindows:
        """Like `select`, but lazy."""
        return replace(self, corners=[self.corners[index] for index in indices])
