"""Normalisation of image arguments to iterables, and chunking."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from .. import _core
from .gdal_opening import is_dataset
from .pillow_files import read_pil
from .rasters import read_dataset
from .reading import InvalidImage, get_source_name

# Sets the minimum chunk size. Smaller chunks add more overhead than they gain in load balance.
_MAX_CHUNKS_PER_THREAD = 32
_MAX_LAZY_BATCH_VALUES = 1 << 24


class LazyStack(Sequence[Any]):
    """A stack of images that is not in memory, such as a Dask array. It is read in batches."""

    def __init__(self, stack: Any) -> None:
        self.stack = stack

    def __len__(self) -> int:
        return int(self.stack.shape[0])

    def __getitem__(self, index: Any) -> Any:
        return np.asanyarray(self.stack[index])

    def __iter__(self) -> Iterator[Any]:
        batch_size = max(1, _MAX_LAZY_BATCH_VALUES // max(1, math.prod(self.stack.shape[1:])))
        for start in range(0, len(self), batch_size):
            yield from self[start : start + batch_size]

    def select(self, indices: Sequence[int]) -> list[Any]:
        # HDF5 accepts only increasing indices.
        unique, inverse = np.unique_inverse(np.array(indices, np.intp))
        return list(self[unique.tolist()][inverse]) if indices else []


def select_images(images: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    """The images at `indices`, in one read if `images` is lazy."""
    select = getattr(images, "select", None)
    return list(select(indices) if select else (images[index] for index in indices))


def as_image_iterable(images: Any, precomputed: bool = False) -> Iterable[Any]:
    """The input as an iterable of images, or of descriptor sets if `precomputed`."""
    is_single = isinstance(images, str | os.PathLike | bytes | bytearray | Image.Image)
    if is_single or hasattr(images, "read"):
        return [images]
    if hasattr(images, "__array__"):
        shape = () if isinstance(images, np.ndarray) else tuple(getattr(images, "shape", ()))
        if len(shape) > 2 and hasattr(images, "__getitem__") and not _is_single(shape, precomputed):
            return LazyStack(images)
        array = np.asanyarray(images)
        if array.dtype.kind in "OUT":
            # Paths, perhaps as a table's one column.
            return list(array.ravel() if array.shape[1:] == (1,) else np.atleast_1d(array))
        return [array] if _is_single(array.shape, precomputed) else array
    if isinstance(images, set | frozenset | dict) or not isinstance(images, Iterable):
        raise TypeError(
            "images must be a path, a PIL image, an array, or an ordered collection of them; "
            f"got {type(images).__name__}"
        )
    return images


def _is_single(shape: tuple[int, ...], precomputed: bool) -> bool:
    if len(shape) != 3 or precomputed:
        return len(shape) < 3
    if shape[0] == 3 and shape[2] >= _core.MIN_SIDE:
        raise ValueError(
            f"shape {shape} could be three grey images or one channels-first image: "
            "pass list(array) for the first, np.moveaxis(array, 0, -1) for the second"
        )
    # A last axis under MIN_SIDE cannot be a width. At exactly MIN_SIDE, bands are more likely.
    return shape[2] < _core.MIN_SIDE or shape[2] == _core.MIN_SIDE < min(shape[:2])


def as_image_sequence(images: Any, precomputed: bool = False) -> Sequence[Any]:
    """As `as_many`, but a sequence, for multiple passes."""
    iterable = as_image_iterable(images, precomputed)
    return iterable if isinstance(iterable, LazyStack) else list(_iter_snapshots(iterable))


def get_length(images: Iterable[Any]) -> int | None:
    return len(images) if isinstance(images, Sized) else None


def iter_chunks(
    images: Iterable[Any], size: int, thread_count: int | None = None
) -> Iterator[tuple[int, list[Any]]]:
    """Yield (start index, chunk) pairs, with at most `size` images per chunk.

    With `thread_count`, the last chunks shrink to balance the load across threads.
    """
    start, count = 0, get_length(images)
    remaining = _iter_snapshots(images)
    while True:
        if thread_count and count:
            min_size = max(1, count // (_MAX_CHUNKS_PER_THREAD * thread_count))
            size = min(size, max(min_size, (count - start) // (2 * thread_count)))
        if not (chunk := list(islice(remaining, size))):
            return
        yield start, chunk
        start += len(chunk)


def _iter_snapshots(images: Iterable[Any]) -> Iterator[Any]:
    """Yield images that remain valid after the iterator advances."""
    if isinstance(images, list | tuple | range | np.ndarray):
        return iter(images)
    return (_snapshot_image(image, index) for index, image in enumerate(images))


def make_portable(image: Any, index: int) -> Any:
    """The image in a form that a worker can unpickle, whatever its working directory."""
    if isinstance(image, str | os.PathLike):
        return os.path.abspath(image)
    # Pickling would decode a lazy PIL image, and raise outside `on_error`; files cannot be pickled.
    is_open = isinstance(image, Image.Image) or hasattr(image, "read")
    return _snapshot_image(image, index) if is_open else image


def _snapshot_image(image: Any, index: int) -> Any:
    """Copy `image`, since a generator may reuse its buffer or close its file when resumed."""
    try:
        if isinstance(image, Image.Image):
            values = read_pil(image).values
            copy: Any = Image.fromarray(values[:, :, 0] if values.shape[2] == 1 else values)
        elif is_dataset(image):
            return read_dataset(image)
        elif hasattr(image, "read"):
            image.seek(0)
            copy = io.BytesIO(image.read())
        elif isinstance(image, bytearray):
            return bytes(image)
        elif isinstance(image, list) or hasattr(image, "__array__"):
            return image if isinstance(image, str) else np.asanyarray(image).copy()
        else:
            return image
    except (OSError, ValueError) as error:
        return InvalidImage(get_source_name(image, index), str(error))
    copy.name = get_source_name(image, index)
    return copy
