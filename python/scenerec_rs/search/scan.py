"""A single pass over a dataset's files, whose pixels and signatures later steps reuse."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..encoders.residual import FisherVector
from ..engine.collection import ImageCollection
from ..engine.loop import Runner
from .extraction import SignatureSet, try_extract_signatures
from .linking import find_split_groups

# Minimum working size of decoded images from which signatures can be extracted.
MIN_SIGNATURE_SIDE = 96


def read_file_stamps(images: Sequence[Any]) -> NDArray[np.int64]:
    """Return (size, mtime_ns, ctime_ns) per image; zeros for missing files and non-paths."""
    stamps = np.zeros((len(images), 3), np.int64)
    for stamp, image in zip(stamps, images, strict=True):
        if isinstance(image, str | os.PathLike):
            with suppress(OSError, ValueError):
                status = os.stat(image)
                stamp[:] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps


def digest_paths(images: Sequence[Any]) -> bytes | None:
    """Hash the paths and their file stamps. Return None if any image is not a path."""
    if not all(isinstance(image, str | os.PathLike) for image in images):
        return None
    names = b"\0".join(map(os.fsencode, images))
    return hashlib.sha256(names + read_file_stamps(images).tobytes()).digest()


def preload_images(sources: Sequence[Any], n_jobs: int | None) -> ImageCollection:
    """Decode and cache `sources` with the default model's decode options."""
    images = ImageCollection(sources, FisherVector().get_decode_options())
    images.preload(np.random.default_rng(0).permutation(len(sources)).tolist(), n_jobs)
    return images


class Scan:
    def __init__(self, paths: Sequence[str], n_jobs: int | None) -> None:
        self.rows = {path: row for row, path in enumerate(paths)}
        self.stamps, self.images = read_file_stamps(paths), preload_images(list(paths), n_jobs)
        self.signature_set = try_extract_signatures(self.images, Runner(n_jobs))
        if self.signature_set:
            groups = find_split_groups(self.signature_set.signatures, self.images, n_jobs)
            self.signature_set = self.signature_set._replace(groups=groups)
        # A partial cache would not contain the samples that training reads repeatedly.
        if len(self.images.cache) < len(paths):
            self.images.cache.clear()


class ScannedPaths(list[str]):
    """Paths from `load_dataset`, with its `Scan`. Slicing, copying or pickling gives a `list`."""

    def __init__(self, paths: Iterable[str], scan: Scan) -> None:
        super().__init__(paths)
        self.scan = scan

    def __reduce__(self) -> Any:
        return list, (list(self),)


def reuse_scan(paths: Any, images: ImageCollection) -> SignatureSet | None:
    """If `paths` has a scan, share its pixel cache with `images` and return its signatures.

    Return None if there is no scan, or if a file has changed since the scan.
    """
    if not isinstance(paths, ScannedPaths) or images.options is None:
        return None
    scan = paths.scan
    rows = [scan.rows.get(path, -1) if isinstance(path, str) else -1 for path in paths]
    if -1 in rows or not np.array_equal(read_file_stamps(paths), scan.stamps[rows]):
        return None
    images.share_cache(scan.images, rows)
    if (signature_set := scan.signature_set) is None or signature_set.groups is None:
        return None
    signatures, groups = signature_set.signatures.take(rows), signature_set.groups[rows]
    return signature_set._replace(signatures=signatures, groups=groups)
