"""Training features as 4-bit codes, in memory or on disk.

A value is mean + (code - 7.5) * step. The mean is per column and the step is per block of
columns, so the Gram matrix is a sum of integer products.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, make_workers
from .calibration import Targets
from .disk_rows import RowFile

# Quantisation step, in standard deviations of the block. The codes cover about 4 on each side.
_STEP = 0.5
_BLOCK_BYTES = _core.CODE_BLOCK // 2


class FeatureBlock(NamedTuple):
    """One channel's feature columns, quantiser parameters and byte range within a row."""

    columns: slice
    mean: Floats
    steps: Floats
    code_columns: slice


class QuantizedRows:
    """The quantiser is fitted to `sample`. `spans` has each channel's column range."""

    def __init__(
        self,
        row_count: int,
        sample: Floats,
        spans: Sequence[slice],
        on_disk: bool,
        n_jobs: int | None,
    ) -> None:
        self.blocks: list[FeatureBlock] = []
        self.indices, self.n_jobs, byte_count = np.arange(row_count), n_jobs, 0
        for span in spans:
            values = sample[:, span]
            mean, starts = values.mean(axis=0), np.arange(0, values.shape[1], _core.CODE_BLOCK)
            squares = np.einsum("ij,ij->j", offsets := values - mean, offsets) / len(values)
            variances = np.add.reduceat(squares, starts) / np.diff(starts, append=len(mean))
            # A block that is constant in `sample` may vary in other rows.
            steps = _STEP * np.sqrt(variances.clip(max(0.1 * variances.mean(), 1e-16)))
            code_columns = slice(byte_count, byte_count := byte_count + _BLOCK_BYTES * len(steps))
            self.blocks.append(FeatureBlock(span, mean, steps.astype(np.float32), code_columns))
        self.codes: Any = (
            RowFile(row_count, byte_count, np.uint8)
            if on_disk
            else np.empty((row_count, byte_count), "B")
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), sum(len(block.mean) for block in self.blocks)

    @property
    def mean(self) -> Floats:
        """The quantiser's column means, which `compute_gram` and `combine_rows` exclude."""
        return np.concatenate([block.mean for block in self.blocks])

    def select(self, rows: Targets | slice = slice(None), channels: range | None = None) -> Self:
        """Return a view of `rows` and `channels` that shares the codes."""
        view = copy.copy(self)
        view.indices = self.indices[rows]
        view.blocks = (
            self.blocks if channels is None else [self.blocks[channel] for channel in channels]
        )
        return view

    def __setitem__(self, rows: Targets, features: Floats) -> None:
        workers = make_workers(self.n_jobs)
        code_blocks = [
            _core.quantize_rows(features, (span.start, span.stop), mean, steps, workers)
            for span, mean, steps, _ in self.blocks
        ]
        self.codes[self.indices[rows]] = np.hstack(code_blocks)

    def __getitem__(self, rows: Targets) -> Floats:
        features = np.hstack(self._map_blocks(_core.dequantize_rows, self.indices[rows]))
        features += self.mean
        return np.asarray(features)

    def compute_gram(self) -> Floats:
        return np.asarray(sum(self._map_blocks(_core.compute_code_gram, self.indices)))

    def combine_rows(self, weights: Floats) -> Floats:
        """Return `weights @ (rows - mean)` for `weights` of shape (n, row_count)."""
        return np.hstack(self._map_blocks(_core.combine_code_rows, self.indices, weights))

    def close(self) -> None:
        if isinstance(self.codes, RowFile):
            self.codes.close()

    def _map_blocks(self, kernel: Any, indices: Targets, *operands: Floats) -> list[Floats]:
        table = self.codes[indices] if isinstance(self.codes, RowFile) else None

        def read_codes(columns: slice) -> NDArray[np.uint8]:
            codes = self.codes[indices, columns] if table is None else table[:, columns]
            return np.ascontiguousarray(codes)

        return [
            kernel(*operands, read_codes(columns), steps, len(mean), make_workers(self.n_jobs))
            for _, mean, steps, columns in self.blocks
        ]
