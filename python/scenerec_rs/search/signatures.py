"""Per-image signatures: a binary hash, a global embedding and a thumbnail.

`bits` is the binary hash, used to find duplicates: the signs of a Fisher vector of
rotation-invariant greyscale SIFT (Perronnin, Liu, Sánchez and Poirier, "Large-scale image retrieval
with compressed Fisher vectors", 2010). `embeddings` are principal components of upright SIFT and
colour features, used to find similar content. `thumbnails` are used to verify candidate duplicates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, as_floats
from .._base.named_arrays import Arrays
from .._base.threads import limit_blas_threads
from ..encoders.base import Encode
from ..encoders.descriptors import Channel, DenseSift, LocalColor
from ..encoders.residual import FisherVector
from ..engine.extraction import ExtractFeatures
from ..engine.jobs import Batch, Job

EMBEDDING_DIMS = 48
# An index must match crops of half the side length among many images, so it uses the larger size.
_INDEX_WORKING_SIZE, _TRAINING_WORKING_SIZE = 160, 128
# The mean is shrunk towards zero by this many pseudo-observations.
_MEAN_PRIOR_COUNT = 4
# The keys of the `Signatures` fields in saved files.
_SIGNATURE_KEYS = ("bits", "looks", "thumbnails", "sizes")


def make_signature_encoder(seed: int, n_jobs: int | None, for_search: bool) -> FisherVector:
    sift: dict[str, Any] = {
        "window_size": 4.0,
        "smoothing": 0.11,
        "root": True,
        "noise_floor": 0.004,
    }
    upright = DenseSift((9, 8), (4, 8), color_weight=0.5, **sift)
    extra = [
        Channel(upright, 32, 30, xy=True, layout=((1, 1), (2, 1, 0.7))),
        Channel(LocalColor(12, 5), 16, 30, 0.5, xy=True),
    ]
    size = _INDEX_WORKING_SIZE if for_search else _TRAINING_WORKING_SIZE
    return FisherVector(
        64,
        # Scales are half an octave apart, so that a crop at any scale is close to one of them.
        features=DenseSift((8, 9, 8, 6), (4, 6, 8, 12), turned=True, **sift),
        color=False,
        extra=extra if for_search else (),
        pca_dims=32,
        mirror=True,
        xy=False,
        layout=None,
        min_size=size,
        max_size=size,
        widen=1.0,
        random_state=seed,
        n_jobs=n_jobs,
    )


class Signatures(NamedTuple):
    """One row per image. An unreadable image has size (0, 0)."""

    bits: NDArray[np.uint64]
    embeddings: Floats
    thumbnails: NDArray[np.uint8]
    # Each image's width and height.
    sizes: NDArray[np.uint32]

    @property
    def usable(self) -> NDArray[np.bool_]:
        return np.asarray(self.sizes[:, 0] > 0)

    @property
    def nonblank_rows(self) -> NDArray[np.intp]:
        """The rows of readable, non-blank images. Only these can have duplicates."""
        return np.flatnonzero(self.usable & self.thumbnails.any(axis=1))

    def take(self, rows: Any) -> Signatures:
        return Signatures(*(array[rows] for array in self))

    def put(self, rows: Any, others: Signatures) -> None:
        self.bits[rows], self.embeddings[rows], self.thumbnails[rows], self.sizes[rows] = others

    def to_arrays(self) -> Arrays:
        return dict(zip(_SIGNATURE_KEYS, self, strict=True))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[key] for key in _SIGNATURE_KEYS))


def concatenate_signatures(signatures: Sequence[Signatures]) -> Signatures:
    return Signatures(*map(np.concatenate, zip(*signatures, strict=True)))


def check_stored_array(name: str, array: NDArray[Any], shape: tuple[int, int], dtype: Any) -> None:
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(
            f"{name} has shape {array.shape} and dtype {array.dtype}, "
            f"expected {shape} and {np.dtype(dtype)}"
        )


class ExtractSignatures(Encode):
    """Encodes decoded images, and adds the output "thumbnails" with their sizes as its values."""

    blank_notice = "is blank, so it matches only its exact duplicates"

    def __init__(self, encoder: FisherVector, quiet: bool = False) -> None:
        super().__init__(encoder, quiet)
        self.title = "Finding duplicates" if quiet else "Indexing"

    def run_chunk(self, chunk: Any, workers: _core.Workers, *options: Any) -> Batch:
        batch = super().run_chunk(chunk, workers, *options)
        thumbnails: Any = _core.make_thumbnails(chunk.images, workers)
        thumbnails[[is_blank is None or bool(is_blank) for is_blank in batch.values]] = 0
        pairs = zip(chunk.images, batch.values, strict=True)
        sizes = [(0, 0) if value is None else image.full_size for image, value in pairs]
        batch.outputs["thumbnails"] = Batch(batch.indices, thumbnails, sizes)
        return batch


def make_signature_job(encoder: FisherVector, quiet: bool = False) -> Job:
    return ExtractFeatures(signatures=ExtractSignatures(encoder, quiet))


def fit_principal_axes(centered: Floats, count: int) -> Floats:
    """Return up to `count` unit-norm principal axes, as rows.

    Uses the Gram matrix, because there are far fewer samples than features.
    """
    with limit_blas_threads():
        variances, weights = np.linalg.eigh(centered @ centered.T)
        scaled = (weights / np.sqrt(variances.clip(1e-6))).T[::-1][:count]
        return np.asarray(np.ascontiguousarray(scaled) @ centered)


@dataclass(frozen=True, eq=False)
class Compressor:
    """Converts features to signatures: leading columns are binarised, the rest use `axes`."""

    mean: Floats
    axes: Floats

    @classmethod
    def learn(cls, features: Floats, bit_count: int, seed: int, embedding_dims: int) -> Self:
        mean = features.sum(axis=0) / np.float32(len(features) + _MEAN_PRIOR_COUNT)
        centered = features[:, bit_count:] - mean[bit_count:]
        if not embedding_dims:
            return cls(mean, centered[:0].copy())
        principal_axes = fit_principal_axes(centered, embedding_dims)
        # With fewer images than dimensions, random projections supply the remaining axes.
        shape = embedding_dims - len(principal_axes), centered.shape[1]
        random_axes = np.random.default_rng(seed).normal(0, np.abs(principal_axes).mean(), shape)
        axes = np.vstack([principal_axes, random_axes])
        # The axes are stored as int8. Their scale is irrelevant, because embeddings are normalised.
        return cls(mean, np.rint(axes * (127 / max(np.abs(axes).max(), 1e-30))).astype(np.float32))

    def empty(self, count: int) -> Signatures:
        word_count = (len(self.mean) - self.axes.shape[1]) // 64
        shapes = (
            (word_count, "u8"),
            (len(self.axes), "f4"),
            (_core.THUMBNAIL_BYTES, "u1"),
            (2, "u4"),
        )
        return Signatures(*(np.zeros((count, width), dtype) for width, dtype in shapes))

    def compress(self, extracted: Batch) -> Signatures:
        """`extracted` must have the output "signatures", produced by `ExtractSignatures`."""
        batch, bit_count = extracted.outputs["signatures"], len(self.mean) - self.axes.shape[1]
        rows, thumbnails = batch.rows, batch.outputs["thumbnails"]
        bits = np.packbits(rows[:, :bit_count] > self.mean[:bit_count], axis=1).view("<u8")
        bits[batch.failed_rows] = 0
        centered = rows[:, bit_count:] - self.mean[bit_count:]
        embeddings = np.empty((len(rows), 0), np.float32)
        if len(self.axes):
            # Unlike BLAS, the core's matrix product is independent of the batch size.
            embeddings = _core.compute_similarities("linear", centered, self.axes, _core.Workers(1))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-20)
        return Signatures(
            bits, embeddings, np.asarray(thumbnails.rows, "u1"), np.array(thumbnails.values, "u4")
        )

    def check_length(self, encoder: FisherVector) -> None:
        bit_count, length = len(self.mean) - self.axes.shape[1], encoder.get_compiled().length
        if len(self.mean) != length or bit_count <= 0 or bit_count % 64:
            raise ValueError(f"the compressor does not match the encoder's {length} features")

    def to_arrays(self) -> Arrays:
        return {"mean": self.mean, "axes": self.axes.astype(np.int8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(as_floats("mean", arrays["mean"], 1), as_floats("axes", arrays["axes"], 2))
