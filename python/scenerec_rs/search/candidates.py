"""Approximate nearest-neighbour search over binary hashes, to select pairs for verification.

A large collection is partitioned into k-means cells (an inverted file), and each image is compared
only with the images in its nearest cells (Sivic and Zisserman, "Video Google", 2003).
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, make_workers
from ..arrays import Codebook, kmeans
from .signatures import fit_principal_axes

RowIndices = NDArray[np.intp]

# Small collections get more than the minimum candidates per image, up to the target pair count,
# because a vocabulary learned from few images ranks them poorly.
_MIN_NEIGHBOR_COUNT, _TARGET_PAIR_COUNT = 5, 1500
# Mean number of images per cell, and number of cells searched per query.
_CELL_SIZE, _PROBED_CELL_COUNT = 1000, 12
# The hashes are reduced by PCA before they are clustered into cells.
_PCA_DIMS, _PCA_SAMPLE_COUNT = 32, 1000
# The normalised Hamming distance of most duplicates is at most this. Of the minimum number of
# neighbours, only so many may be further.
MAX_DUPLICATE_DISTANCE, _MAX_DISTANT_NEIGHBOR_COUNT = 0.33, 3


def find_candidate_pairs(
    bits: NDArray[np.uint64],
    query_rows: RowIndices,
    rows: RowIndices,
    n_jobs: int | None,
    cell_size: int = _CELL_SIZE,
) -> RowIndices:
    """Pair `query_rows` with their neighbours in `rows`. Pairs are unique, sorted by distance."""
    neighbor_count = 1 + max(_MIN_NEIGHBOR_COUNT, min(_TARGET_PAIR_COUNT // len(rows), len(rows)))
    neighbors, distances = find_shortlists(
        bits, query_rows, rows, neighbor_count, n_jobs, cell_size
    )
    if neighbor_count == 1 + _MIN_NEIGHBOR_COUNT:
        is_distant = distances > MAX_DUPLICATE_DISTANCE * 64 * bits.shape[1]
        neighbors[is_distant & (np.arange(neighbor_count) > _MAX_DISTANT_NEIGHBOR_COUNT)] = -1
    sources, ranks = np.nonzero((neighbors >= 0) & (neighbors != np.arange(len(bits))[:, None]))
    pairs, first_indices = np.unique(
        np.sort([sources, neighbors[sources, ranks]], axis=0).T, axis=0, return_index=True
    )
    return np.asarray(pairs[np.argsort(distances[sources, ranks][first_indices], kind="stable")])


def find_shortlists(
    bits: NDArray[np.uint64],
    query_rows: RowIndices,
    rows: RowIndices,
    neighbor_count: int,
    n_jobs: int | None,
    cell_size: int = _CELL_SIZE,
) -> tuple[RowIndices, Floats]:
    """Return the nearest `rows` of each of `query_rows`, and their Hamming distances.

    Both arrays have shape (len(bits), neighbor_count). Unused entries are -1 and infinity.
    """
    neighbors = np.full((len(bits), neighbor_count), -1)
    distances = np.full(neighbors.shape, np.inf, np.float32)
    for queries, members in _iterate_cells(bits, query_rows, rows, n_jobs, cell_size):
        k = min(neighbor_count, len(members))
        nearest, cell_distances = _core.find_nearest_bits(
            bits[queries], bits[members], k, make_workers(n_jobs)
        )
        merged = np.hstack([neighbors[queries], members[nearest]])
        merged_distances = np.hstack([distances[queries], cell_distances])
        best = merged_distances.argsort(axis=1, kind="stable")[:, :neighbor_count]
        neighbors[queries] = np.take_along_axis(merged, best, 1)
        distances[queries] = np.take_along_axis(merged_distances, best, 1)
    return neighbors, distances


def _iterate_cells(
    bits: NDArray[np.uint64],
    query_rows: RowIndices,
    rows: RowIndices,
    n_jobs: int | None,
    cell_size: int,
) -> Iterator[tuple[RowIndices, RowIndices]]:
    cell_count = len(rows) // cell_size
    if cell_count <= _PROBED_CELL_COUNT or len(query_rows) <= cell_size:
        yield query_rows, rows
        return
    points = _project_hashes(bits, rows, n_jobs)
    # Duplicate images cause warnings about duplicate centres, which are harmless here.
    with warnings.catch_warnings(action="ignore"):
        codebook = Codebook(kmeans(points, cell_count, max_iter=10, n_jobs=n_jobs))
    nearest = codebook.query(points, _PROBED_CELL_COUNT, n_jobs=n_jobs)[0]
    probes = nearest[np.searchsorted(rows, query_rows)]
    for cell in range(cell_count):
        queries, members = query_rows[(probes == cell).any(axis=1)], rows[nearest[:, 0] == cell]
        if len(queries) and len(members):
            yield queries, members


def _project_hashes(bits: NDArray[np.uint64], rows: RowIndices, n_jobs: int | None) -> Floats:
    def unpack_bits(chunk: RowIndices) -> Floats:
        return np.unpackbits(bits[chunk].view(np.uint8), axis=1).astype(np.float32)

    sample = unpack_bits(rows[:: math.ceil(len(rows) / _PCA_SAMPLE_COUNT)])
    axes = fit_principal_axes(sample - sample.mean(axis=0), _PCA_DIMS)
    chunks = np.array_split(rows, len(rows) // _PCA_SAMPLE_COUNT)
    workers = make_workers(n_jobs)
    return np.vstack(
        [
            _core.compute_similarities("linear", unpack_bits(chunk), axes, workers)
            for chunk in chunks
        ]
    )
