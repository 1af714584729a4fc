"""Classification of rectangular blocks of windows."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, Numbers
from ..encoders.channels import Channels
from ..engine.jobs import Batch, Job, Outcome
from ..images.large import LargeImage
from ..images.reading import DecodedImage
from ..model.prediction import Predictions
from ..model.predictor import Predictor
from .conversion import Conversion, get_nodata_mask
from .grid import Axis, pad_to_spans

# Limits on a block: its side after resizing, its side in windows, and its size in bytes. Adjacent
# blocks overlap by one window, so smaller blocks repeat more computation.
_MAX_RESIZED_SIDE, _MAX_WINDOWS_PER_SIDE, _MAX_BLOCK_BYTES = 1500, 48, 24 << 20
# The side of a block, in windows, when each window is encoded independently.
_INDEPENDENT_WINDOWS_PER_SIDE = 8


class Block(NamedTuple):
    """A block's window indices and raster values. `corner` is the raster (y, x) of `values`."""

    name: str
    rows: range
    columns: range
    corner: tuple[int, int]
    values: NDArray[Any]


class BlockResult(NamedTuple):
    """Per-window results. A no-data window has class 0 and NaN confidence."""

    rows: range
    columns: range
    classes: NDArray[np.uint16]
    # Shape (2, rows, columns): probability and familiarity.
    confidence: Floats
    # The number of valid raster pixels in each map pixel.
    valid_counts: NDArray[np.intp]
    # Shape (rows, columns, classes), zero for no-data. None once the windows are combined.
    probabilities: Floats | None = None


@dataclass
class ClassifyBlocks(Job):
    predictor: Predictor
    shares_descriptors: bool
    conversion: Conversion
    y_axis: Axis
    x_axis: Axis
    title = "Mapping"

    def plan_blocks(self, image: LargeImage) -> tuple[list[range], list[range]]:
        """Return the blocks' row and column window ranges, independent of the thread count."""
        window, stride = self.y_axis.window, self.y_axis.stride
        compiled = self.predictor.encoder.get_compiled()
        side = window + stride * (
            (_MAX_WINDOWS_PER_SIDE if self.shares_descriptors else _INDEPENDENT_WINDOWS_PER_SIDE)
            - 1
        )
        if self.shares_descriptors and isinstance(compiled, Channels):
            side = min(
                side,
                _MAX_RESIZED_SIDE
                * window
                // compiled.image_describer.working.of(window, window)[0],
            )
        pixel_bytes = len(self.conversion.bands) * (1 if self.conversion.scale is None else 4)
        side = min(side, math.isqrt(_MAX_BLOCK_BYTES // pixel_bytes))
        height = min(side, image.max_row_count)
        return self.y_axis.partition_windows(height), self.x_axis.partition_windows(side)

    def read_block(self, image: LargeImage, rows: range, columns: range) -> Block:
        ys, xs = self.y_axis.get_source_range(rows), self.x_axis.get_source_range(columns)
        return Block(image.name, rows, columns, (ys.start, xs.start), image.read(ys, xs))

    def load(self, image: Any) -> Any:
        return image

    def run(self, image: Any, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        block: Block = image
        masked = self.conversion.select_bands(block.values)
        valid_counts, is_valid = self._compute_coverage(block, masked)
        classes = np.zeros(valid_counts.shape, np.uint16)
        confidence = np.full((2, *valid_counts.shape), np.nan, np.float32)
        class_count = len(self.predictor.classifier.classes_)
        probabilities = np.zeros((*valid_counts.shape, class_count), np.float32)
        if is_valid.any():
            predictions = self._classify_windows(
                self._prepare_pixels(block, masked), is_valid, workers
            )
            classes[is_valid], confidence[0, is_valid] = (
                1 + predictions.best,
                predictions.probabilities.max(1),
            )
            probabilities[is_valid] = predictions.probabilities
            if predictions.familiarity is not None:
                confidence[1, is_valid] = predictions.familiarity
        return Outcome(
            BlockResult(block.rows, block.columns, classes, confidence, valid_counts, probabilities)
        )

    def _compute_coverage(
        self, block: Block, masked: Any
    ) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Return each map pixel's valid pixel count, and whether at least half of it is valid."""
        ys = self.y_axis.get_edges(block.rows) - block.corner[0]
        xs = self.x_axis.get_edges(block.columns) - block.corner[1]
        valid_counts = total_counts = np.outer(np.diff(ys), np.diff(xs))
        if np.ma.is_masked(masked):
            nodata_mask = get_nodata_mask(masked[: max(ys[-1], 1), : max(xs[-1], 1)])
            valid_counts = total_counts - np.add.reduceat(
                np.add.reduceat(nodata_mask, ys[:-1], 0, int), xs[:-1], 1
            )
        return valid_counts, 2 * valid_counts >= total_counts

    def _prepare_pixels(self, block: Block, masked: Any) -> Numbers:
        spans = self.y_axis.get_span(block.rows), self.x_axis.get_span(block.columns)
        return pad_to_spans(self.conversion.convert_pixels(masked), block.corner, spans)

    def _classify_windows(
        self, pixels: Numbers, is_valid: NDArray[np.bool_], workers: _core.Workers
    ) -> Predictions:
        job, window, stride = self.predictor.make_job(), self.y_axis.window, self.y_axis.stride
        if self.shares_descriptors:
            rows = np.empty((is_valid.size, job.width), np.float32)
            self.predictor.score.cascade.write_windows(
                pixels, window, stride, rows.ravel(), workers
            )
            rows = rows if is_valid.all() else rows[is_valid.ravel()]
        else:
            rows = np.empty((is_valid.sum(), job.width), np.float32)
            for row, (top, left) in zip(rows, stride * np.argwhere(is_valid), strict=True):
                crop = np.ascontiguousarray(pixels[top : top + window, left : left + window])
                job.run(DecodedImage(crop, (window, window)), 0, row, workers)
        return self.predictor.compute_predictions(Batch(range(len(rows)), rows), 1)
