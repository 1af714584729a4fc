"""Duplicate grouping: select candidate pairs, verify them, and merge groups."""

from collections import Counter
from itertools import batched

import numpy as np
import scipy
from numpy.typing import NDArray

from .._base import progress
from .candidates import RowIndices, find_candidate_pairs
from .verification import Match, Pair, Verifier

# Fields of view whose ratio is within this factor are treated as equal.
_VIEW_RATIO_TOLERANCE = 1.04
_ALIGNMENT_BATCH_SIZE, _MERGE_BATCH_SIZE = 2000, 64
# In a collection with one template every thumbnail matches. A pair is no longer read once both
# its images have had their share of this many rejections, or the minimum.
_TOTAL_REJECTION_BUDGET, _MIN_REJECTIONS_PER_IMAGE = 3000, 1


def find_duplicate_groups(
    verifier: Verifier, rows: RowIndices, ranks: NDArray[np.intp]
) -> list[list[int]]:
    """Return each group of two or more `rows`, with its widest view first.

    Among equal views, the row with the lowest of `ranks` is first.
    """
    max_rejections = max(_TOTAL_REJECTION_BUDGET // max(len(rows), 1), _MIN_REJECTIONS_PER_IMAGE)
    groups, query_rows = _DuplicateGroups(verifier, ranks, max_rejections), rows
    # A large group fills its members' shortlists, so merged groups' anchors are queried again.
    while len(query_rows):
        merged_rows = groups.merge_pairs(
            find_candidate_pairs(verifier.signatures.bits, query_rows, rows, verifier.n_jobs)
        )
        rows = np.unique([groups.get_anchor(row) for row in rows.tolist()])
        query_rows = np.unique([groups.get_anchor(row) for row in merged_rows]).astype(np.intp)
    return [
        sorted(members, key=lambda row: (row != groups.get_anchor(row), row))
        for members in groups.sets.subsets()
        if len(members) > 1
    ]


class _DuplicateGroups:
    """Disjoint sets, each with an anchor: the member with the widest field of view.

    Groups merge only if their anchors match, so an image that overlaps both cannot chain them.
    """

    def __init__(self, verifier: Verifier, ranks: NDArray[np.intp], max_rejections: int) -> None:
        self.verifier, self.ranks, self.max_rejections = verifier, ranks, max_rejections
        self.sets = scipy.cluster.hierarchy.DisjointSet(range(len(ranks)))
        self.anchors: dict[int, int] = {}
        self.rejection_counts = Counter[int]()

    def get_anchor(self, row: int) -> int:
        return self.anchors.get(self.sets[row], row)

    def merge_pairs(self, pairs: NDArray[np.intp]) -> list[int]:
        """Merge the groups of matching `pairs`, and return one row per merge."""
        merged_rows = []
        with progress.track_task("Verifying duplicates", len(pairs)) as advance:
            for batch in batched(pairs.tolist(), _ALIGNMENT_BATCH_SIZE, strict=False):
                matches = self.verifier.align((a, b) for a, b in batch if self._is_open((a, b)))
                best_first = sorted(matches, key=lambda pair: -matches[pair].score)
                for pending in batched(best_first, _MERGE_BATCH_SIZE, strict=False):
                    merged_rows += self._merge_batch(list(pending))
                advance(len(batch))
        return merged_rows

    def _is_open(self, pair: Pair) -> bool:
        has_budget = min(self.rejection_counts[row] for row in pair) < self.max_rejections
        return has_budget and not self.sets.connected(*pair)

    def _get_anchors(self, pair: Pair) -> Pair:
        first, second = sorted(map(self.get_anchor, pair))
        return first, second

    def _merge_batch(self, pending: list[Pair]) -> list[int]:
        merged_rows = []
        while anchors := {pair: self._get_anchors(pair) for pair in pending if self._is_open(pair)}:
            matches, pending = self.verifier.verify(anchors.values()), []
            for pair, verified in anchors.items():
                if verified != self._get_anchors(pair):
                    # An earlier merge changed an anchor.
                    pending.append(pair)
                elif verified in matches:
                    self._merge(*verified, matches[verified])
                    merged_rows.append(pair[0])
                elif self.verifier.align([verified]):
                    self.rejection_counts.update(pair)
        return merged_rows

    def _merge(self, first: int, second: int, match: Match) -> None:
        is_same_view = 1 / _VIEW_RATIO_TOLERANCE < match.view_ratio < _VIEW_RATIO_TOLERANCE
        prefer_second = (
            self.ranks[second] < self.ranks[first] if is_same_view else match.view_ratio > 1
        )
        self.sets.merge(first, second)
        self.anchors[self.sets[first]] = second if prefer_second else first
