"""Near-duplicate groups that a train/test split must keep together.

Unlike the groups of `grouping`, these are transitive, so consecutive video frames form one group.
Each image's shortlist is verified in order until `max_failures` neighbours fail, so in a large
collection an image without duplicates costs at most one verification.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from .._base import progress
from ..engine.collection import ImageCollection
from .candidates import MAX_DUPLICATE_DISTANCE, RowIndices, find_shortlists
from .signatures import Signatures
from .verification import Verifier

_SHORTLIST_LENGTH = 13
# A neighbour is verified if its normalised Hamming distance is that of a duplicate, or is below
# that of the last shortlist entry by the margin. This skips most non-duplicate pairs and misses
# under 1% of duplicates.
_MIN_DISTANCE_MARGIN = 0.03
# Ranking is less accurate in small collections, so they allow more failed verifications per image.
_TOTAL_FAILURE_BUDGET, _MAX_FAILURES_PER_IMAGE = 600, 5


def find_split_groups(
    signatures: Signatures, images: ImageCollection, n_jobs: int | None
) -> RowIndices:
    """Return each image's group index, from 0. Near-duplicates have the same index."""
    image_count, verifier = len(signatures.sizes), Verifier(signatures, images, n_jobs)
    sets, query_rows = (
        scipy.cluster.hierarchy.DisjointSet(range(image_count)),
        signatures.nonblank_rows,
    )
    rows, max_failures = (
        query_rows,
        int(np.clip(_TOTAL_FAILURE_BUDGET // max(image_count, 1), 1, _MAX_FAILURES_PER_IMAGE)),
    )
    with progress.track_task("Verifying duplicates"):
        while len(query_rows):
            neighbors, bit_counts = find_shortlists(
                signatures.bits, query_rows, rows, _SHORTLIST_LENGTH, n_jobs
            )
            distances = bit_counts / (64 * signatures.bits.shape[1])
            neighbors[
                (distances > MAX_DUPLICATE_DISTANCE)
                & (distances > distances[:, -1:] - _MIN_DISTANCE_MARGIN)
            ] = -1
            shortlists = {row: iter(neighbors[row].tolist()) for row in query_rows.tolist()}
            exhausted_rows = _merge_shortlists(verifier, sets, shortlists, max_failures)
            # A large group fills its members' shortlists, so its root is queried again.
            roots = np.unique([sets[row] for row in rows.tolist()])
            query_rows = (
                np.unique([sets[row] for row in exhausted_rows])
                if len(roots) < len(rows)
                else rows[:0]
            )
            rows = roots
    first_rows = {sets[row]: row for row in reversed(range(image_count))}
    return np.unique([first_rows[sets[row]] for row in range(image_count)], return_inverse=True)[1]


def _merge_shortlists(
    verifier: Verifier,
    sets: scipy.cluster.hierarchy.DisjointSet,
    shortlists: dict[int, Iterator[int]],
    max_failures: int,
) -> list[int]:
    """Merge each row with its verified neighbours. Return the rows with exhausted shortlists."""
    failures_remaining, exhausted_rows = dict.fromkeys(shortlists, max_failures), []
    while failures_remaining:
        pairs = {}
        for row in failures_remaining:
            neighbor = next(
                (
                    candidate
                    for candidate in shortlists[row]
                    if candidate < 0 or not sets.connected(row, candidate)
                ),
                None,
            )
            if neighbor is None:
                exhausted_rows.append(row)
            elif neighbor >= 0:
                pairs[row] = min(row, neighbor), max(row, neighbor)
        matches = verifier.verify(pairs.values())
        for pair in matches:
            sets.merge(*pair)
        failures_remaining = {
            row: remaining
            for row, pair in pairs.items()
            if (remaining := failures_remaining[row] - (pair not in matches))
        }
    return exhausted_rows
