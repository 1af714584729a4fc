"""How one image relates to another that shows the same capture, from their full-size pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..images.decode_options import DecodeOptions
from ..images.levels import Levels
from ..images.pillow_files import MULTIPLE_FRAMES_NOTICE
from ..images.reading import DecodedImage, load_pixels
from .exact import is_georeferenced
from .quality import Quality, Spectrum, compare_spectra, measure_quality
from .scan import read_file_stamps
from .transparency import flatten_rgba, read_rgba
from .verification import align_thumbnails

type Box = tuple[float, float, float, float]

# Resampling leaves a few isolated pixels outside the tolerance.
_MAX_SPURIOUS_PIXELS = 2
# Pixel densities within this factor are equal.
_DENSITY_TOLERANCE = 1.015
# At equal density, an image with this factor more top-band power is sharper.
_SHARPER_GAIN = 2.0
# The share of pixels that makes a plain background, and the luma shift that is a change of tone.
_MIN_BACKGROUND_SHARE, _MAX_LUMA_SHIFT = 0.2, 12 / 255
_QUANTILES = np.linspace(0, 1, 33)


@dataclass(frozen=True, eq=False)
class FullImage:
    decoded: DecodedImage
    # Only for an image with transparent areas; `decoded` has it on white.
    rgba: NDArray[np.uint8] | None
    # 0 for an image that is not a file.
    byte_count: int
    is_georeferenced: bool

    @classmethod
    def load(cls, source: Any, levels: Levels | None) -> Self:
        """Raises `ImageError`."""
        decoded = load_pixels(source, DecodeOptions(levels=levels))
        # Compositing gives floats, so bytes were opaque.
        rgba = None if decoded.pixels.dtype == np.uint8 else read_rgba(source)
        size = len(source) if isinstance(source, bytes) else read_file_stamps([source])[0, 0]
        return cls(decoded, rgba, int(size), is_georeferenced(source))

    @property
    def is_measurement(self) -> bool:
        """Whether it has a high bit depth, further bands or a location, which no photo replaces."""
        pixels = self.decoded.pixels
        is_photo = self.rgba is not None or (pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3))
        return self.is_georeferenced or not is_photo

    @cached_property
    def quality(self) -> Quality:
        return measure_quality(self.decoded)


class Relation(NamedTuple):
    """The query against the reference."""

    is_exact: bool
    # Where the query differs, as fractions of its sides.
    changed_box: Box | None
    # What only the query shows, and only the reference, as shares of the reference's area.
    added_area: float
    removed_area: float
    # The query's pixels per side over the reference's; 1 if the difference is only upscaling.
    detail_ratio: float
    # At equal pixel density, the query's top-band power over the reference's; otherwise 1.
    sharpness_ratio: float
    # Whether the query has values that the comparison does not cover, such as transparency.
    adds_values: bool

    @property
    def content_ratio(self) -> float:
        """The query's area times its real pixel density, over the reference's."""
        return (1 + self.added_area - self.removed_area) * self.detail_ratio**2

    @property
    def is_redundant(self) -> bool:
        """Whether the query has nothing that the reference lacks."""
        has_more_detail = self.detail_ratio > 1 or self.sharpness_ratio > _SHARPER_GAIN
        return not (self.changed_box or self.added_area or has_more_detail or self.adds_values)


def relate_images(
    reference: FullImage, query: FullImage, max_side: int, workers: _core.Workers
) -> Relation | None:
    """None if the images cannot be aligned, or if one has several frames."""
    if MULTIPLE_FRAMES_NOTICE in (reference.decoded.notice, query.decoded.notice):
        return None
    adds_values = query.is_measurement or (query.rgba is not None and reference.rgba is None)
    relations = (
        _relate_pixels(first, second, adds_values, max_side, workers)
        for first, second in _list_flattenings(reference, query)
    )
    relation = min(filter(None, relations), key=lambda each: bool(each.changed_box), default=None)
    if relation and relation.is_redundant and _is_color_variant(reference, query, relation):
        return relation._replace(changed_box=(0, 0, 1, 1))
    return relation


def is_better_original(reference: FullImage, query: FullImage, relation: Relation) -> bool:
    """Whether the query has more real content. The first clear difference decides."""
    pixel_counts = [np.prod(image.decoded.full_size, dtype=float) for image in (reference, query)]
    ratios_and_tolerances = [
        (relation.content_ratio, 1.003),
        ((1 + query.is_measurement) / (1 + reference.is_measurement), 1.5),
        ((1 + (query.rgba is not None)) / (1 + (reference.rgba is not None)), 1.5),
        ((query.quality.saturation + 0.004) / (reference.quality.saturation + 0.004), 2.2),
        # The same content in fewer pixels has no border and is not upscaled.
        (pixel_counts[0] / pixel_counts[1], 1.01),
        (relation.sharpness_ratio, _SHARPER_GAIN),
        ((query.quality.peak + 1e-3) / (reference.quality.peak + 1e-3), 1.18),
        ((1.1 - query.quality.clipped_share) / (1.1 - reference.quality.clipped_share), 1.025),
    ]
    if not relation.changed_box:
        # Saving again at a higher quality makes a file larger, but no less blocky.
        smoothness = reference.quality.blockiness / query.quality.blockiness
        size_ratio = (query.byte_count + 1) / (reference.byte_count + 1)
        ratios_and_tolerances += [
            (smoothness, 1.06),
            (size_ratio if np.log(smoothness) * np.sign(size_ratio - 1) > 0.003 else 1, 1.1),
        ]
    clear = (ratio for ratio, limit in ratios_and_tolerances if not 1 / limit < ratio < limit)
    return bool(next(clear, 1) > 1)


def _is_color_variant(reference: FullImage, query: FullImage, relation: Relation) -> bool:
    """Whether the subject has another colour, which a tone curve would also explain.

    Conversion to grey keeps the luma, and a change of exposure also changes a plain background.
    """
    if reference.rgba is not None:
        return False
    old, new = reference.quality, query.quality
    is_greyed = 2 * new.saturation + 0.01 < old.saturation
    if relation.removed_area:
        return is_greyed
    is_flat = (np.gradient(old.luma_quantiles) < 1 / 255) & (
        np.gradient(new.luma_quantiles) < 1 / 255
    )
    shifts = abs(new.luma_quantiles - old.luma_quantiles)
    is_background = is_flat & (shifts < 2 / 255)
    has_same_background = is_background.mean() > _MIN_BACKGROUND_SHARE
    # Resampling shifts only the few quantiles that lie between two plain colquery.quality.
    subject_shifts = shifts[~is_background]
    is_shifted = np.count_nonzero(subject_shifts > _MAX_LUMA_SHIFT) > len(subject_shifts) / 2
    return bool(is_shifted and (is_greyed or has_same_background))


def _list_flattenings(reference: FullImage, query: FullImage) -> list[list[DecodedImage]]:
    """The pair, with a transparent image on each background that the other may have."""
    pair = reference, query
    if reference.rgba is None and query.rgba is None:
        return [[reference.decoded, query.decoded]]
    # On grey, two alpha bands differ whether the image is white or black.
    backgrounds: set[tuple[int, ...]] = {(128, 128, 128)}
    for opaque in (image.decoded.pixels for image in pair if image.rgba is None):
        edge = np.concatenate([opaque[0], opaque[-1], opaque[:, 0], opaque[:, -1]])
        color = np.median(edge, axis=0) * (1 if opaque.dtype == np.uint8 else 255)
        backgrounds = {tuple(np.resize(color, 3).astype(int).tolist()), (0,) * 3, (255,) * 3}
    return [
        [
            image.decoded
            if image.rgba is None
            else image.decoded._replace(pixels=flatten_rgba(image.rgba, background))
            for image in pair
        ]
        for background in sorted(backgrounds)
    ]


def _relate_pixels(
    reference: DecodedImage,
    query: DecodedImage,
    adds_values: bool,
    max_side: int,
    workers: _core.Workers,
) -> Relation | None:
    if np.array_equal(reference.pixels, query.pixels):
        return Relation(not adds_values, None, 0, 0, 1, 1, adds_values)
    thumbnails = _core.make_thumbnails([reference, query], workers)
    sizes = np.array([reference.full_size, query.full_size], np.uint32)
    if not (match := align_thumbnails(thumbnails, sizes, [(0, 1)], workers)[0]):
        return None
    changed_count, box, added, removed, affine = _core.compare_images(
        reference, query, match.transform, max_side, workers
    )
    is_changed = changed_count > _MAX_SPURIOUS_PIXELS
    if is_changed and not added + removed and (exposed := _match_exposure(reference, query)):
        changed_count = _core.compare_images(exposed, query, match.transform, max_side, workers)[0]
        is_changed = changed_count > _MAX_SPURIOUS_PIXELS
    transform, areas = np.array([*affine, [0, 0, 1]]), sizes.prod(axis=1, dtype=float)
    density = float(np.sqrt(areas[1] / areas[0] / max(abs(np.linalg.det(transform)), 1e-6)))
    if density >= 1:
        spectrum = compare_spectra(query, reference, np.linalg.inv(transform), density)
    else:
        spectrum = compare_spectra(reference, query, transform, 1 / density)
    changed_box = (box[0], box[1], box[2], box[3]) if is_changed else None
    detail = _compare_detail(spectrum, density)
    return Relation(False, changed_box, added, removed, *detail, adds_values)


def _compare_detail(spectrum: Spectrum, density: float) -> tuple[float, float]:
    """Return `detail_ratio` and `sharpness_ratio`."""
    if 1 / _DENSITY_TOLERANCE < density < _DENSITY_TOLERANCE:
        return 1, spectrum.top_band_gain ** (1 if density >= 1 else -1)
    return 1 if spectrum.is_upscaled(max(density, 1 / density)) else density, 1


def _match_exposure(reference: DecodedImage, query: DecodedImage) -> DecodedImage | None:
    """The reference with the query's histogram, which clips the same bands. None if the
    histograms are alike."""
    if not reference.pixels.dtype == query.pixels.dtype == np.uint8:
        return None
    old, new = (np.quantile(image.pixels[::3, ::3], _QUANTILES) for image in (reference, query))
    if np.median(abs(new - old)) < 4:
        return None
    table = np.interp(np.arange(256), old, new).round().astype(np.uint8)
    return reference._replace(pixels=table.take(reference.pixels.view(np.uint8)))
