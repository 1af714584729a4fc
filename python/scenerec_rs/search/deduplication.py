"""The duplicate groups of an index: exact classes first, then near-duplicates among them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from .._base.checks import resolve_thread_count
from .._base.threads import map_in_threads
from ..images.levels import Levels
from .exact import find_exact_classes
from .grouping import find_duplicate_groups
from .signatures import Signatures, concatenate_signatures
from .transparency import BACKGROUNDS, FlattenedImage, read_rgba
from .verification import Verifier, make_collection

# An image is read to look for transparency if this share of its thumbnail is white.
_MIN_WHITE_SHARE = 0.01


def group_images(
    signatures: Signatures,
    sources: Sequence[Any],
    stamps: NDArray[np.int64],
    rows: list[int],
    *,
    reference_rows: Collection[int],
    exact: bool,
    extract: Callable[[list[Any]], Signatures],
    levels: Levels | None,
    n_jobs: int | None,
) -> list[list[list[int]]]:
    """Return each group of `rows` as its exact classes.

    Classes are ordered by pixel count, then field of view, then age. Within a class, reference
    rows come first, then larger files (which have more metadata), then older ones.
    """
    areas, (file_sizes, times, _) = signatures.sizes.prod(axis=1, dtype=np.int64), stamps.T
    ranks = np.lexsort((-file_sizes, times, -areas)).argsort()
    classes = {}
    for members in find_exact_classes(signatures, sources, rows, n_jobs):
        members.sort(key=lambda row: (row not in reference_rows, -file_sizes[row], ranks[row]))
        classes[members[0]] = members
    sets, anchors = scipy.cluster.hierarchy.DisjointSet(classes), set[int]()
    if not exact:
        verifier, owners = _add_flattened(signatures, sources, [*classes], extract, levels, n_jobs)
        candidates = np.r_[list(classes), np.arange(len(sources), len(owners))]
        candidates = np.intersect1d(candidates, verifier.signatures.nonblank_rows).astype(np.intp)
        for group in find_duplicate_groups(verifier, candidates, ranks[owners]):
            anchor, *others = owners[group].tolist()
            anchors.add(anchor)
            for row in others:
                sets.merge(anchor, row)
    groups = (
        [
            classes[head]
            for head in sorted(heads, key=lambda i: (-areas[i], i not in anchors, ranks[i]))
        ]
        for heads in sorted(sets.subsets(), key=min)
    )
    return [group for group in groups if len(group) > 1 or len(group[0]) > 1]


def _add_flattened(
    signatures: Signatures,
    sources: Sequence[Any],
    rows: list[int],
    extract: Callable[[list[Any]], Signatures],
    levels: Levels | None,
    n_jobs: int | None,
) -> tuple[Verifier, NDArray[np.intp]]:
    """Append rows for transparent images on other backgrounds. Returns each row's owner too."""
    white_rows = [
        row
        for row in rows
        if not (thumbnail := signatures.thumbnails[row]).any()
        or np.count_nonzero(thumbnail == 255) > _MIN_WHITE_SHARE * len(thumbnail)
    ]
    is_transparent = map_in_threads(
        lambda row, _: read_rgba(sources[row]) is not None, white_rows, resolve_thread_count(n_jobs)
    )
    owners = [row for row, is_set in zip(white_rows, is_transparent, strict=True) if is_set]
    flattened = [FlattenedImage(sources[row], color) for color in BACKGROUNDS for row in owners]
    if flattened:
        signatures = concatenate_signatures([signatures, extract(flattened)])
    images = make_collection([*sources, *flattened], levels)
    all_owners = np.array([*range(len(sources)), *owners * len(BACKGROUNDS)], np.intp)
    return Verifier(signatures, images, n_jobs, rejects_animations=True), all_owners
