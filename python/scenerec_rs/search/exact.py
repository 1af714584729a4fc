"""Exact duplicates: images with the same bytes or the same pixels, whatever they show."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from io import BufferedReader
from typing import Any, cast

import numpy as np

from .._base.checks import resolve_thread_count
from .._base.threads import map_in_threads
from ..images.formats import open_file
from ..images.pillow_files import MULTIPLE_FRAMES_NOTICE
from ..images.rasters import read_metadata
from ..images.reading import read_raw
from .signatures import Signatures


def digest_bytes(source: Any) -> bytes | None:
    """None for an image that is not a file."""
    if isinstance(source, str | os.PathLike):
        with open_file(source) as file:
            return hashlib.file_digest(cast(BufferedReader, file), "sha256").digest()
    return hashlib.sha256(source).digest() if isinstance(source, bytes) else None


def is_georeferenced(source: Any) -> bool:
    return read_metadata(source).pixel_size is not None


def digest_pixels(source: Any) -> Hashable:
    """Covers the stored values and the alpha band. None for an image of several frames, or a
    georeferenced one, which is more than its pixels."""
    if is_georeferenced(source):
        return None
    raw = read_raw(source)
    if raw.notice == MULTIPLE_FRAMES_NOTICE:
        return None
    digest = hashlib.sha256(np.ascontiguousarray(raw.values).data)
    digest.update(np.ma.getmask(raw.values).tobytes())
    return raw.values.shape, raw.values.dtype.str, digest.digest()


def find_exact_classes(
    signatures: Signatures, sources: Sequence[Any], rows: Iterable[int], n_jobs: int | None
) -> list[list[int]]:
    """Partition `rows` into exact duplicates. Only images with equal thumbnails are read."""
    buckets = defaultdict(list)
    for row in rows:
        key = *signatures.sizes[row].tolist(), hash(signatures.thumbnails[row].tobytes())
        buckets[key].append([row])

    def merge_equal(classes: list[list[int]], digest: Callable[[Any], Hashable]) -> list[list[int]]:
        def compute_key(members: list[int], _: object) -> Hashable:
            try:
                return digest(sources[members[0]]) or members[0]
            # An unreadable image equals no other.
            except OSError, ValueError:
                return members[0]

        if len(classes) == 1:
            return classes
        merged, thread_count = defaultdict[Hashable, list[int]](list), resolve_thread_count(n_jobs)
        keys = map_in_threads(compute_key, classes, thread_count if len(classes) > 4 else 1)
        for members, key in zip(classes, keys, strict=True):
            merged[key] += members
        return list(merged.values())

    return [
        members
        for classes in buckets.values()
        for members in merge_equal(merge_equal(classes, digest_bytes), digest_pixels)
    ]
