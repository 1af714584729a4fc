"""Parameter classes for the local descriptors that encoders extract."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from .. import _core
from .._base.checks import check_boolean, check_choice, check_integer, check_number
from .._base.errors import SettingError
from .._base.estimator import Estimator
from ..arrays import WINDOWS
from ..storage.registry import register
from .layout import Layout


class Descriptor(Estimator, ABC):
    # If True, the PCA is whitened regardless of the encoder's `whiten`.
    WHITENED: ClassVar[bool] = False

    @abstractmethod
    def make_extractor(self, step: int | None = None) -> _core.Extractor:
        """Validate the parameters and build the core extractor. `step` overrides `self.step`."""


@register("Channel")
@dataclass(eq=False, repr=False)
class Channel(Estimator):
    """An additional descriptor with a separate vocabulary, for an encoder's `extra` parameter.

    Parameters
    ----------
    descriptor : DenseSift, Patches or LocalColor
        The local descriptor.
    n_words : int
        Vocabulary size, capped at the encoder's vocabulary size.
    pca_dims : int or None
        Number of PCA dimensions; None disables the reduction.
    weight : float
        Norm of this channel's features relative to those of the main descriptor.
    xy : bool
        Append each descriptor's position. Independent of the encoder's `xy`.
    layout : int, sequence of tuples, or None
        Spatial pooling: a number of pyramid levels, a list of (rows, columns) or
        (rows, columns, weight) grids, or None for one region. Not inherited from the encoder.
    stage : int
        The cascade stage, from 0, at which a `SceneClassifier` computes this channel. The main
        descriptor is at stage 1. An early exit skips the channels of all later stages.
    """

    descriptor: Descriptor
    n_words: int = 64
    pca_dims: int | None = 30
    weight: float = 1.0
    _: KW_ONLY
    xy: bool = False
    layout: Layout = None
    stage: int = 1


@register("DenseSift")
@dataclass(eq=False, repr=False)
class DenseSift(Descriptor):
    """Dense SIFT at one or more scales. The defaults match `dense_sift`.

    Parameters
    ----------
    step : int or sequence of int
        Grid spacing in pixels: one value for all scales, or one per scale.
    bin_sizes : int or sequence of int
        Side length of a spatial bin in pixels, one per scale.
    window : {"flat", "gaussian"}
        Spatial weighting window. "flat" is VLFeat's `fast` option.
    window_size : float
        Standard deviation of the window, in bins.
    smoothing : float
        Standard deviation, in bins, of a Gaussian blur applied first. VLFeat's `phow` uses 1/6.
    contrast_threshold : float
        Descriptors with a lower mean gradient magnitude are set to zero.
    root : bool
        Use RootSIFT: the square root of the L1-normalised descriptor.
    noise_floor : float
        Gradient magnitude, for intensities in 0..1, added to every orientation. It makes the
        descriptors of low-contrast patches robust to noise.
    color_weight : float
        If positive, append the patch's mean colour with this weight.
    scale_weight : float
        If positive, append the patch's scale with this weight.
    turned : bool
        Compute rotation-invariant descriptors, each relative to the orientation of its patch.
    """

    step: int | Sequence[int] = 4
    bin_sizes: int | Sequence[int] = (4,)
    _: KW_ONLY
    window: str = "flat"
    window_size: float = 2.0
    smoothing: float = 0.0
    contrast_threshold: float = 0.0
    root: bool = False
    noise_floor: float = 0.0
    color_weight: float = 0.0
    scale_weight: float = 0.0
    turned: bool = False

    def make_extractor(self, step: int | None = None) -> _core.Extractor:
        settings: dict[str, object] = {"window": check_choice("window", self.window, WINDOWS)}
        settings |= {name: check_boolean(name, getattr(self, name)) for name in ("root", "turned")}
        for name in (
            "contrast_threshold",
            "smoothing",
            "noise_floor",
            "color_weight",
            "scale_weight",
        ):
            settings[name] = check_number(name, getattr(self, name), allow_zero=True)
        settings["window_size"] = check_number("window_size", self.window_size)
        return _core.Extractor.sift(
            _parse_scales(step or self.step, "bin_sizes", self.bin_sizes), settings
        )


@register("LocalColor")
@dataclass(eq=False, repr=False)
class LocalColor(Descriptor):
    """Mean and standard deviation of intensity, colour and fine texture in a 4x4 grid of cells.

    `n_words`, `pca_dims` and `weight` apply when this is an encoder's `color` parameter.

    Parameters
    ----------
    step : int or sequence of int
        Grid spacing in pixels: one value for all scales, or one per scale.
    cell_sizes : int or sequence of int
        Side length of a cell in pixels, one per scale.
    n_words : int
        Vocabulary size, capped at the encoder's vocabulary size.
    pca_dims : int or None
        Number of PCA dimensions; None disables the reduction.
    weight : float
        Norm of this descriptor's features relative to those of the main descriptor.
    """

    step: int | Sequence[int] = 8
    cell_sizes: int | Sequence[int] = (6,)
    _: KW_ONLY
    n_words: int = 64
    pca_dims: int | None = 30
    weight: float = 0.5

    def make_channel(self, xy: bool, layout: Layout) -> Channel:
        return Channel(self, self.n_words, self.pca_dims, self.weight, xy=xy, layout=layout)

    def make_extractor(self, step: int | None = None) -> _core.Extractor:
        return _core.Extractor.color(
            _parse_scales(step or self.step, "cell_sizes", self.cell_sizes)
        )


@register("Patches")
@dataclass(eq=False, repr=False)
class Patches(Descriptor):
    """Whitened 5x5 intensity patches, with their contrast, mean intensity, colour and scale.

    Parameters
    ----------
    step : int or sequence of int
        Grid spacing in pixels: one value for all scales, or one per scale.
    scales : int or sequence of int
        Spacing in pixels of the samples within a patch, rounded down to a power of two.
    color : bool
        Include the patch's colour.
    """

    WHITENED = True

    step: int | Sequence[int] = (7, 6, 8)
    scales: int | Sequence[int] = (1, 2, 4)
    _: KW_ONLY
    color: bool = True

    def make_extractor(self, step: int | None = None) -> _core.Extractor:
        scales = _parse_scales(step or self.step, "scales", self.scales)
        return _core.Extractor.patches(scales, check_boolean("color", self.color))


@register("BandStatistics")
@dataclass(eq=False, repr=False)
class BandStatistics(Descriptor):
    """Per-band mean, standard deviation and fine texture, for band counts other than 1 and 3."""

    bands: int

    def make_channel(self) -> Channel:
        return Channel(self, 32, 62, 0.7)

    def make_extractor(self, step: int | None = None) -> _core.Extractor:
        return _core.Extractor.bands([(step or 6, 10)], self.bands)


def _parse_scales(step: Any, name: str, sizes: Any) -> list[tuple[int, int]]:
    sizes = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    steps = list(step) if isinstance(step, Iterable) else [step] * len(sizes)
    if len(steps) != len(sizes):
        raise SettingError(
            "step", f"must be an integer or have one value per item of {name}={sizes}; got {step}"
        )
    max_value, pairs = _core.MAX_CELL, zip(steps, sizes, strict=True)
    return [
        (check_integer("step", spacing, 1, max_value), check_integer(name, size, 1, max_value))
        for spacing, size in pairs
    ]
