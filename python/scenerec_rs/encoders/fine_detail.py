"""The fine-detail channel: standardised log statistics at the image's own resolution."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _core
from .._base.checks import Floats, as_floats
from ..engine.jobs import Apply
from ..engine.loop import Runner, ignore_error
from ..images.reading import DecodedImage
from .base import MaskedRegion
from .channels import Channels, ImageDescriber

_OCTAVE_COUNT, _LUMA_ROW_COUNT = 5, 11
# Chroma has two features in each octave but the first.
FEATURE_COUNT = _LUMA_ROW_COUNT * _OCTAVE_COUNT + 2 * (_OCTAVE_COUNT - 1)
# Noise floors in 8-bit grey levels, of the size of compression artefacts.
_MEAN_FLOOR, _MAXIMUM_FLOOR, _CHROMA_FLOOR = 1.0, 2.0, 4.0
# Keeps standardisation from amplifying a feature that is nearly constant in the training set.
_MIN_DEVIATION = 0.15
# The channel's norm relative to that of all other channels.
_WEIGHT = 1.5
_MAX_SAMPLE_COUNT = 128


def compute_log_features(statistics: Floats) -> Floats:
    """Map the core's statistics, of shape (..., 3, 5, 10), to (..., FEATURE_COUNT).

    The features are invariant to flips and 90-degree rotations, up to the pyramid's sampling.
    """
    luma, chroma = statistics[..., 0, :, :], statistics[..., 1:, 1:, 6:]
    means = [
        np.sqrt(np.square(luma[..., :4]).mean(axis=-1)),
        # Motion blur lowers the weaker direction of at least one perpendicular pair.
        np.minimum(luma[..., 0], luma[..., 1]),
        np.minimum(luma[..., 2], luma[..., 3]),
        luma[..., 4],
        luma[..., 5],
    ]
    # The maxima over both signs make a class of dark or bright defects linearly separable.
    maxima = [*np.unstack(luma[..., 6:], axis=-1), luma[..., 6:8].max(-1), luma[..., 8:].max(-1)]
    chroma_maxima = [chroma[..., :2].max(axis=(-3, -1)), chroma[..., 2:].max(axis=(-3, -1))]
    groups = (means, _MEAN_FLOOR), (maxima, _MAXIMUM_FLOOR), (chroma_maxima, _CHROMA_FLOOR)
    floored = [np.hypot(255 * np.concatenate(values, -1), floor) for values, floor in groups]
    return np.asarray(np.log(np.concatenate(floored, -1)))


def compute_contrasts(features: Floats) -> Floats:
    """Append differences of luma's log features, which do not depend on the image's contrast."""
    luma = features[:, : _LUMA_ROW_COUNT * _OCTAVE_COUNT].reshape(len(features), -1, _OCTAVE_COUNT)
    # The spectral slope, and the largest spot and line relative to the root mean square.
    contrasts = np.diff(luma[:, 0]), luma[:, -2] - luma[:, 0], luma[:, -1] - luma[:, 0]
    return np.hstack([features, *contrasts])


class DetailScaler(NamedTuple):
    """Standardises and weights the log features. The field names are keys in model files."""

    mean: Floats
    gain: Floats

    @classmethod
    def fit(cls, features: Floats) -> Self:
        deviations = np.hypot(features.std(axis=0), _MIN_DEVIATION)
        return cls(features.mean(axis=0), _WEIGHT / FEATURE_COUNT**0.5 / deviations)

    @classmethod
    def learn(
        cls, images: Sequence[Any], source: ImageDescriber, seed: int, n_jobs: int | None
    ) -> Self:
        """Fit to a sample of `images`, ignoring errors that a later pass reports."""
        indices = np.sort(np.random.default_rng(seed).permutation(len(images))[:_MAX_SAMPLE_COUNT])
        job = Apply(
            "Sampling fine detail",
            source.load,
            lambda image, _, workers: image.compute_detail(workers),
        )
        values = Runner(n_jobs, ignore_error).iter_values(job, images, indices.tolist())
        if not (statistics := [value for value in values if value is not None]):
            raise ValueError("there are no usable images to standardise fine_detail with")
        return cls.fit(compute_log_features(np.array(statistics)))

    def validate(self) -> Self:
        arrays = [
            as_floats(f"fine_detail.{key}", value, 1) for key, value in self._asdict().items()
        ]
        if any(len(array) != FEATURE_COUNT for array in arrays):
            raise ValueError(f"fine_detail.mean and .gain must have length {FEATURE_COUNT}")
        return type(self)(*arrays)

    def apply(self, features: Floats) -> Floats:
        return (features - self.mean) * self.gain


class DetailChannels(Channels):
    """`Channels`, followed by the fine-detail channel.

    There are no early cascade stages: they could not read this channel, which the labels need.
    """

    def __init__(
        self, describer: ImageDescriber, encoder: _core.ImageEncoder, scaler: DetailScaler
    ) -> None:
        super().__init__(describer, encoder, [])
        self.spans.append(slice(self.length, self.length + FEATURE_COUNT))
        self.scaler, self.length, self.writer = scaler, self.spans[-1].stop, None

    def encode(self, image: DecodedImage, out: Floats, workers: _core.Workers) -> bool:
        is_blank = super().encode(image, out[:-FEATURE_COUNT], workers)
        statistics = image.compute_detail(workers)
        out[-FEATURE_COUNT:] = self.scaler.apply(compute_log_features(statistics))
        # A small defect on a uniform surface vanishes at the working size.
        return is_blank and bool(255 * statistics[..., 6:].max() < _CHROMA_FLOOR)

    def encode_occluded(
        self, image: DecodedImage, regions: Sequence[MaskedRegion], workers: _core.Workers
    ) -> Floats:
        statistics = [
            _core.compute_detail_statistics(image.pixels, region, workers) for region in regions
        ]
        detail = self.scaler.apply(compute_log_features(np.array(statistics)))
        return np.hstack(
            [super().encode_occluded(image, regions, workers), detail], dtype=np.float32
        )
