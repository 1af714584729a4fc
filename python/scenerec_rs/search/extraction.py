"""Signature extraction for an image collection."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.errors import ImageError
from ..encoders.residual import FisherVector
from ..engine.collection import ImageCollection
from ..engine.jobs import Batch
from ..engine.loop import Runner, ignore_error, make_no_valid_images_error
from ..images.levels import Levels
from .signatures import (
    EMBEDDING_DIMS,
    Compressor,
    Signatures,
    make_signature_encoder,
    make_signature_job,
)

# Maximum number of images used to fit the compressor's mean and axes.
MAX_PCA_IMAGE_COUNT = 700
_BIT_COUNT = 4096


class SignatureSet(NamedTuple):
    encoder: FisherVector
    compressor: Compressor
    signatures: Signatures
    skipped: list[ImageError]
    # Each image's near-duplicate group in its `Scan`, if it has one.
    groups: NDArray[np.intp] | None = None


def extract_signatures(
    images: Sequence[Any], levels: Levels | None, seed: int, runner: Runner, *, for_search: bool
) -> SignatureSet:
    """Without `for_search`, signatures omit the global embeddings, which halves the run time."""
    order = np.random.default_rng(seed).permutation(len(images))
    pca_indices, remaining_indices = (
        np.sort(indices).tolist() for indices in np.split(order, [MAX_PCA_IMAGE_COUNT])
    )
    encoder = make_signature_encoder(seed, runner.n_jobs, for_search)
    job = make_signature_job(
        encoder.learn(images, levels, seed, ignore_error, True), not for_search
    )
    batches = list(runner.map_indices(job, images, pca_indices))
    features = np.concatenate([batch.valid_rows for batch in batches])
    if not len(features):
        raise make_no_valid_images_error(
            "images to index", [error for batch in batches for error in batch.errors]
        )
    compressor = Compressor.learn(features, _BIT_COUNT, seed, EMBEDDING_DIMS if for_search else 0)
    signatures = compressor.empty(len(images))
    skipped = store_batches(signatures, compressor, batches)
    del batches, features
    skipped += store_batches(
        signatures, compressor, runner.map_indices(job, images, remaining_indices)
    )
    return SignatureSet(encoder, compressor, signatures, skipped)


def try_extract_signatures(images: ImageCollection, runner: Runner) -> SignatureSet | None:
    """Extract signatures for duplicate detection, ignoring errors that a later pass reports."""
    try:
        return extract_signatures(
            images, images.levels, 0, replace(runner, on_error=ignore_error), for_search=False
        )
    except ValueError:
        return None


def extract_quietly(
    encoder: FisherVector, compressor: Compressor, runner: Runner, images: Sequence[Any]
) -> Signatures:
    """An unreadable image gets an unusable row, and no error."""
    signatures, job = compressor.empty(len(images)), make_signature_job(encoder, True)
    batches = replace(runner, on_error=ignore_error).iter_batches(job, images)
    store_batches(signatures, compressor, batches)
    return signatures


def store_batches(
    signatures: Signatures, compressor: Compressor, batches: Iterable[Batch]
) -> list[ImageError]:
    """Compress `batches` into their rows of `signatures`, and return their errors."""
    skipped = []
    for batch in batches:
        signatures.put(batch.indices, compressor.compress(batch))
        skipped += batch.errors
    return skipped
