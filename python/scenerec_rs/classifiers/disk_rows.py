"""Matrices stored in temporary files and accessed by row."""

import tempfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._base.checks import Floats
from .._base.files import add_path_to_errors, check_space
from .calibration import Scores, Targets

_DISK_SPACE_HINT = "set TMPDIR to a larger disk"
# `DiskRows.origin` is the median of this many rows, for robustness to outliers.
_ORIGIN_ROWS = 9
_VIEW_BATCH_ROWS = 32


class Rows(Protocol):
    """Features that can be read a batch at a time: an array, `DiskRows` or `QuantizedRows`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Targets, /) -> Floats:
        """Return a copy of the rows at these indices."""


class RowFile:
    """A zero-initialised, writable matrix in an anonymous temporary file."""

    def __init__(self, row_count: int, column_count: int, dtype: DTypeLike) -> None:
        self.directory, self.column_count, self.dtype = (
            Path(tempfile.gettempdir()),
            column_count,
            dtype,
        )
        check_space(
            self.directory, row_count * column_count * np.dtype(dtype).itemsize, _DISK_SPACE_HINT
        )
        # Not memory-mapped: a full disk would raise SIGBUS instead of OSError.
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)

    def __getitem__(self, rows: Targets) -> NDArray[Any]:
        out = np.zeros((len(rows), self.column_count), self.dtype)
        with add_path_to_errors(self.directory):
            for row, values in zip(rows.tolist(), out, strict=True):
                self.file.seek(row * values.nbytes)
                self.file.readinto(values.data)
        return out

    def __setitem__(self, rows: Targets, matrix: NDArray[Any]) -> None:
        with add_path_to_errors(self.directory):
            for row, values in zip(rows.tolist(), matrix.astype(self.dtype, "C"), strict=True):
                self.file.seek(row * values.nbytes)
                self.file.write(values.data)
            self.file.flush()

    def close(self) -> None:
        self.file.close()


class DiskTable(RowFile):
    """Stored as float32, and read as float64."""

    def __init__(self, row_count: int, column_count: int) -> None:
        super().__init__(row_count, column_count, np.float32)

    def __getitem__(self, rows: Targets) -> Scores:
        return super().__getitem__(rows).astype(np.float64)


class DiskRows(RowFile):
    """Rows stored as int16 offsets from a shared `origin`, with one step size per row."""

    def __init__(self, row_count: int, column_count: int) -> None:
        super().__init__(row_count, column_count, np.int16)
        self.shape, self.steps = (row_count, column_count), np.zeros((row_count, 1), np.float32)
        self.origin: Floats | None = None

    def __setitem__(self, rows: Targets, matrix: Floats) -> None:
        if not len(rows):
            return
        if self.origin is None:
            self.origin = np.median(matrix[:_ORIGIN_ROWS], axis=0)
        offsets = matrix - self.origin
        self.steps[rows] = np.abs(offsets).max(axis=1, keepdims=True).clip(1e-30) / 32767
        super().__setitem__(rows, np.rint(offsets / self.steps[rows]))

    def __getitem__(self, rows: Targets) -> Floats:
        return np.asarray(super().__getitem__(rows) * self.steps[rows] + self.origin)


class RowView:
    """A lazy view of `rows[indices][:, columns]`."""

    def __init__(self, rows: Rows, indices: Targets, columns: slice = slice(None)) -> None:
        self.rows, self.indices, self.columns = rows, indices, columns
        self.shape = len(indices), len(range(rows.shape[1])[columns])

    def __getitem__(self, rows: Targets) -> Floats:
        out = np.empty((len(rows), self.shape[1]), np.float32)
        # The full-width rows may not fit in memory at once.
        for start in range(0, len(rows), _VIEW_BATCH_ROWS):
            batch = slice(start, start + _VIEW_BATCH_ROWS)
            out[batch] = self.rows[self.indices[rows[batch]]][:, self.columns]
        return out
