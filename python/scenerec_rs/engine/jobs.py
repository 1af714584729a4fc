"""Jobs: per-image operations, and their execution on one chunk."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.checks import Floats, Numbers
from .._base.errors import ImageError
from .._base.threads import map_in_threads
from ..images.decode_options import DecodeOptions
from ..images.reading import DecodedImage, get_source_name

_TASKS_PER_THREAD = 16


class DeduplicatedNotice(str):
    """A warning message that is emitted only for the first image that has it."""


class Outcome(NamedTuple):
    value: Any = None
    # A warning message, which is appended to the image's name.
    notice: str | None = None


class Chunk(NamedTuple):
    """Images and their indices in the input."""

    indices: Sequence[int]
    images: list[Any]


@dataclass
class Batch:
    """The results of a chunk. A failed image's row is zero, and its value None."""

    indices: Sequence[int]
    rows: Floats
    values: list[Any] = field(default_factory=list)
    errors: list[ImageError] = field(default_factory=list)
    notices: list[tuple[int, str]] = field(default_factory=list)
    # For a job with several extractors: the batch of each, by name.
    outputs: dict[str, Batch] = field(default_factory=dict)

    @property
    def span(self) -> slice:
        """`indices` as a slice. Valid only if they are consecutive."""
        return slice(self.indices[0], self.indices[-1] + 1)

    @property
    def failed_rows(self) -> list[int]:
        """The row numbers of the images that failed."""
        return [self.indices.index(error.index) for error in self.errors]

    @property
    def valid_rows(self) -> Floats:
        """`rows` without the failed images. Copies only if an image failed."""
        return np.delete(self.rows, self.failed_rows, axis=0) if self.errors else self.rows


class Job(ABC):
    """An operation on images. Must be thread-safe, and picklable for executors."""

    title: str
    # The number of floats in each image's output row.
    width = 0
    # Whether `run_in_core` processes a chunk in one parallel call.
    is_batched = False
    # How `load` decodes, if it decodes images.
    decode_options: DecodeOptions | None = None

    def run_in_core(self, images: list[Any], rows: Floats, workers: _core.Workers) -> list[Any]:
        """Process the images that have no error or warning, and return their values.

        Those whose value is None then go through `load` and `run`.
        """
        return [None] * len(images)

    @abstractmethod
    def load(self, image: Any) -> DecodedImage: ...

    @abstractmethod
    def run(self, image: DecodedImage, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        """Fill `row`. Raises `_core.DataError` if the image is invalid."""

    def run_chunk(
        self,
        chunk: Chunk,
        workers: _core.Workers,
        into: Floats | None = None,
        thread_count: int = 1,
    ) -> Batch:
        """Process `chunk`. With `into`, rows are written to `into[chunk.indices]`.

        Images that `run_in_core` skips are processed on `thread_count` threads.
        """
        if into is None:
            batch = Batch(chunk.indices, np.empty((len(chunk.indices), self.width), np.float32))
        else:
            batch = Batch(chunk.indices, into[chunk.indices[0] : chunk.indices[-1] + 1])
        batch.values = self.run_in_core(chunk.images, batch.rows, workers)

        def run_rows(rows: Sequence[int], workers: _core.Workers) -> None:
            for row in rows:
                self._run_image(batch, row, chunk.images[row], workers)

        fallback_rows = [row for row, value in enumerate(batch.values) if value is None]
        if thread_count == 1 or len(fallback_rows) < 2:
            run_rows(fallback_rows, workers)
            return batch
        task_size = math.ceil(len(fallback_rows) / (_TASKS_PER_THREAD * thread_count))
        list(
            map_in_threads(run_rows, batched(fallback_rows, task_size, strict=False), thread_count)
        )
        batch.errors.sort(key=lambda error: error.index)
        batch.notices.sort()
        return batch

    def _run_image(self, batch: Batch, row: int, image: Any, workers: _core.Workers) -> None:
        index = batch.indices[row]
        try:
            batch.values[row], notice = self.run(self.load(image), index, batch.rows[row], workers)
        except (ImageError, _core.DataError) as error:
            batch.rows[row], notice = 0, None
            reason = error.reason if isinstance(error, ImageError) else str(error)
            batch.errors.append(ImageError(get_source_name(image, index), reason, index))
        if notice:
            batch.notices.append((index, notice))


@dataclass
class Apply(Job):
    """A job whose value is a function of the image, its index and the workers."""

    title: str
    loader: Callable[[Any], Any]
    function: Callable[[Any, int, _core.Workers], Any]

    def load(self, image: Any) -> Any:
        return self.loader(image)

    def run(self, image: DecodedImage, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        return Outcome(self.function(image, index, workers))


def compute_fingerprint(pixels: Numbers, algorithm: str = "xxh3") -> int:
    """A 64-bit hash of `pixels` and their shape. Descriptor sets (2-D) always use SHA-1."""
    if algorithm == "xxh3" and pixels.ndim == 3:
        return _core.compute_fingerprint(pixels)
    digest = hashlib.sha1(pixels.data, usedforsecurity=False)
    digest.update(str(pixels.shape).encode())
    return int.from_bytes(digest.digest()[:8])
