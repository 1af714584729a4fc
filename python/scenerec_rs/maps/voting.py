"""Each map pixel's class, from the weighted probabilities of the windows that cover it."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.ndimage import correlate1d

from .._base.checks import Floats
from .blocks import BlockResult
from .grid import Axis

# A window's weight is a Gaussian of its distance, with this sigma in window sides, multiplied by
# (familiarity + offset)². A window that spans two classes usually has a low familiarity. The
# values minimise pixel errors on mosaics of held-out EuroSAT training tiles.
_SIGMA, _FAMILIARITY_OFFSET = 0.4, 0.1


def combine_windows(
    block_rows: Iterable[list[BlockResult]], axis: Axis
) -> Iterator[list[BlockResult]]:
    """Replace each block's classes and probability with those of the covering windows' mean.

    A row of blocks is yielded once the windows below it are available, so the result is
    independent of the block size and only adjacent rows are in memory.
    """
    radius = axis.window // (2 * axis.stride)
    if radius == 0:
        yield from block_rows
        return
    offsets = np.arange(-radius, radius + 1) * axis.stride / axis.window
    kernel = np.exp(-0.5 * (offsets / _SIGMA) ** 2).astype(np.float32)
    pending: list[list[BlockResult]] = []
    # The votes of each map row, already summed along the row.
    vote_rows: dict[int, Floats] = {}
    for blocks in block_rows:
        votes = np.hstack([_compute_votes(block) for block in blocks])
        correlate1d(votes, kernel, 1, votes, "constant")
        vote_rows.update(zip(blocks[0].rows, votes, strict=True))
        pending.append([block._replace(probabilities=None) for block in blocks])
        while pending and min(pending[0][0].rows.stop + radius, axis.count) <= blocks[0].rows.stop:
            rows = pending[0][0].rows
            context = range(max(rows.start - radius, 0), min(rows.stop + radius, axis.count))
            yield [_apply_votes(block, vote_rows, context, kernel) for block in pending.pop(0)]
            vote_rows = {row: vote_rows[row] for row in vote_rows if row >= rows.stop - radius}


def _compute_votes(block: BlockResult) -> Floats:
    # Familiarity is NaN if the model has no OOD detector, which gives equal weights.
    weights = (np.nan_to_num(block.confidence[1]) + _FAMILIARITY_OFFSET) ** 2
    return np.asarray(weights[:, :, None] * block.probabilities)


def _apply_votes(
    block: BlockResult, vote_rows: dict[int, Floats], context: range, kernel: Floats
) -> BlockResult:
    votes = np.stack([vote_rows[row][block.columns.start : block.columns.stop] for row in context])
    votes = correlate1d(votes, kernel, 0, mode="constant")[block.rows.start - context.start :]
    is_valid = block.classes > 0
    votes = votes[: len(block.rows)][is_valid]
    block.classes[is_valid] = 1 + votes.argmax(axis=1)
    block.confidence[0, is_valid] = votes.max(axis=1) / votes.sum(axis=1)
    return block
