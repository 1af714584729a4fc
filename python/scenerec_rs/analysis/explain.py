"""Model inspection: occlusion heat maps, and example patches of visual words."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import batched, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._base.checks import Floats, check_integer, resolve_thread_count
from .._base.errors import SettingError
from .._base.threads import limit_blas_threads, map_in_threads
from ..classifiers.calibration import Scores
from ..encoders.base import ImageEncoder, MaskedRegion
from ..encoders.channels import Channels
from ..encoders.encoding import resolve_encoder
from ..engine.jobs import Apply
from ..engine.loop import OnError, Runner
from ..images.decode_options import DecodeOptions
from ..images.inputs import as_image_sequence
from ..images.pil_conversion import to_pil_image
from ..images.reading import DecodedImage, load_pixels
from ..model.prediction import compute_smooth_scores
from ..model.scene_classifier import SceneClassifier
from .drawing import Color, truncate_label

_GRID_SIZE = 12
# The side of the occluded square, in grid cells.
_OCCLUSION_SIZE = 3
# The number of feature values that one thread holds.
_BATCH_VALUES = 1 << 21
_OVERLAY_SIZE = _core.WorkingSize(400, 400)
_EVIDENCE_COLOR, _OPACITY = (255, 60, 0), 2 / 3
_MAX_PATCH_BYTES = 1 << 31


class HeatMap(NamedTuple):
    """The result of `heat_map`, which documents the fields."""

    label: Any
    evidence: NDArray[np.float64]
    picture: Image.Image


def heat_map(model: SceneClassifier, image: Any, label: Any = None) -> HeatMap:
    """Compute an occlusion sensitivity map: the image regions that support a label.

    The image is divided into 12 x 12 cells. A cell's evidence is the decrease in the label's
    margin (its score minus the mean class score) when the descriptors in the 3 x 3 cells around
    it are removed.

    Parameters
    ----------
    model : SceneClassifier
        A fitted model that takes images, not precomputed descriptors.
    image : path, binary file, bytes, PIL image or array
        The image to explain.
    label : optional
        One of ``model.classes_``. By default, the predicted label.

    Returns
    -------
    label
        The explained label. The three results form a named tuple.
    evidence : ndarray of shape (12, 12), float64
        Positive where the region raises the margin of `label`. Row 0 is the top of the image.
    picture : PIL.Image.Image
        The image in greyscale, tinted red in proportion to the positive evidence.

    Raises
    ------
    ImageError
        If `image` is unusable.
    ValueError
        If `label` is not a class of `model`, or `model` is not fitted or takes descriptors.

    Warns
    -----
    UserWarning
        If `model` has a backbone. The default label is the whole model's prediction, but the
        evidence comes from the encoder's channels only.
    """
    check_is_fitted(model)
    compiled, classes = model.encoder_.get_compiled(), model.classes_.tolist()
    _check_image_input(model.encoder_)
    if label is not None and label not in classes:
        raise SettingError("label", f"must be one of the model's classes {classes}, got {label!r}")
    decoded = compiled.load(image)
    if notice := describe_omitted_backbone(model, "heat map"):
        warnings.warn(notice, stacklevel=2)
    options = DecodeOptions(_OVERLAY_SIZE, levels=model.encoder_.levels_)
    background = to_pil_image(load_pixels(image, options), _OVERLAY_SIZE)

    def score_occluded(regions: Sequence[MaskedRegion], workers: _core.Workers) -> Scores:
        features = compiled.encode_occluded(decoded, regions, workers)
        return compute_smooth_scores(model.classifier_, features)

    starts = (np.arange(_GRID_SIZE) + 0.5 - _OCCLUSION_SIZE / 2) / _GRID_SIZE
    side, thread_count = _OCCLUSION_SIZE / _GRID_SIZE, resolve_thread_count(model.n_jobs)
    # The first region is empty. The regions of a batch share the descriptors and their assignment.
    regions = [(0, 0, 0, 0), *((x, y, x + side, y + side) for y, x in product(starts, repeat=2))]
    batch_size = min(math.ceil(len(regions) / thread_count), 1 + _BATCH_VALUES // compiled.length)
    with limit_blas_threads():
        batches = batched(regions, batch_size, strict=False)
        scores = np.vstack(list(map_in_threads(score_occluded, batches, thread_count)))
    index = classes.index(model.predict([image]).tolist()[0] if label is None else label)
    margins = scores[:, index] - scores.mean(axis=1)
    evidence = (margins[0] - margins[1:]).reshape(_GRID_SIZE, _GRID_SIZE)
    return HeatMap(classes[index], evidence, _draw_overlay(background, evidence))


def describe_omitted_backbone(model: SceneClassifier, output_name: str) -> str:
    """A notice that an output ignores the backbone of `model`. Empty if it has none."""
    if model.backbone_ is None:
        return ""
    name = model.backbone_.backbone.name
    return f"the {output_name} uses only the encoder's channels, not the backbone {name}"


def make_legend(result: HeatMap) -> list[tuple[Color, str]]:
    """Legend entries for the overlay, with the tints composited on 50% grey."""
    captions = {1.0: "strongest evidence", 0.5: "half as strong", 0.0: "zero or negative"}
    captions[1.0] += f" for {truncate_label(str(result.label), 32)}"
    legend = []
    for strength, text in captions.items():
        red, green, blue = (round(128 + strength * _OPACITY * (v - 128)) for v in _EVIDENCE_COLOR)
        legend.append(((red, green, blue), text))
    return legend


def _draw_overlay(image: Image.Image, evidence: NDArray[np.float64]) -> Image.Image:
    strength = np.maximum(evidence, 0) / max(evidence.max(), 1e-30)
    mask = Image.fromarray((255 * _OPACITY * strength).astype(np.uint8))
    tint = Image.new("RGB", image.size, _EVIDENCE_COLOR)
    grey = image.convert("L").convert("RGB")
    return Image.composite(tint, grey, mask.resize(image.size, Image.Resampling.BICUBIC))


def word_patches(
    encoder: Any, images: Any, per_word: int = 8, size: int = 32, *, on_error: OnError = "raise"
) -> NDArray[np.uint8]:
    """Extract the image patches that best match each visual word of the main descriptor.

    Parameters
    ----------
    encoder : BagOfWords, Vlad, FisherVector or SceneClassifier
        A fitted encoder, or a fitted model that has one.
    images : sequence
        Paths, binary files, bytes, PIL images or arrays. Each contributes at most one patch
        per word.
    per_word : int, default=8
        The number of patches per word.
    size : int, default=32
        The side of each returned patch, in pixels.
    on_error : {"raise", "skip"} or callable, default="raise"
        For an unusable image: raise `ImageError`, warn and skip it, or pass the error to the
        callable and skip it.

    Returns
    -------
    ndarray of shape (n_words, per_word, size, size, 3), uint8
        RGB patches, best match first. If a word occurs in fewer than `per_word` images, its
        remaining patches are white.

    Raises
    ------
    ValueError
        If `encoder` is not fitted, has no vocabulary or takes precomputed descriptors, or if
        the result would exceed 2 GiB.
    """
    encoder = resolve_encoder(encoder)
    _check_image_input(encoder)
    compiled, images = encoder.get_compiled(), as_image_sequence(images)
    if not isinstance(compiled, Channels):
        raise ValueError(f"{type(encoder).__name__} has no visual words")
    word_count, runner = len(encoder.vocabulary_), Runner(encoder.n_jobs, on_error)
    shape = (word_count, check_integer("per_word", per_word), check_integer("size", size), size, 3)
    check_integer(
        "the patches' size in bytes", word_count * per_word * size * size * 3, 1, _MAX_PATCH_BYTES
    )

    def find_best_matches(
        image: DecodedImage, index: int, workers: _core.Workers
    ) -> tuple[Any, Floats]:
        words, frames = compiled.encoder.matches(image.pixels, image.full_size, workers)
        order = np.argsort(frames[:, 3], kind="stable")
        unique_words, first = np.unique(words[order], return_index=True)
        return unique_words, frames[order[first]]

    # The last axis is (x, y, side, distance to the word, image index).
    best = np.full((word_count, per_word, 5), np.inf)
    job = Apply("Matching words", compiled.load, find_best_matches)
    for index, matches in enumerate(runner.iter_values(job, images)):
        if matches is None:
            continue
        unique_words, frames = matches
        worst = best[unique_words, :, 3].argmax(axis=1)
        is_better = frames[:, 3] < best[unique_words, worst, 3]
        best[unique_words[is_better], worst[is_better]] = np.insert(
            frames[is_better], 4, index, axis=1
        )
    best = np.take_along_axis(best, best[:, :, 3:4].argsort(axis=1), axis=1)
    patches = np.full(shape, 255, np.uint8)
    working_size = compiled.image_describer.working

    def crop_patches(image: DecodedImage, index: int, workers: _core.Workers) -> None:
        pil_image = to_pil_image(image, working_size)
        for word, rank in np.argwhere(best[:, :, 4] == index):
            patches[word, rank] = _crop_patch(pil_image, best[word, rank], size)

    job = Apply(
        "Cropping patches",
        partial(load_pixels, options=DecodeOptions(working_size, levels=encoder.levels_)),
        crop_patches,
    )
    image_indices = np.unique(best[np.isfinite(best[:, :, 4]), 4]).astype(int).tolist()
    list(runner.iter_values(job, images, image_indices))
    return patches


def _crop_patch(image: Image.Image, frame: NDArray[np.float64], size: int) -> NDArray[np.uint8]:
    x, y, radius = frame[0] * image.width, frame[1] * image.height, frame[2] * image.width / 2
    crop = image.crop((x - radius, y - radius, x + radius, y + radius))
    return np.asarray(crop.resize((size, size), Image.Resampling.BICUBIC))


def _check_image_input(encoder: ImageEncoder) -> None:
    if encoder.is_precomputed:
        raise ValueError(
            "the encoder takes precomputed descriptors, so there is no image to display"
        )
