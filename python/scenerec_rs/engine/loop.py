"""The loop over images: dispatches chunks to threads or an executor, and yields batches."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import _core
from .._base import progress
from .._base.checks import Floats, check_choice, resolve_thread_count
from .._base.errors import DataWarning, ImageError
from .._base.text import format_count
from .._base.threads import map_in_threads
from ..images.inputs import get_length, iter_chunks, make_portable, select_images
from ..images.reading import get_source_name
from .executors import map_on_executor
from .jobs import Batch, Chunk, DeduplicatedNotice, Job

type OnError = str | Callable[[ImageError], object]

# Per-chunk limits on images and output values. A generator's chunks are smaller, because its
# images are buffered in memory and may be large.
_CHUNK_IMAGES, _STREAM_CHUNK_IMAGES, _CHUNK_VALUES = 48, 8, 1 << 21
# For short rows the task overhead dominates, so their chunks are larger.
_SHORT_ROW_WIDTH, _SHORT_ROW_CHUNK_IMAGES = 1024, 192


def compute_chunk_size(is_in_memory: bool, width: int) -> int:
    """Large enough to amortise the task overhead, small enough to bound its memory."""
    in_memory_size = _SHORT_ROW_CHUNK_IMAGES if 0 < width <= _SHORT_ROW_WIDTH else _CHUNK_IMAGES
    return max(
        1,
        min(
            in_memory_size if is_in_memory else _STREAM_CHUNK_IMAGES, _CHUNK_VALUES // (width or 1)
        ),
    )


def resolve_error_handler(on_error: OnError) -> Callable[[ImageError], object]:
    if callable(on_error):
        return on_error
    skip = check_choice("on_error", on_error, ("raise", "skip")) == "skip"

    def handle_error(error: ImageError) -> None:
        if not skip:
            raise error
        warnings.warn(f"skipped {error}", DataWarning, stacklevel=2)

    return handle_error


def ignore_error(error: ImageError) -> None:
    """An `on_error` for images whose errors another pass reports."""


def make_no_valid_images_error(description: str, errors: Sequence[ImageError]) -> ValueError:
    cause = f": {format_count(len(errors), 'image')} failed, such as {errors[0]}" if errors else ""
    return ValueError(f"there are no usable {description}{cause}")


@dataclass(frozen=True)
class Runner:
    """Runs jobs on `n_jobs` threads or on `executor`, and passes image errors to `on_error`."""

    n_jobs: int | None = -1
    on_error: OnError = "raise"
    executor: Executor | None = None

    def iter_batches(
        self, job: Job, images: Iterable[Any], into: Floats | None = None
    ) -> Iterator[Batch]:
        """Yield a batch per chunk, in input order. With `into`, rows are written to that array."""
        if isinstance(images, list | tuple | np.ndarray):
            return self.map_indices(job, images, range(len(images)), into)
        slices = iter_chunks(
            images, compute_chunk_size(False, job.width), resolve_thread_count(self.n_jobs)
        )
        chunks = (Chunk(range(start, start + len(items)), items) for start, items in slices)
        return self.run(job, chunks, get_length(images), into)

    def compute_rows(self, job: Job, images: Iterable[Any]) -> Floats:
        """Every image's row, in one array."""
        count = get_length(images)
        rows = np.empty((count or 0, job.width), np.float32)
        if count is None:
            return np.concatenate([rows, *(batch.rows for batch in self.iter_batches(job, images))])
        deque(self.iter_batches(job, images, rows), maxlen=0)
        return rows

    def map_indices(
        self, job: Job, images: Any, indices: Sequence[int], into: Floats | None = None
    ) -> Iterator[Batch]:
        """Yield batches for the images at `indices` only."""
        size, thread_count = compute_chunk_size(True, job.width), resolve_thread_count(self.n_jobs)
        is_batched = job.is_batched and self.executor is None
        slices = (
            iter_chunks(indices, size * thread_count)
            if is_batched
            else iter_chunks(indices, size, thread_count)
        )
        chunks = (Chunk(items, select_images(images, items)) for _, items in slices)
        return self.run(job, chunks, len(indices), into, is_batched)

    def iter_values(
        self, job: Job, images: Sequence[Any], indices: Sequence[int] | None = None
    ) -> Iterator[Any]:
        """The value of each image, or of those at `indices`; None for one that failed."""
        for batch in self.map_indices(
            job, images, range(len(images)) if indices is None else indices
        ):
            yield from batch.values

    def run(
        self,
        job: Job,
        chunks: Iterable[Chunk],
        count: int | None,
        into: Floats | None = None,
        is_batched: bool = False,
    ) -> Iterator[Batch]:
        """If `is_batched`, each chunk gets all the threads; otherwise each thread takes a chunk."""
        handle_error, pending_chunks = resolve_error_handler(self.on_error), deque[Chunk]()

        emitted_notices: set[str] = set()

        def track_chunks() -> Iterator[Chunk]:
            for chunk in chunks:
                pending_chunks.append(chunk)
                yield chunk

        thread_count = resolve_thread_count(self.n_jobs)
        results: Iterator[Batch]
        if is_batched:
            workers = _core.Workers(thread_count)
            results = (
                job.run_chunk(chunk, workers, into, thread_count) for chunk in track_chunks()
            )
        elif self.executor is None:
            results = map_in_threads(
                partial(job.run_chunk, into=into), track_chunks(), thread_count
            )
        else:
            portable_chunks = (
                Chunk(indices, list(map(make_portable, images, indices, strict=True)))
                for indices, images in track_chunks()
            )
            results = map_on_executor(self.executor, job.run_chunk, portable_chunks)
        with progress.track_task(job.title, count) as advance:
            for batch in results:
                if into is not None and self.executor is not None:
                    into[batch.span] = batch.rows
                _report_errors(batch, pending_chunks.popleft(), handle_error, emitted_notices)
                advance(len(batch.rows))
                yield batch


def _report_errors(
    batch: Batch,
    chunk: Chunk,
    handle_error: Callable[[ImageError], object],
    emitted_notices: set[str],
) -> None:
    """Report the errors and warnings of `batch`, with the source names from `chunk`."""

    def get_name(index: int) -> str:
        return get_source_name(chunk.images[chunk.indices.index(index)], index)

    batch.errors = [
        ImageError(get_name(error.index), error.reason, error.index) for error in batch.errors
    ]
    for error in batch.errors:
        handle_error(error)
    for index, notice in batch.notices:
        if notice not in emitted_notices:
            warnings.warn(f"{get_name(index)} {notice}", DataWarning, stacklevel=2)
        if isinstance(notice, DeduplicatedNotice):
            emitted_notices.add(notice)
