"""Detection of duplicates of training images, from compact codes that contain no pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base import progress
from .._base.checks import Floats, make_workers
from .._base.named_arrays import Arrays, add_prefix, select_prefix
from ..encoders.residual import FisherVector
from ..engine.loop import Runner
from ..storage.migrations import Record
from ..storage.registry import from_settings, to_settings
from .candidates import RowIndices
from .extraction import SignatureSet, extract_quietly
from .signatures import Compressor, Signatures, check_stored_array

# Number of training images with the nearest hashes whose gradient signs are compared.
_CANDIDATE_COUNT = 8
# Duplicates score about 10. Similar but distinct images, such as two views of a road, score up to
# 7.
_MIN_SCORE = 7.0
# Low-contrast duplicates score lower, and are accepted given a margin over the second-best
# candidate.
_LOW_CONTRAST_MIN_SCORE, _LOW_CONTRAST_MIN_MARGIN = 5.0, 2.0
# Thumbnails are contrast-stretched: noise has a lower standard deviation than this, structure
# higher.
_LOW_CONTRAST_MAX_STD = 50
# Images with one layout all score well. A match is distinctive if it exceeds the median
# candidate by this margin, or reaches a score that a layout alone does not give.
_MIN_DISTINCTIVE_MARGIN, _DISTINCTIVE_SCORE = 3.0, 11.0
_QUERY_BATCH_SIZE = 1024


class Originals(NamedTuple):
    """Per query: the row of the training image it duplicates (or -1), and the best match score."""

    rows: RowIndices
    scores: Floats
    # Whether the match is evidence enough without the training image's pixels.
    is_distinctive: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class TrainingIndex:
    """The hashes in `bits` select candidates, and `gradient_signs` verifies them."""

    encoder: FisherVector
    compressor: Compressor
    bits: NDArray[np.uint64]
    gradient_signs: NDArray[np.uint8]
    # Each image's width and height; zero if it is blank or unreadable.
    sizes: NDArray[np.uint32]
    # As in `SignatureSet`. Not saved.
    scan_groups: NDArray[np.intp] | None = None

    @classmethod
    def from_signatures(cls, signature_set: SignatureSet, n_jobs: int | None) -> Self:
        encoder, compressor, signatures, _, scan_groups = signature_set
        gradient_signs = np.zeros((len(signatures.sizes), _core.SIGN_BYTES), np.uint8)
        sizes, rows = np.zeros_like(signatures.sizes), signatures.nonblank_rows
        sizes[rows] = signatures.sizes[rows]
        gradient_signs[rows] = _core.compute_gradient_signs(
            signatures.thumbnails[rows], sizes[rows], make_workers(n_jobs)
        )
        return cls(encoder, compressor, signatures.bits, gradient_signs, sizes, scan_groups)

    @cached_property
    def _side_lengths(self) -> NDArray[np.float64]:
        return np.asarray(np.sqrt(self.sizes[self.sizes[:, 0] > 0].prod(axis=1, dtype=float)))

    @cached_property
    def median_size(self) -> int | None:
        """The median square root of the image area, or None if there are no valid images."""
        return round(np.median(self._side_lengths)) if len(self._side_lengths) else None

    @cached_property
    def common_size(self) -> int | None:
        """`median_size` if at least 90% of the images are within 10% of it, otherwise None."""
        size = self.median_size
        return (
            size if size and np.mean(abs(self._side_lengths - size) < 0.1 * size) >= 0.9 else None
        )

    def extract_signatures(self, images: Sequence[Any], runner: Runner) -> Signatures:
        return extract_quietly(self.encoder, self.compressor, runner, images)

    def find_originals(self, queries: Signatures, n_jobs: int | None) -> Originals:
        valid_rows, count = np.flatnonzero(self.sizes[:, 0]), len(queries.bits)
        workers = make_workers(n_jobs)
        originals = Originals(
            np.full(count, -1), np.zeros(count, np.float32), np.zeros(count, bool)
        )
        bits = self.bits[valid_rows]
        codes = self.gradient_signs[valid_rows], self.sizes[valid_rows]
        query_rows = queries.nonblank_rows if len(valid_rows) else valid_rows
        with progress.track_task("Matching training images", len(query_rows)) as advance:
            for start in range(0, len(query_rows), _QUERY_BATCH_SIZE):
                rows = query_rows[start : start + _QUERY_BATCH_SIZE]
                batch, k = queries.take(rows), min(_CANDIDATE_COUNT, len(valid_rows))
                candidates = _core.find_nearest_bits(batch.bits, bits, k, workers)[0]
                scores = _core.match_signs(
                    batch.thumbnails, batch.sizes, candidates, codes, workers
                )
                second_best, best = np.sort(np.pad(scores, [(0, 0), (0, 1)]))[:, -2:].T
                is_low_contrast = batch.thumbnails.std(axis=1) < _LOW_CONTRAST_MAX_STD
                min_score = np.where(is_low_contrast, _LOW_CONTRAST_MIN_SCORE, _MIN_SCORE)
                is_duplicate = best >= np.clip(
                    second_best + _LOW_CONTRAST_MIN_MARGIN, min_score, _MIN_SCORE
                )
                best_rows = valid_rows[candidates[np.arange(len(rows)), scores.argmax(axis=1)]]
                originals.rows[rows], originals.scores[rows] = (
                    np.where(is_duplicate, best_rows, -1),
                    best,
                )
                typical = np.median(scores, axis=1) if k == _CANDIDATE_COUNT else 0
                originals.is_distinctive[rows] = best >= np.minimum(
                    typical + _MIN_DISTINCTIVE_MARGIN, _DISTINCTIVE_SCORE
                )
                advance(len(rows))
        return originals

    def to_record(self) -> Record:
        arrays = add_prefix("encoder", self.encoder.to_arrays())
        arrays |= add_prefix("compressor", self.compressor.to_arrays())
        codes: Arrays = {"bits": self.bits, "signs": self.gradient_signs, "sizes": self.sizes}
        return Record(to_settings(self.encoder), arrays | codes)

    @classmethod
    def from_record(cls, record: Record, count: int) -> Self:
        arrays, encoder = record.arrays, from_settings(record.header)
        encoder.restore(select_prefix("encoder", arrays))
        compressor = Compressor.from_arrays(select_prefix("compressor", arrays))
        compressor.check_length(encoder)
        template = compressor.empty(0)
        schema = {
            "bits": (template.bits.shape[1], "u8"),
            "signs": (_core.SIGN_BYTES, "u1"),
            "sizes": (2, "u4"),
        }
        for name, (width, dtype) in schema.items():
            check_stored_array(
                f"training index array {name!r}", arrays[name], (count, width), dtype
            )
        return cls(encoder, compressor, *(arrays[name] for name in schema))
