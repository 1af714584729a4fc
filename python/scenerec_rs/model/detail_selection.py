"""The test of whether the labels depend on detail below the working size.

It needs images at high resolution, so it stops at the first of these steps that fails:

1. In a small batch, a feature separates two confused classes better than the probe model does.
2. The channel lowers the probe model's out-of-fold loss.
3. The difference between those two classes survives JPEG compression.
"""

import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .. import _core
from .._base.checks import Floats, Numbers
from ..classifiers.calibration import Scores, Targets
from ..encoders.fine_detail import DetailScaler, compute_contrasts, compute_log_features
from ..engine.collection import ImageCollection
from ..engine.jobs import Apply
from ..engine.loop import Runner, ignore_error
from ..images.reading import DecodedImage, load_pixels

# The batch has this many images of each of the two most confused classes.
_BATCH_IMAGES_PER_CLASS, _MIN_IMAGES_PER_CLASS = 12, 3
# The mean probability that those classes must give each other.
_MIN_CONFUSION = 0.03
# Step 1 decodes a JPEG at a reduced scale if that leaves this size.
_SCREENING_SIZE = 1400
# One feature must reach the probe model's t statistic, clipped to this range. The maximum over
# uninformative features is about 2.5.
_MIN_T_STATISTIC, _MAX_T_STATISTIC = 3.5, 11.0
# Images above `_SCREENING_SIZE` are slow to decode, so their test is smaller and stricter.
_LARGE_IMAGES_PER_CLASS, _LARGE_IMAGE_T_FACTOR = 8, 1.4
# This fraction of the classes' score difference must survive compression at both qualities. One is
# not enough, because the effect of quantising twice varies erratically with the quality.
_MIN_RETAINED_FRACTION, _JPEG_QUALITIES = 1 / 3, (75, 70)
_MAX_JPEG_SIDE = 65_500
# The ridge of those scores, in units of the features' total variance.
_RIDGE = 0.2


def select_fine_detail(
    images: ImageCollection,
    indices: Targets,
    targets: Targets,
    probabilities: Scores,
    image_size: float,
    improves_probe: Callable[[Floats], bool],
    n_jobs: int | None,
) -> ImageCollection | None:
    """Return `images.with_fine_detail()` if the labels need that channel, else None.

    The images at `indices` have `targets`, out-of-fold `probabilities` and the median `image_size`.
    `improves_probe` takes their features in the channel.
    """
    if (pair := _find_confused_pair(targets, probabilities)) is None:
        return None
    order = np.random.default_rng(0).permutation(len(targets))
    count, factor = _BATCH_IMAGES_PER_CLASS, 1.0
    if image_size > _SCREENING_SIZE:
        count, factor = _LARGE_IMAGES_PER_CLASS, _LARGE_IMAGE_T_FACTOR
    batch = np.concatenate([order[targets[order] == target][:count] for target in pair])
    is_first = targets[batch] == pair[0]
    log_odds = np.log(probabilities[batch][:, pair] + 1e-30) @ [1, -1]
    threshold = factor * max(_MIN_T_STATISTIC, _compute_t_statistics(log_odds, is_first))
    if (features := _read_batch(images, indices[batch], n_jobs, lambda pixels: pixels)) is None:
        return None
    t_statistics = _compute_t_statistics(compute_contrasts(features), is_first)
    if abs(t_statistics).max() < min(threshold, _MAX_T_STATISTIC):
        return None
    detail_images = images.with_fine_detail()
    decoded = detail_images.decode_and_cache(indices.tolist(), n_jobs)
    if (features := _stack_features([getattr(image, "detail", None) for image in decoded])) is None:
        return None
    scaler = DetailScaler.fit(features)
    if not improves_probe(features := scaler.apply(features)):
        return None
    in_pair = np.isin(targets, pair)
    weights = _fit_direction(features[in_pair], targets[in_pair] == pair[0])
    min_difference = _MIN_RETAINED_FRACTION * _subtract_means(features[batch] @ weights, is_first)
    for quality in _JPEG_QUALITIES:
        recompress = partial(_recompress, quality=quality)
        if (features := _read_batch(detail_images, indices[batch], n_jobs, recompress)) is None:
            return None
        if _subtract_means(scaler.apply(features) @ weights, is_first) < min_difference:
            return None
    return detail_images


def _find_confused_pair(targets: Targets, probabilities: Scores) -> list[int] | None:
    class_sizes = np.bincount(targets)
    confusion = np.eye(len(class_sizes))[targets].T @ probabilities / class_sizes[:, None]
    is_large = class_sizes >= _MIN_IMAGES_PER_CLASS
    confusion = np.triu(confusion + confusion.T, 1) / 2 * np.outer(is_large, is_large)
    if confusion.max() < _MIN_CONFUSION:
        return None
    return list(divmod(int(confusion.argmax()), len(class_sizes)))


def _subtract_means(values: NDArray[Any], is_first: NDArray[np.bool_]) -> Any:
    return values[is_first].mean(axis=0) - values[~is_first].mean(axis=0)


def _compute_t_statistics(values: NDArray[Any], is_first: NDArray[np.bool_]) -> Any:
    variance = sum(values[mask].var(axis=0, ddof=1) / mask.sum() for mask in (is_first, ~is_first))
    return _subtract_means(values, is_first) / (variance**0.5 + 1e-3)


def _fit_direction(features: Floats, is_first: NDArray[np.bool_]) -> Scores:
    """Return the weights of a ridge regression on `is_first`."""
    centered = features - features.mean(axis=0, dtype=float)
    ridge = _RIDGE * centered.var(axis=0).sum() + 1e-12
    system = centered.T @ centered + ridge * np.eye(centered.shape[1])
    return np.linalg.solve(system, centered.T @ is_first)


def _stack_features(statistics: list[Any]) -> Floats | None:
    """None if an image has become unreadable, which a later step reports."""
    if any(values is None for values in statistics):
        return None
    return compute_log_features(np.array(statistics))


def _read_batch(
    images: ImageCollection,
    indices: Targets,
    n_jobs: int | None,
    transform: Callable[[Numbers], Numbers],
) -> Floats | None:
    """Return the log features of the transformed images.

    They are decoded at full size if `images` has `fine_detail`, else for `_SCREENING_SIZE`.
    """
    assert images.options
    options = replace(images.options, working=_core.WorkingSize(None, _SCREENING_SIZE))
    sources = ImageCollection(images.sources, options)
    sources.cache = {
        index: image
        for index in indices.tolist()
        if isinstance(image := images.cache.get(index), DecodedImage) and image.is_full_size
    }

    def compute_statistics(image: DecodedImage, _: int, workers: _core.Workers) -> Floats:
        return _core.compute_detail_statistics(transform(image.pixels), None, workers)

    job = Apply("Testing fine detail", partial(load_pixels, options=options), compute_statistics)
    statistics = Runner(n_jobs, ignore_error).iter_values(job, sources, indices.tolist())
    return _stack_features(list(statistics))


def _recompress(pixels: Numbers, quality: int) -> Numbers:
    if pixels.shape[2] not in (1, 3) or max(pixels.shape) > _MAX_JPEG_SIDE:
        return pixels
    values = pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels).astype(np.uint8)
    # Chroma subsampling would erase small coloured defects.
    file, image = io.BytesIO(), Image.fromarray(values.squeeze())
    image.save(file, "JPEG", quality=quality, subsampling="4:4:4")
    return load_pixels(file.getvalue()).pixels
