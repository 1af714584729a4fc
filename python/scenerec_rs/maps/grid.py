"""The geometry of a map's windows and pixels in raster coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Axis:
    """One axis of the grid. A map pixel is the central `stride` raster pixels of its window.

    Windows start at multiples of `stride`. The outer windows extend past the raster, so that the
    map pixels cover all of its `length`.
    """

    length: int
    window: int
    stride: int

    @cached_property
    def first_start(self) -> int:
        return -self.stride * math.ceil((self.window - self.stride) / (2 * self.stride))

    @cached_property
    def origin(self) -> float:
        """The raster coordinate at which the first map pixel starts."""
        return self.first_start + (self.window - self.stride) / 2

    @cached_property
    def count(self) -> int:
        return math.ceil((self.length - math.floor(self.origin)) / self.stride)

    def partition_windows(self, max_pixels: int) -> list[range]:
        """Split the windows into ranges that span at most `max_pixels`, if possible.

        Ranges of one size reuse each other's memory. Two are made equal, to balance the threads.
        """
        size = max(1, (max_pixels - self.window) // self.stride + 1)
        if size < self.count < 2 * size:
            size = math.ceil(self.count / 2)
        return [range(self.count)[start : start + size] for start in range(0, self.count, size)]

    def get_span(self, windows: range) -> range:
        """Return the raster coordinates that `windows` cover, which may be out of bounds."""
        start = self.first_start + windows.start * self.stride
        return range(start, start + (len(windows) - 1) * self.stride + self.window)

    def get_source_range(self, windows: range) -> range:
        """Return the in-bounds coordinates that `windows` require, with reflection padding."""
        span = self.get_span(windows)
        first, stop = min(span.start, 2 * self.length - span.stop), max(span.stop, -span.start)
        return range(max(first, 0), min(stop, self.length))

    def get_edges(self, windows: range) -> NDArray[np.intp]:
        """Return the integer raster bounds of the windows' map pixels. The first may be empty."""
        edges = math.floor(self.origin) + np.arange(windows.start, windows.stop + 1) * self.stride
        return edges.clip(0, self.length)

    def sample_indices(self, count: int) -> NDArray[np.intp]:
        """Return the map pixel index at each of `count` evenly spaced raster positions."""
        centers = (np.arange(count) + 0.5) * self.length / count
        return ((centers - self.origin) // self.stride).astype(np.intp).clip(0, self.count - 1)


def pad_to_spans(
    pixels: NDArray[Any], corner: tuple[int, int], spans: tuple[range, range]
) -> NDArray[Any]:
    """Crop and reflection-pad `pixels`, which start at raster position `corner`, to `spans`."""
    margins, slices = [], []
    for start, length, span in zip(corner, pixels.shape, spans, strict=False):
        margins.append((max(start - span.start, 0), max(span.stop - start - length, 0)))
        slices.append(slice(first := max(span.start - start, 0), first + len(span)))
    padded = np.pad(pixels, [*margins, (0, 0)], "symmetric") if np.any(margins) else pixels
    return np.ascontiguousarray(padded[*slices])
