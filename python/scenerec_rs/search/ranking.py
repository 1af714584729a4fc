"""Ranking of indexed images for a query: verified duplicates first, then by similarity.

Uses average query expansion: the query's global embedding is averaged with those of its best
matches (Chum, Philbin, Sivic, Isard and Zisserman, "Total recall", 2007).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, make_workers
from ..images.levels import Levels
from .signatures import Signatures, concatenate_signatures
from .verification import Verifier, make_collection

# Minimum and maximum number of nearest hashes that are verified per query.
_VERIFIED_COUNT_BOUNDS = (10, 200)
# Weight of the hash similarity. The cosine of the embeddings has the remaining weight.
_HASH_WEIGHT = 0.6
# The embedding shortlist has `k` plus this many images.
_EXTRA_CANDIDATE_COUNT = 60
# Query expansion uses one match per `_IMAGES_PER_EXPANSION` indexed images, up to the maximum.
_MAX_EXPANSION_COUNT, _IMAGES_PER_EXPANSION = 8, 50


def rank_matches(
    index: Signatures,
    queries: Signatures,
    k: int,
    n_jobs: int | None,
    query_images: Sequence[Any] = (),
    get_source: Callable[[int], Any] = lambda row: None,
    levels: Levels | None = None,
) -> tuple[NDArray[np.int64], Floats]:
    """Return the top `k` rows and scores. Requires usable `queries` and `k` usable index rows.

    `query_images` and `get_source` supply the pixels that confirm a duplicate.
    """
    usable, workers = index.usable, make_workers(n_jobs)
    usable_count, offsets = int(usable.sum()), np.where(usable, 0, np.float32(np.inf))
    candidate_count, verified_count = (
        min(k + _EXTRA_CANDIDATE_COUNT, usable_count),
        min(int(np.clip(k, *_VERIFIED_COUNT_BOUNDS)), usable_count),
    )
    embedding_neighbors = _core.find_nearest(
        "linear", queries.embeddings, index.embeddings, offsets, candidate_count, workers
    )[0]
    # An unusable image has an all-zero hash, which is distant from any valid hash.
    hash_neighbors = _core.find_nearest_bits(queries.bits, index.bits, verified_count, workers)[0]
    rows, scores = (
        np.empty((len(hash_neighbors), k), np.int64),
        np.empty((len(hash_neighbors), k), np.float32),
    )
    for query_index, (hash_rows, embedding_rows) in enumerate(
        zip(hash_neighbors, embedding_neighbors, strict=True)
    ):
        query, hash_rows = queries.take([query_index]), hash_rows[usable[hash_rows]]
        candidates = np.r_[hash_rows, np.setdiff1d(embedding_rows, hash_rows)]
        similarities = _compute_similarities(
            query,
            index,
            candidates,
            min(_MAX_EXPANSION_COUNT, usable_count // _IMAGES_PER_EXPANSION),
        )
        sources = [query_images[query_index] if query_images else None]
        sources += map(get_source, hash_rows.tolist())
        signatures = concatenate_signatures([query, index.take(hash_rows)])
        verifier = Verifier(signatures, make_collection(sources, levels), n_jobs)
        for (_, row), match in verifier.verify((0, row) for row in range(1, len(sources))).items():
            similarities[row - 1] = 1 + match.score
        best = np.lexsort((candidates, -similarities))[:k]
        rows[query_index], scores[query_index] = candidates[best], similarities[best]
    return rows, scores


def _compute_similarities(
    query: Signatures, index: Signatures, rows: NDArray[np.uint32], expansion_count: int
) -> Floats:
    embeddings, bit_counts = index.embeddings[rows], np.bitwise_count(index.bits[rows] ^ query.bits)
    hash_scores = _HASH_WEIGHT * (1 - bit_counts.mean(axis=1) / 32)

    def score_embedding(embedding: Floats) -> Floats:
        cosines = np.vecdot(embeddings, embedding) / max(float(np.linalg.norm(embedding)), 1e-20)
        return np.asarray(np.minimum(hash_scores + (1 - _HASH_WEIGHT) * cosines, 1))

    best = np.argsort(-score_embedding(query.embeddings[0]), kind="stable")[:expansion_count]
    return score_embedding(query.embeddings[0] + embeddings[best].sum(axis=0))
