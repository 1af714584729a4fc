"""Encoding the training images and their augmented samples, into memory or onto disk."""

import warnings
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, make_workers
from .._base.errors import DataWarning, ImageError
from ..backbone.network import Backbone
from ..classifiers.calibration import Targets
from ..classifiers.disk_rows import DiskRows, Rows
from ..classifiers.quantized_rows import QuantizedRows
from ..encoders.base import Encode, ImageEncoder
from ..encoders.channels import Channels
from ..engine.collection import ImageCollection
from ..engine.extraction import ExtractFeatures
from ..engine.loop import Runner, ignore_error, make_no_valid_images_error
from ..images.reading import DecodedImage
from .backbone_jobs import EmbedImages, get_decode_scale
from .cascade import select_rows

# Maximum number of augmented samples, in total and per image.
MAX_AUGMENTED_COUNT, _MAX_AUGMENTED_PER_IMAGE = 180, 3
# Without augmentation, the quantiser is fitted to this many images.
_QUANTIZER_SAMPLE_SIZE = 96


class TrainingFeatures(NamedTuple):
    """The rows of the usable images, then those of the augmented samples."""

    rows: Rows
    # Each row's source image index.
    sources: Targets
    image_count: int
    fingerprints: NDArray[np.uint64]
    skipped: list[ImageError]
    # Closing it deletes the rows' temporary file.
    files: ExitStack
    # The backbone's row for each usable image; no columns without a backbone.
    embeddings: Floats


def extract_training_features(
    encoder: ImageEncoder,
    images: ImageCollection,
    order: list[int],
    runner: Runner,
    backbone: Backbone | None = None,
    *,
    augment: bool,
    quantize: bool,
    on_disk: bool,
) -> TrainingFeatures:
    """Encode `images`, subsampling from the start of `order` to augment and to quantise."""
    compiled, count = encoder.get_compiled(), len(images)
    sample, sample_sources = np.empty((0, compiled.length), np.float32), np.empty(0, np.intp)
    if augment or quantize:
        sample, sample_sources = _encode_sample(encoder, images, order, runner.n_jobs, augment)
    augmented_sources = sample_sources if augment else sample_sources[:0]
    shape = count + len(augmented_sources), compiled.length
    fingerprints, skipped = np.zeros(count, np.uint64), []
    with ExitStack() as files:
        rows: Any
        if quantize and len(sample) and isinstance(compiled, Channels):
            rows = QuantizedRows(shape[0], sample, compiled.spans, on_disk, runner.n_jobs)
            files.callback(rows.close)
        else:
            rows = (
                files.enter_context(closing(DiskRows(*shape))) if on_disk else np.empty(shape, "f")
            )
        if len(augmented_sources):
            rows[np.arange(count, shape[0])] = sample
        del sample
        extractors = {"embeddings": EmbedImages(backbone)} if backbone else {}
        decode_scale = get_decode_scale(compiled.decode_options, backbone)
        job = ExtractFeatures(decode_scale, features=Encode(encoder), **extractors)
        embeddings = np.empty((count, backbone.width if backbone else 0), np.float32)
        for batch in runner.map_indices(job, images, range(count)):
            if len(indices := np.delete(batch.indices, batch.failed_rows)):
                rows[indices] = batch.valid_rows
            fingerprints[batch.span] = batch.values
            if backbone:
                embeddings[batch.span] = batch.outputs["embeddings"].rows
            skipped += batch.errors
        sources = np.r_[np.arange(count), augmented_sources]
        if skipped:
            usable = np.flatnonzero(~np.isin(sources, [error.index for error in skipped]))
            rows = rows[usable] if isinstance(rows, np.ndarray) else select_rows(rows, usable)
            sources, embeddings = sources[usable], embeddings[usable[usable < count]]
        image_count = count - len(skipped)
        return TrainingFeatures(
            rows, sources, image_count, fingerprints, skipped, files.pop_all(), embeddings
        )


def check_classes(features: TrainingFeatures, labels: NDArray[Any]) -> None:
    """Warn of each class that has no usable image; raise if fewer than two classes remain."""
    usable_labels = labels[features.sources]
    if not len(usable_labels):
        raise make_no_valid_images_error("training images", features.skipped)
    for label in np.setdiff1d(labels, usable_labels).tolist():
        errors = [error for error in features.skipped if labels[error.index] == label]
        error = make_no_valid_images_error(f"images of class {label!r}", errors)
        if len(np.unique(usable_labels)) < 2:
            raise error
        warnings.warn(f"a class is excluded from training: {error}", DataWarning, stacklevel=4)


def _encode_sample(
    encoder: ImageEncoder,
    images: ImageCollection,
    order: list[int],
    n_jobs: int | None,
    augment: bool,
) -> tuple[Floats, Targets]:
    """Return the rows and image indices of a subsample, degraded first if `augment`."""
    indices = order[: MAX_AUGMENTED_COUNT if augment else _QUANTIZER_SAMPLE_SIZE]
    decoded = zip(indices, images.decode(indices, n_jobs), strict=True)
    pairs = [(index, image) for index, image in decoded if isinstance(image, DecodedImage)]
    if augment and pairs:
        repeat_count = min(_MAX_AUGMENTED_PER_IMAGE, MAX_AUGMENTED_COUNT // len(pairs))
        pairs = [pair for pair in pairs for _ in range(repeat_count)]
        originals = [image for _, image in pairs]
        augmented = _core.augment_images(originals, range(len(pairs)), make_workers(n_jobs))
        pairs = [
            (index, DecodedImage(pixels, image.full_size))
            for (index, image), pixels in zip(pairs, augmented, strict=True)
        ]
    rows = Runner(n_jobs, ignore_error).compute_rows(
        Encode(encoder, quiet=True), [image for _, image in pairs]
    )
    is_usable = rows.any(axis=1)
    sources = np.array([index for index, _ in pairs], np.intp)
    return (rows, sources) if is_usable.all() else (rows[is_usable], sources[is_usable])
