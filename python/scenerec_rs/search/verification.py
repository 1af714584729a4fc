"""The one definition of a near-duplicate, for groups, search results, splits and evaluation.

Two images match if their thumbnails align, and their pixels then agree block by block.
"""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import make_workers
from ..engine.collection import ImageCollection
from ..images.decode_options import DecodeOptions
from ..images.levels import Levels
from ..images.pillow_files import MULTIPLE_FRAMES_NOTICE
from ..images.reading import DecodedImage
from .signatures import Signatures

type Pair = tuple[int, int]

# Minimum correlation of two aligned high-pass thumbnails: for their pixels to be compared, and
# for a match if the pixels cannot be read.
_MIN_MATCH_SCORE, _MIN_UNCONFIRMED_SCORE = 0.45, 0.62
# Small crops match by chance more often, so the score is reduced by this factor times the fraction
# of the side length that was cropped.
_CROP_PENALTY = 0.3
# Working sizes for the block votes: the default model's, and one at which text is legible.
_VOTING_SIZE, _DOCUMENT_SIZE = 192, 768
# Copies score above 0.7, and distinct parts with one layout below 0.3.
_MIN_AGREEING_SHARE = 0.5
# Sensor noise makes flat blocks disagree, so close agreement of the strong blocks also suffices.
# The prior count keeps the few corners of a shared layout from reaching the share.
_MIN_CLOSE_SHARE, _CLOSE_PRIOR_COUNT = 0.85, 16
# A document has few voting blocks, and many of its strong blocks are graphics. Its template
# always agrees, so nearly all its strong blocks must.
_DOCUMENT_MAX_VOTING_SHARE, _DOCUMENT_MIN_GRAPHIC_SHARE, _DOCUMENT_MIN_SHARE = 0.7, 0.35, 0.95
# Fewer voting blocks can reject a pair, but cannot make up for a low thumbnail score.
_MIN_VOTING_COUNT = 16
_PAIR_BATCH_SIZE = 64


class Match(NamedTuple):
    score: float
    # The side of the second image's field of view, divided by that of the first.
    view_ratio: float
    # The 2x3 affine transform from the second image to the first, in fractions of their sides.
    transform: list[list[float]]


def align_thumbnails(
    thumbnails: NDArray[np.uint8],
    sizes: NDArray[np.uint32],
    pairs: Sequence[Pair],
    workers: _core.Workers,
) -> list[Match | None]:
    results = _core.verify_pairs(
        thumbnails, sizes, np.array(pairs, np.uintp).reshape(-1, 2), workers
    )
    ratios = results[:, 1].clip(1e-3)
    results[:, 0] -= _CROP_PENALTY * (1 - np.minimum(ratios, 1 / ratios))
    return [
        Match(score, ratio, [affine[:3], affine[3:]]) if score >= _MIN_MATCH_SCORE else None
        for score, ratio, *affine in results.tolist()
    ]


def make_collection(
    sources: Sequence[Any], levels: Levels | None, size: int = _VOTING_SIZE
) -> ImageCollection:
    return ImageCollection(sources, DecodeOptions(_core.WorkingSize(None, size), True, levels))


class Verifier:
    """Verifies pairs of rows, and caches the results.

    If an image cannot be read any more, its thumbnail decides alone. With `rejects_animations`,
    an image of several frames matches nothing, since only its first frame is compared.
    """

    def __init__(
        self,
        signatures: Signatures,
        images: ImageCollection,
        n_jobs: int | None,
        rejects_animations: bool = False,
    ) -> None:
        self.signatures, self.images, self.n_jobs = signatures, images, n_jobs
        self.rejects_animations = rejects_animations
        self._alignments: dict[Pair, Match | None] = {}
        self._is_confirmed: dict[Pair, bool] = {}

    def align(self, pairs: Iterable[Pair]) -> dict[Pair, Match]:
        """Return the pairs whose thumbnails match. This reads no image."""
        pairs = list(dict.fromkeys(pairs))
        if new := [pair for pair in pairs if pair not in self._alignments]:
            signatures, workers = self.signatures, make_workers(self.n_jobs)
            matches = align_thumbnails(signatures.thumbnails, signatures.sizes, new, workers)
            self._alignments.update(zip(new, matches, strict=True))
        return {pair: match for pair in pairs if (match := self._alignments[pair])}

    def verify(self, pairs: Iterable[Pair]) -> dict[Pair, Match]:
        """Return the pairs that are near-duplicates."""
        matches = self.align(pairs)
        new = sorted(matches.keys() - self._is_confirmed.keys())
        for batch in batched(new, _PAIR_BATCH_SIZE, strict=False):
            self._is_confirmed |= self._confirm({pair: matches[pair] for pair in batch})
        return {pair: match for pair, match in matches.items() if self._is_confirmed[pair]}

    def _confirm(self, matches: dict[Pair, Match]) -> dict[Pair, bool]:
        results = {pair: match.score >= _MIN_UNCONFIRMED_SCORE for pair, match in matches.items()}
        documents = {}
        for pair, votes in self._count_votes(self.images, matches, _VOTING_SIZE).items():
            if votes is None:
                results[pair] = False
                continue
            total, voting, agreeing, strong, _, close, _ = votes
            if voting < _MIN_VOTING_COUNT and not results[pair]:
                continue
            is_close = close >= _MIN_CLOSE_SHARE * (strong + _CLOSE_PRIOR_COUNT)
            results[pair] = is_close or agreeing >= _MIN_AGREEING_SHARE * voting
            if results[pair] and voting < _DOCUMENT_MAX_VOTING_SHARE * total:
                documents[pair] = matches[pair]
        large_images = make_collection(self.images.sources, self.images.levels, _DOCUMENT_SIZE)
        for pair, votes in self._count_votes(large_images, documents, _DOCUMENT_SIZE).items():
            if votes:
                *_, strong, agreeing, _, graphic = votes
                is_document = graphic >= _DOCUMENT_MIN_GRAPHIC_SHARE * strong
                results[pair] = not is_document or agreeing >= _DOCUMENT_MIN_SHARE * strong
        return results

    def _count_votes(
        self, images: ImageCollection, matches: dict[Pair, Match], size: int
    ) -> dict[Pair, list[int] | None]:
        """Return the fields of the core's `BlockVotes` for each readable pair, and None for a
        rejected animation."""
        rows = sorted({row for pair in matches for row in pair})
        decoded = {
            row: image
            for row, image in zip(rows, images.decode(rows, self.n_jobs), strict=True)
            if isinstance(image, DecodedImage)
        }
        pairs = [(a, b) for a, b in matches if a in decoded and b in decoded]
        votes = _core.count_block_votes(
            [(decoded[a], decoded[b]) for a, b in pairs],
            [matches[pair].transform for pair in pairs],
            size,
            make_workers(self.n_jobs),
        )
        rejected = {
            row
            for row, image in decoded.items()
            if self.rejects_animations and image.notice == MULTIPLE_FRAMES_NOTICE
        }
        return {
            pair: counts if rejected.isdisjoint(pair) else None
            for pair, counts in zip(pairs, votes.tolist(), strict=True)
        }
