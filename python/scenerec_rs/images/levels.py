"""Intensity normalisation: from stored values to the core's input, uint8 or float32 in 0..1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, Numbers
from .._base.named_arrays import Arrays
from .._base.text import format_count
from .bands import (
    FLOAT_OVERSHOOT,
    FULL_SCALE_VALUES,
    compute_finite_range,
    fill_nodata,
    infer_intensity_range,
    is_alpha_band,
    subsample_pixels,
)
from .raw import Raw, SampleFormat

# Grey and RGB images can be mixed in a dataset, so both count as 3 bands.
STANDARD_BANDS = 3
# The number of images that a model learns its levels from.
LEVEL_SAMPLE_SIZE = 300
# The fraction of an image's pixels, and of the images, that is clipped at each end of the range.
_OUTLIER_PIXEL_FRACTION, _OUTLIER_IMAGE_FRACTION = 0.005, 0.02
# The margin added to the training intensity range, as a fraction of its width.
_HEADROOM = 0.1
# An image is rejected if its median is more than this many range widths outside the model's range.
_MAX_RANGE_DISTANCE = 2


class BandSummary(NamedTuple):
    """The statistics of one training image that `Levels.learn` uses."""

    bands: int = STANDARD_BANDS
    # Shape (2, bands): `compute_extremes` of each band, NaN if fully masked. None for 8-bit images.
    extremes: NDArray[np.float64] | None = None


def summarize_bands(raw: Raw) -> BandSummary:
    values, bands = subsample_pixels(raw.values), raw.values.shape[2]
    if bands == 1 or (bands == 4 and is_alpha_band(raw.values)):
        values, bands = (
            _mask_transparent_pixels(values) if bands == 4 else values.repeat(3, axis=2),
            STANDARD_BANDS,
        )
    if values.dtype == np.uint8 or values.dtype == bool:
        return BandSummary(bands)
    compute_finite_range(values)
    extremes = np.full((2, bands), np.nan)
    for band in range(bands):
        if (valid_values := np.ma.compressed(values[:, :, band])).size:
            extremes[:, band] = compute_extremes(valid_values)
    return BandSummary(bands, extremes)


def compute_extremes(valid_values: NDArray[Any]) -> NDArray[np.float64]:
    """The minimum and maximum of `valid_values`, excluding outliers."""
    return np.asarray(
        np.quantile(
            valid_values, [_OUTLIER_PIXEL_FRACTION, 1 - _OUTLIER_PIXEL_FRACTION], method="nearest"
        ),
        float,
    )


@dataclass(frozen=True, eq=False)
class Levels:
    """A model's band count. For high bit depths, `scale` is each band's (minimum, maximum)."""

    bands: int = STANDARD_BANDS
    scale: NDArray[np.float64] | None = None

    @classmethod
    def learn(cls, summaries: Sequence[BandSummary]) -> Self:
        """Use the most common band count, and the intensity range of the images that have it."""
        counts = Counter(summary.bands for summary in summaries)
        bands = counts.most_common(1)[0][0] if counts else STANDARD_BANDS
        extremes = [s.extremes for s in summaries if s.bands == bands and s.extremes is not None]
        if not extremes:
            return cls(bands)
        ranges = [compute_intensity_range(band) for band in np.transpose(extremes)]
        return cls(bands, np.transpose(ranges))

    @property
    def is_default(self) -> bool:
        return self.bands == STANDARD_BANDS and self.scale is None

    def to_arrays(self) -> Arrays:
        return {"bands": np.array(self.bands)} | (
            {} if self.scale is None else {"scale": self.scale}
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        bands, scale = int(arrays["bands"]), arrays.get("scale")
        is_valid = scale is None or (scale.shape == (2, bands) and (scale[0] < scale[1]).all())
        if not is_valid or not 2 <= bands <= _core.MAX_BANDS:
            raise ValueError(
                f"invalid levels: expected 2 to {_core.MAX_BANDS} bands (got {bands}) "
                "and an increasing levels.scale of shape (2, bands)"
            )
        return cls(bands, scale)

    def apply(self, raw: Raw) -> Numbers:
        band_count = raw.values.shape[2]
        if (band_count, self.bands) == (4, STANDARD_BANDS) and _has_alpha_band(raw):
            return _composite_on_white(fill_nodata(raw.values), self)
        if band_count != self.bands and (band_count, self.bands) != (1, STANDARD_BANDS):
            expected = "1 or 3" if self.bands == STANDARD_BANDS else self.bands
            raise ValueError(
                f"has {format_count(band_count, 'band')}, but the model's images have {expected}"
            )
        values = fill_nodata(raw.values)
        if declared_range := self.get_declared_range(values, raw.sample_format):
            return scale_intensities(values, *declared_range)
        return self.normalize(values)

    def get_declared_range(
        self, values: NDArray[Any], sample_format: SampleFormat
    ) -> tuple[Any, Any] | None:
        """The intensity range, if `sample_format` overrides `get_intensity_range`."""
        if self.scale is None:
            return (0, sample_format.white_level) if sample_format.white_level else None
        if sample_format.scaling is None:
            return None
        # The training tiles may have had the same stored values without the scale and offset.
        learned = self.scale if values.shape[2] > 1 else self.scale.mean(axis=1)
        minimum, maximum = sample_format.scale_range(learned)
        is_stored_range = self._is_out_of_range(values, *learned) and not self._is_out_of_range(
            values, minimum, maximum
        )
        return (minimum, maximum) if is_stored_range else None

    def normalize(self, values: NDArray[Any]) -> Numbers:
        scale = self.get_intensity_range(values)
        # An inferred range contains every value, so nothing needs clipping.
        is_normalized = self.scale is None and values.dtype == np.float32 and scale == (0, 1)
        if scale is None or is_normalized:
            return np.ascontiguousarray(values)
        return scale_intensities(values, *scale)

    def get_intensity_range(self, values: NDArray[Any]) -> tuple[Any, Any] | None:
        """The (minimum, maximum) that maps to 0..1. None for uint8, which is not rescaled."""
        if values.dtype == np.uint8:
            return None
        if self.scale is None or values.dtype == bool:
            return infer_intensity_range(values)
        minimum, maximum = self.scale if values.shape[2] > 1 else self.scale.mean(axis=1)
        if not self._is_out_of_range(values, minimum, maximum):
            return minimum, maximum
        if np.isin(maximum, FULL_SCALE_VALUES).all() and not np.any(minimum):
            return infer_intensity_range(values)
        raise ValueError(
            f"its values, {values.min():g} to {values.max():g}, are far outside the "
            f"model's intensity range, {np.min(minimum):g} to {np.max(maximum):g}"
        )

    @staticmethod
    def _is_out_of_range(values: NDArray[Any], minimum: Any, maximum: Any) -> bool:
        high = compute_finite_range(values)[1]
        if values.dtype.kind == "f" and 0 < high <= FLOAT_OVERSHOOT and np.min(maximum) >= 100:
            return True
        median = (np.median(subsample_pixels(values), axis=(0, 1)) - minimum) / (maximum - minimum)
        return bool(high and (np.abs(median - 0.5) > _MAX_RANGE_DISTANCE + 0.5).all())


def normalize_single_image(raw: Raw) -> Numbers:
    """Normalise without a model, inferring the band count and intensity range from `raw`."""
    bands = raw.values.shape[2]
    return Levels(STANDARD_BANDS if bands == 1 or _has_alpha_band(raw) else bands).apply(raw)


def compute_intensity_range(extremes: NDArray[np.float64]) -> tuple[float, float]:
    """One band's (minimum, maximum), from the per-image `extremes` of shape (2, images)."""
    lows, highs = extremes[:, ~np.isnan(extremes[0])]
    if not len(lows):
        return 0.0, 1.0
    low = float(np.quantile(lows, _OUTLIER_IMAGE_FRACTION, method="nearest"))
    high = float(np.quantile(highs, 1 - _OUTLIER_IMAGE_FRACTION, method="nearest"))
    margin = _HEADROOM * (high - low or abs(high) or 1)
    # The minimum is 0 unless the data has a large offset, as thermal images do.
    minimum = 0.0 if -margin / 10 <= low <= high / 2 else low - margin
    # Prefer a standard maximum that the data nearly reaches, to match 8-bit conversions.
    standard_maxima = [
        level for level in FULL_SCALE_VALUES if level / 2 < high <= level * 1.01 and not minimum
    ]
    return minimum, standard_maxima[0] if standard_maxima else high + margin


def _has_alpha_band(raw: Raw) -> bool:
    return raw.values.shape[2] == 4 and (raw.has_alpha or is_alpha_band(raw.values))


def _mask_transparent_pixels(values: NDArray[Any]) -> NDArray[Any]:
    return np.ma.masked_where(values[:, :, [3, 3, 3]] == 0, values[:, :, :3])


def scale_intensities(values: NDArray[Any], minimum: Any, maximum: Any) -> Floats:
    # Subtract the offset in float64: converting to float32 first would lose precision.
    normalized = (values - np.float64(minimum) if np.any(minimum) else values).astype(
        np.float32, order="C"
    )
    normalized /= np.float32(maximum - minimum)
    np.clip(normalized, 0, 1, out=normalized)
    return np.asarray(normalized)


def _composite_on_white(values: NDArray[Any], levels: Levels) -> Numbers:
    colors, alpha = values[:, :, :3], values[:, :, 3:]
    opacity = scale_intensities(alpha, *infer_intensity_range(alpha))
    if opacity.min() == 1:
        return levels.normalize(colors)
    # Zero the transparent pixels first, so that they do not affect the intensity range.
    foreground = levels.normalize(np.where(opacity > 0, colors, colors.dtype.type(0)))
    foreground = scale_intensities(foreground, 0, 255 if foreground.dtype == np.uint8 else 1)
    blended = foreground * opacity + (1 - opacity)
    return np.minimum(blended, 1, out=blended)
