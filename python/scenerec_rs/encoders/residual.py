"""Encoders that aggregate the residuals between descriptors and words: Fisher vectors and VLAD.

Perronnin, Sánchez and Mensink, "Improving the Fisher kernel for large-scale image classification",
2010; Jégou and others, "Aggregating local descriptors into a compact image representation", 2010.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeGuard

import numpy as np

from .. import _core
from .._base.checks import Floats, check_boolean, check_number
from .._base.errors import SettingError
from .._base.named_arrays import Arrays
from ..arrays import Codebook, Gmm, fit_gmm, kmeans
from ..storage.registry import register
from . import defaults
from .descriptors import Channel, DenseSift, LocalColor
from .layout import Layout
from .local import Auto, LocalEncoder
from .sampling import SampleBudget

# Minimum component variance, as a fraction of the descriptor variance.
_VARIANCE_FLOOR = 1e-2


@dataclass(eq=False, repr=False, kw_only=True)
class _ResidualEncoder(LocalEncoder):
    color: LocalColor | bool = True
    pca_dims: int | None = 46

    _XY_WEIGHT_FACTOR = 1.5


@register("FisherVector")
@dataclass(eq=False, repr=False)
class FisherVector(_ResidualEncoder):
    """Encode images as Fisher vectors, by default of multi-scale RootSIFT and local colour.

    This is the default encoder. It also accepts the keyword parameters of
    [`LocalEncoder`][scenerec_rs.encoders.local.LocalEncoder]. The main descriptor contributes
    `2 * n_components * d` features per region of `layout`, where d is `pca_dims`, plus 2 with `xy`.

    A `SceneClassifier` selects the "auto" parameters, and the weight of `color=True`, from its
    training set, and exposes the values in its `encoder_`. An encoder that is fitted directly uses
    the values for upright scenes.

    Parameters
    ----------
    n_components : int
        Number of Gaussians in the mixture.
    turns : bool or "auto"
        Whether the default descriptors are rotation-invariant. Ignored if `features` is set.
    fine_detail : bool or "auto"
        Append 63 statistics of blur, spots and lines at the image's own resolution. Images are
        then decoded at full size, and a `SceneClassifier` uses no augmentation and no early exit.
        "auto" is False if no parameter but the working size is left to select.
    improved : bool
        Apply the signed square root and L2 normalisation in each region of `layout`.
    per_component : bool or float
        Divide each component's blocks by their L2 norm raised to this power, in 0..1.
    min_posterior : float
        Drop posteriors below this fraction of a descriptor's maximum posterior.
    widen : float
        Multiplier for the fitted variances. An exact fit gives residuals with zero mean. Above 1,
        the features also encode which components occur in the image.
    """

    _VOCABULARY_SIZE_PARAMETER = "n_components"
    _SAMPLE_BUDGET = SampleBudget(45_000, 180)
    EXTRACTION = LocalEncoder.EXTRACTION | {"turns"}
    ENCODING = LocalEncoder.ENCODING | {"improved", "per_component", "min_posterior"}

    n_components: int = 96
    _: KW_ONLY
    extra: Sequence[Channel] | Auto = "auto"
    turns: bool | Auto = "auto"
    fine_detail: bool | Auto = "auto"
    mirror: bool | Auto = "auto"
    xy: bool | Auto = "auto"
    layout: Layout | Auto = "auto"
    min_size: int | Auto | None = "auto"
    max_size: int | Auto | None = "auto"
    improved: bool = True
    per_component: bool | float = 0.5
    min_posterior: float = 3e-2
    widen: float = 1.8

    @property
    def is_rotation_invariant(self) -> bool:
        if self.features is None:
            return self._resolve_switch("turns")
        return bool(getattr(self.features, "turned", False))

    @property
    def has_fine_detail(self) -> bool:
        return self._resolve_switch("fine_detail") and not self.is_precomputed

    def _resolve_switch(self, name: str) -> bool:
        if not isinstance(value := self.resolve_parameter(name), bool | np.bool_):
            raise SettingError(name, f"must be True or False, or 'auto'; got {value!r}")
        return bool(value)

    def get_auto_parameters(self) -> set[str]:
        """Return the names of the parameters that model selection may set."""
        names = {name for name, value in vars(self).items() if _is_auto(value)}
        names -= set() if self.features is None else {"turns"}
        names |= {"color"} if self.color is True else set()
        # An otherwise fully specified encoder gets no additional channel.
        if names <= {"min_size", "max_size", "fine_detail"}:
            names.discard("fine_detail")
        return set() if self.is_precomputed else names

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including nested parameters of default descriptors.

        The default descriptor has one step per scale, so setting `features__bin_sizes` on it also
        sets `features__step` to 7, unless that is passed too.

        Parameters
        ----------
        **params : dict
            Parameter names and values.

        Returns
        -------
        self : FisherVector
            This encoder.
        """
        if "features__bin_sizes" in params and self.features is None and "features" not in params:
            params = {"features__step": defaults.SINGLE_STEP} | params
        return super().set_params(**params)

    def resolve_parameter(self, name: str) -> Any:
        if not _is_auto(getattr(self, name)):
            return super().resolve_parameter(name)
        match name:
            case "turns":
                return self.features is not None and self.is_rotation_invariant
            case "extra":
                return defaults.make_extra_channels(
                    self.is_rotation_invariant,
                    self.color is not False,
                    self.xy is not False,
                    self.resolve_parameter("layout"),
                )
            case "fine_detail":
                return False
            case "xy":
                return not self.is_rotation_invariant
            case "layout":
                return defaults.LAYOUTS["none" if self.is_rotation_invariant else "bands"]
            case "min_size":
                return self.max_size if _is_integer(self.max_size) else defaults.WORKING_SIZE
            case "max_size":
                return max(
                    defaults.WORKING_SIZE, self.min_size if _is_integer(self.min_size) else 0
                )
        return True if name == "mirror" else "auto"

    def _make_default_features(self) -> DenseSift:
        return defaults.make_main_sift(self.is_rotation_invariant, self.color is not False)

    def check_settings(self) -> None:
        super().check_settings()
        check_number("widen", self.widen)
        if check_number("min_posterior", self.min_posterior, allow_zero=True) > 1:
            raise SettingError("min_posterior", f"must be at most 1, got {self.min_posterior!r}")

    def _count_values_per_word(self, width: int) -> int:
        return 2 * width

    def _learn_vocabulary(self, points: Floats, size: int, seed: int) -> Arrays:
        gmm = fit_gmm(
            points,
            size,
            tol=5e-2,
            variance_floor=_VARIANCE_FLOOR,
            random_state=seed,
            n_jobs=self.n_jobs,
        )
        # Built-in descriptors have no outliers, so their floor uses the total variance. Otherwise a
        # discrete coordinate, such as the scale, would give variances too small for the core's fast
        # dot-product path.
        min_variances = 0 if self.is_precomputed else _VARIANCE_FLOOR * points[::8].var(axis=0)
        return {
            "centers": gmm.means,
            "variances": np.maximum(gmm.variances, min_variances) * np.float32(self.widen),
            "weights": gmm.weights,
        }

    def _make_assigner(self, channel: Arrays) -> _core.Assigner:
        gmm = Gmm(channel["centers"], channel["variances"], channel["weights"])
        return gmm.make_assigner(float(self.min_posterior))

    def _get_normalization(self) -> tuple[bool, float, bool]:
        improved, power = check_boolean("improved", self.improved), self.per_component
        if (
            not isinstance(power, bool | np.bool_)
            and check_number("per_component", power, allow_zero=True) > 1
        ):
            raise SettingError("per_component", f"must be True, False or at most 1, got {power!r}")
        return improved, float(power), improved


@register("Vlad")
@dataclass(eq=False, repr=False)
class Vlad(_ResidualEncoder):
    """Encode images as VLAD vectors: for each word, the summed residuals of its descriptors.

    Also accepts the keyword parameters of
    [`LocalEncoder`][scenerec_rs.encoders.local.LocalEncoder]. The main descriptor contributes
    `n_words * d` features per region of `layout`, where d is `pca_dims`, plus 2 with `xy`.

    Parameters
    ----------
    n_words : int
        Vocabulary size.
    signed_root : bool
        Apply the signed square root before normalisation, in each region of `layout`.
    per_word : bool
        L2-normalise each word's block (intra-normalisation) before normalising the region.
    """

    ENCODING = LocalEncoder.ENCODING | {"signed_root", "per_word"}

    n_words: int = 128
    _: KW_ONLY
    mirror: bool | Auto = True
    layout: Layout | Auto = defaults.LAYOUTS["bands"]
    min_size: int | Auto | None = 128
    max_size: int | Auto | None = 280
    signed_root: bool = True
    per_word: bool = True

    def _make_default_features(self) -> DenseSift:
        return DenseSift(8, (2, 4, 8, 16), window_size=4.0, smoothing=1 / 6, root=True)

    def _count_values_per_word(self, width: int) -> int:
        return width

    def _learn_vocabulary(self, points: Floats, size: int, seed: int) -> Arrays:
        return {"centers": kmeans(points, size, random_state=seed, n_jobs=self.n_jobs)}

    def _make_assigner(self, channel: Arrays) -> _core.Assigner:
        return Codebook(channel["centers"]).make_assigner("hard", 1, 1.0)

    def _get_normalization(self) -> tuple[bool, float, bool]:
        return (
            check_boolean("signed_root", self.signed_root),
            check_boolean("per_word", self.per_word),
            True,
        )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_integer(value: Any) -> TypeGuard[int]:
    return isinstance(value, int | np.integer)
