"""The shared pipeline of local-descriptor encoders: sampling, PCA and vocabulary learning."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._base import progress
from .._base.checks import (
    Floats,
    Seed,
    as_floats,
    check_boolean,
    check_integer,
    check_number,
    make_workers,
    resolve_seed,
)
from .._base.errors import SettingError
from .._base.estimator import get_settings
from .._base.named_arrays import Arrays, add_prefix, select_prefix
from .._base.text import format_count
from ..engine.loop import OnError, Runner
from ..images.decode_options import DecodeOptions
from ..images.inputs import as_image_sequence
from ..images.levels import STANDARD_BANDS, Levels
from .base import Compiled, ImageEncoder
from .builtin import load_builtin_vocabularies, make_vocabulary_key
from .channels import ImageDescriber, Precomputed, Sample
from .descriptors import BandStatistics, Channel, DenseSift, Descriptor, LocalColor
from .fine_detail import DetailChannels, DetailScaler
from .layout import Layout, parse_layout
from .sampling import SampleBudget, draw_samples, learn_levels

type Auto = Literal["auto"]

_MAX_WORKING_SIZE = 15_000
# Maximum number of descriptors used to estimate the variance for the default `xy_weight`.
_VARIANCE_SAMPLE_COUNT = 5000


class ChannelConfig(NamedTuple):
    """The validated parameters of one channel."""

    descriptor: Descriptor | None
    word_count: int
    pca_dims: int | None
    weight: float
    xy: bool
    layout: Layout
    stage: int


@dataclass(eq=False, repr=False, kw_only=True)
class LocalEncoder(ImageEncoder):
    """Base class of `BagOfWords`, `Vlad` and `FisherVector`, with their shared parameters.

    These scikit-learn transformers extract local descriptors on a grid, learn a vocabulary in
    `fit`, and pool each image's descriptors into one vector. All parameters below are keyword-only.
    Only `FisherVector` supports the value "auto".

    Parameters
    ----------
    features : DenseSift, Patches, LocalColor, "precomputed" or None
        The main descriptor; None selects the encoder's default. With "precomputed", each input is
        an array of shape (n_descriptors, d) instead of an image, and `color`, `extra`, `mirror`,
        `xy` and `layout` do not apply.
    color : LocalColor or bool
        A colour descriptor with a separate vocabulary. True means `LocalColor()`.
    extra : sequence of Channel, or "auto"
        Additional descriptors, whose features are concatenated with those of `features`.
    pca_dims : int or None
        Number of PCA dimensions for the main descriptor; None disables the reduction.
    whiten : bool
        Whiten the PCA output.
    mirror : bool or "auto"
        Make descriptors invariant to a horizontal flip of their patch.
    xy : bool or "auto"
        Append each descriptor's (x, y) position.
    xy_weight : float or None
        Weight of the position; None derives it from the standard deviation of the descriptors.
    layout : int, sequence of tuples, "auto" or None
        Spatial pooling: a number of pyramid levels (1 to 6), a list of (rows, columns) or
        (rows, columns, weight) grids, or None for one region.
    min_size : int, "auto" or None
        An image is upscaled if the square root of its area is below this; None disables the bound.
        "auto" equals `max_size` if that is an integer.
    max_size : int, "auto" or None
        An image is downscaled if the square root of its area is above this, although the short side
        of a narrow image keeps 32 pixels; None disables the bound.
    samples_per_image : int or None
        Descriptors sampled per image to learn the vocabulary. None targets a total of 150,000, or
        45,000 for `FisherVector`.
    sample_step : int or None
        Grid spacing in pixels for that sample; None uses the descriptor's `step`.
    random_state : int, NumPy random generator or None
        Seed for the sample and the vocabulary.
    n_jobs : int or None
        Number of threads; -1 uses all cores.

    Notes
    -----
    These defaults differ between the encoders:

    | parameter | `BagOfWords` | `Vlad` | `FisherVector` |
    | --- | --- | --- | --- |
    | `features=None` | `DenseSift()` | RootSIFT, step 8, bins 2 to 16 | multi-scale RootSIFT |
    | `color` | False | True | True |
    | `extra` | `()` | `()` | "auto" |
    | `pca_dims` | None | 46 | 46 |
    | `mirror` | False | True | "auto" |
    | `xy` | True | True | "auto" |
    | `layout` | None | `((1, 1), (3, 1, 0.7))` | "auto" |
    | `min_size`, `max_size` | 48, 512 | 128, 280 | "auto" |

    On a fitted encoder, extraction and pooling parameters such as `features__step` and `layout`
    take effect immediately. After a change to a parameter that the vocabulary depends on, such as
    `xy` or `n_words`, `transform` raises `ValueError` until the encoder is refitted.
    """

    features: Descriptor | str | None = None
    color: LocalColor | bool = False
    extra: Sequence[Channel] | Auto = ()
    pca_dims: int | None = None
    whiten: bool = False
    mirror: bool | Auto = False
    xy: bool | Auto = True
    xy_weight: float | None = None
    layout: Layout | Auto = None
    min_size: int | Auto | None = 48
    max_size: int | Auto | None = 512
    samples_per_image: int | None = None
    sample_step: int | None = None
    random_state: Seed = 0
    n_jobs: int | None = -1

    # Unannotated, so that it is not a dataclass field.
    detail_scaler_ = cast(DetailScaler | None, None)
    # The parameter that sets the vocabulary's size.
    _VOCABULARY_SIZE_PARAMETER: ClassVar[str] = "n_words"
    # The default `xy_weight`, as a multiple of the square root of the total descriptor variance.
    _XY_WEIGHT_FACTOR: ClassVar[float]
    _SAMPLE_BUDGET: ClassVar[SampleBudget] = SampleBudget(150_000, 50)
    # Parameters of descriptor extraction.
    EXTRACTION: ClassVar[frozenset[str]] = frozenset(
        {"features", "color", "extra", "min_size", "max_size"}
    )
    # Parameters that affect encoding but not vocabulary learning.
    ENCODING: ClassVar[frozenset[str]] = frozenset({"layout"})

    @abstractmethod
    def _make_default_features(self) -> DenseSift: ...

    @abstractmethod
    def _learn_vocabulary(self, points: Floats, size: int, seed: int) -> Arrays:
        """Return "centers" and any other arrays that `_make_assigner` reads."""

    @abstractmethod
    def _make_assigner(self, channel: Arrays) -> _core.Assigner: ...

    @abstractmethod
    def _get_normalization(self) -> str | tuple[bool, float, bool]:
        """Return a histogram norm, or (signed root, per-word power, L2) for residual vectors."""

    @abstractmethod
    def _count_values_per_word(self, width: int) -> int: ...

    def fit(self, X: Any, y: Any = None, *, on_error: OnError = "raise") -> Self:
        """Learn the vocabulary from a sample of the images' descriptors.

        Parameters
        ----------
        X : image or iterable of images
            Paths, binary files, bytes, PIL images or arrays. With `features="precomputed"`, arrays
            of shape (n_descriptors, d).
        y : None
            Ignored.
        on_error : {"raise", "skip"} or callable
            For an unreadable image: raise `ImageError`, warn, or call `on_error(error)`.

        Returns
        -------
        self : LocalEncoder
            The fitted encoder.
        """
        self.check_settings()
        images = as_image_sequence(X, self.is_precomputed)
        levels = None if self.is_precomputed else learn_levels(images, self.n_jobs)
        return self.learn(images, levels, resolve_seed(self.random_state), on_error)

    @property
    def vocabulary_(self) -> Floats:
        """The words or means of the main descriptor, of shape (n_words, d)."""
        check_is_fitted(self, "channels_")
        return self.channels_[0]["centers"]

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.features, str) and self.features == "precomputed"

    @property
    def has_fine_detail(self) -> bool:
        return False

    def resolve_parameter(self, name: str) -> Any:
        if name == "features" and self.features is None:
            return self._make_default_features()
        if name == "color" and self.color is True:
            return LocalColor()
        return super().resolve_parameter(name)

    def check_settings(self) -> None:
        self._make_descriptor_source()
        self._get_normalization()
        for name in ("whiten", "mirror", "xy"):
            check_boolean(name, self.resolve_parameter(name))
        if self.xy_weight is not None:
            check_number("xy_weight", self.xy_weight, allow_zero=True)
        feature_count = 0
        for config in self._make_channel_configs():
            width = config.descriptor.make_extractor().width() if config.descriptor else 1
            region_count = sum(rows * columns for rows, columns, _ in parse_layout(config.layout))
            feature_count += (
                region_count
                * config.word_count
                * self._count_values_per_word(min(config.pca_dims or width, width))
            )
        check_integer("the feature length", feature_count, 1, _core.MAX_FEATURES)

    def get_decode_options(self) -> DecodeOptions | None:
        return self._make_descriptor_source().decode_options

    def get_vocabulary_keys(self, levels: Levels | None = None) -> list[str]:
        """Return each channel's lookup key into the built-in vocabularies."""
        shared = [
            type(self).__name__,
            self.resolve_parameter("mirror"),
            self.whiten,
            self.xy_weight,
            getattr(self, "widen", None),
        ]
        return [
            make_vocabulary_key(
                config.descriptor, [config.word_count, config.pca_dims, config.xy, *shared]
            )
            for config in self._make_channel_configs(levels)
        ]

    def learn(
        self,
        images: Sequence[Any],
        levels: Levels | None,
        seed: int,
        on_error: OnError,
        use_builtin: bool = False,
    ) -> Self:
        per_image = _check_optional_integer("samples_per_image", self.samples_per_image)
        step = _check_optional_integer("sample_step", self.sample_step)
        builtin = load_builtin_vocabularies() if use_builtin and not (per_image or step) else {}
        configs, keys = self._make_channel_configs(levels), self.get_vocabulary_keys(levels)
        channels = [builtin.get(key, {}) for key in keys]
        if missing := [index for index, channel in enumerate(channels) if not channel]:
            source = self._make_descriptor_source(
                levels, step, [configs[index] for index in missing]
            )
            runner = Runner(self.n_jobs, on_error)
            samples = draw_samples(images, source, per_image, self._SAMPLE_BUDGET, seed, runner)
            with progress.track_task("Learning the vocabulary"):
                for index, sample in zip(missing, samples, strict=True):
                    channels[index] = self._learn_channel(configs[index], sample, seed)
        self.levels_, self.detail_scaler_ = levels, None
        if self.has_fine_detail:
            describer = cast(ImageDescriber, self._make_descriptor_source(levels))
            self.detail_scaler_ = DetailScaler.learn(images, describer, seed, self.n_jobs)
        return self._set_channels(channels)

    def get_compiled(self) -> Compiled:
        check_is_fitted(self, "channels_")
        settings = get_settings(self)
        cache = vars(self).get("_cache")
        if cache is None or cache[0] != settings:
            self._check_unchanged()
            self.check_settings()
            configs = self._make_channel_configs(self.levels_)
            encoders = list(map(self._make_core_encoder, configs, self.channels_, strict=True))
            weights, stages = (
                [config.weight for config in configs],
                [config.stage for config in configs],
            )
            source = self._make_descriptor_source(self.levels_)
            compiled: Compiled
            if self.detail_scaler_ and isinstance(source, ImageDescriber):
                encoder = _core.ImageEncoder(source.describer, encoders, weights)
                compiled = DetailChannels(source, encoder, self.detail_scaler_)
            else:
                compiled = source.compile(encoders, weights, stages)
            cache = self._cache = (settings, compiled)
        return cache[1]

    def to_arrays(self) -> Arrays:
        self._check_unchanged()
        channel_arrays = [
            add_prefix(str(index), channel) for index, channel in enumerate(self.channels_)
        ]
        if self.detail_scaler_:
            channel_arrays.append(add_prefix("fine_detail", self.detail_scaler_._asdict()))
        return super().to_arrays() | {
            name: array for arrays in channel_arrays for name, array in arrays.items()
        }

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self.detail_scaler_ = None
        if self.has_fine_detail:
            scaler = DetailScaler(arrays["fine_detail.mean"], arrays["fine_detail.gain"])
            self.detail_scaler_ = scaler.validate()
        self._set_channels(
            [
                select_prefix(str(index), arrays)
                for index in range(len(self._make_channel_configs(self.levels_)))
            ]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_cache"}

    def _set_channels(self, channels: list[Arrays]) -> Self:
        self.channels_, self._settings_at_fit = channels, self._get_vocabulary_settings()
        self.__dict__.pop("_cache", None)
        return self

    def _get_vocabulary_settings(self) -> dict[str, Any]:
        """Return the settings that cannot change without refitting."""
        mutable = self.EXTRACTION | self.ENCODING
        settings = {key: value for key, value in get_settings(self).items() if key not in mutable}
        main, *others = (
            (type(config.descriptor), getattr(config.descriptor, "turned", False))
            for config in self._make_channel_configs()
        )
        sizes = [
            (config.word_count, config.pca_dims, config.xy)
            for config in self._make_channel_configs()[1:]
        ]
        return settings | {"features": main, "color or extra": (others, sizes)}

    def _check_unchanged(self) -> None:
        for name, value in self._get_vocabulary_settings().items():
            fitted_value = self._settings_at_fit[name]
            # The type of precomputed descriptors is unknown, so only their width is checked.
            if name == "features" and NoneType in (value[0], fitted_value[0]):
                continue
            if value != fitted_value:
                raise ValueError(f"{name} was changed after fitting: fit the encoder again")

    def _make_channel_configs(self, levels: Levels | None = None) -> list[ChannelConfig]:
        size = check_integer(
            self._VOCABULARY_SIZE_PARAMETER,
            getattr(self, self._VOCABULARY_SIZE_PARAMETER),
            1,
            _core.MAX_WORDS,
        )
        main = ChannelConfig(
            None, size, _check_optional_integer("pca_dims", self.pca_dims), 1.0, False, None, 1
        )
        if self.is_precomputed:
            return [main]
        features, color, extra = map(self.resolve_parameter, ("features", "color", "extra"))
        if not isinstance(features, Descriptor):
            expected = "a descriptor such as DenseSift, 'precomputed' or None"
            raise SettingError("features", f"must be {expected}, got {features!r}")
        if color is not False and not isinstance(color, LocalColor):
            raise SettingError("color", f"must be a LocalColor, True or False, got {color!r}")
        if not isinstance(extra, list | tuple) or not all(
            isinstance(channel, Channel) and isinstance(channel.descriptor, Descriptor)
            for channel in extra
        ):
            raise SettingError("extra", f"must be a list of Channel(descriptor), got {extra!r}")
        has_bands = any(isinstance(channel.descriptor, BandStatistics) for channel in extra)
        if levels and levels.bands != STANDARD_BANDS and not has_bands:
            extra = [*extra, BandStatistics(levels.bands).make_channel()]
        xy = check_boolean("xy", self.resolve_parameter("xy"))
        layout = self.resolve_parameter("layout")
        color_configs = (
            [_make_channel_config(color.make_channel(xy, layout), size)] if color else []
        )
        # Sorted so that each cascade stage reads a contiguous range of channels.
        extra_configs = sorted(
            (_make_channel_config(channel, size) for channel in extra),
            key=lambda config: config.stage,
        )
        return [
            main._replace(descriptor=features, xy=xy, layout=layout),
            *color_configs,
            *extra_configs,
        ]

    def _make_descriptor_source(
        self,
        levels: Levels | None = None,
        step: int | None = None,
        configs: Sequence[ChannelConfig] = (),
    ) -> ImageDescriber | Precomputed:
        min_size = _check_optional_integer(
            "min_size", self.resolve_parameter("min_size"), _core.MIN_SIDE, _MAX_WORKING_SIZE
        )
        max_size = _check_optional_integer(
            "max_size", self.resolve_parameter("max_size"), _core.MIN_SIDE
        )
        configs = configs or self._make_channel_configs(levels)
        extractors = [
            config.descriptor.make_extractor(step) for config in configs if config.descriptor
        ]
        if not extractors:
            return Precomputed()
        working_size = _core.WorkingSize(min_size, max_size)
        return ImageDescriber(extractors, working_size, levels, self.has_fine_detail)

    def _learn_channel(self, config: ChannelConfig, sample: Sample, seed: int) -> Arrays:
        (points, frames), workers = sample, make_workers(self.n_jobs)
        if len(points) < config.word_count:
            raise SettingError(
                self._VOCABULARY_SIZE_PARAMETER,
                f"is too large: cannot learn {format_count(config.word_count, 'word')} from "
                f"{format_count(len(points), 'descriptor')}: lower "
                f"{self._VOCABULARY_SIZE_PARAMETER}, add images or increase samples_per_image",
            )
        channel: Arrays = {}
        flip_permutation = None
        if self.resolve_parameter("mirror") and config.descriptor:
            flip_permutation = config.descriptor.make_extractor().mirror()
        width = points.shape[1]
        dims = min(config.pca_dims or width, width)
        whiten = self.whiten or bool(config.descriptor and config.descriptor.WHITENED)
        if dims < width or whiten or flip_permutation:
            mean, axes, is_antisymmetric = _core.fit_pca(
                points, dims, whiten, flip_permutation, workers
            )
            channel = {"mean": mean, "axes": axes} | (
                {"odd": is_antisymmetric} if flip_permutation else {}
            )
        if config.xy:
            weight = self.xy_weight
            if weight is None:
                stride = slice(None, None, 1 + len(points) // _VARIANCE_SAMPLE_COUNT)
                subsample = [np.ascontiguousarray(arrays[stride]) for arrays in sample]
                projected = _make_projection(channel, width).apply(
                    subsample[0], subsample[1], workers
                )
                weight = self._XY_WEIGHT_FACTOR * np.sqrt(
                    projected.var(axis=0, dtype=np.float64).sum()
                )
            channel["xy_weight"] = np.array(weight, np.float32)
        if channel:
            points = _make_projection(channel, width).apply(points, frames, workers)
        return channel | self._learn_vocabulary(points, config.word_count, seed)

    def _make_core_encoder(self, config: ChannelConfig, channel: Arrays) -> _core.Encoder:
        assigner = self._make_assigner(channel)
        width = channel["centers"].shape[1] - 2 * ("xy_weight" in channel)
        return _core.Encoder(
            _make_projection(channel, width),
            assigner,
            parse_layout(config.layout),
            self._get_normalization(),
        )


def _make_channel_config(channel: Channel, max_word_count: int) -> ChannelConfig:
    return ChannelConfig(
        channel.descriptor,
        min(max_word_count, check_integer("n_words", channel.n_words)),
        _check_optional_integer("pca_dims", channel.pca_dims),
        check_number("weight", channel.weight),
        check_boolean("xy", channel.xy),
        channel.layout,
        check_integer("stage", channel.stage, 0),
    )


def _check_optional_integer(name: str, value: Any, *bounds: int) -> int | None:
    return None if value is None else check_integer(name, value, *bounds)


def _make_projection(channel: Arrays, width: int) -> _core.Projection:
    pca = None
    if "axes" in channel:
        pca = as_floats("mean", channel["mean"], 1), as_floats("axes", channel["axes"], 2)
    return _core.Projection(
        width,
        pca,
        float(channel["xy_weight"]) if "xy_weight" in channel else None,
        channel["odd"].tolist() if "odd" in channel else None,
    )
