"""Command-line names of methods and settings. Heavy imports are deferred, to keep --help fast."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.errors import SettingError

if TYPE_CHECKING:
    from ..model.scene_classifier import SceneClassifier

METHODS = {"fisher": "FisherVector", "vlad": "Vlad", "bow": "BagOfWords", "tiny": "TinyImage"}


def parse_literal(text: str) -> Any:
    """Parse `text` as a Python literal, yes, no or all (None). Return other text unchanged."""
    keywords = {"true": True, "yes": True, "false": False, "no": False, "all": None}
    try:
        return keywords[text.lower()] if text.lower() in keywords else ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError:
        return text


def parse_layout(text: str) -> Any:
    """Parse a number of pyramid levels, such as "3", or a list of grids, such as "1x1,3x1"."""
    if not re.fullmatch(r"\d+x\d+(,\d+x\d+)*", text):
        return parse_literal(text)
    return tuple(tuple(map(int, grid.split("x"))) for grid in text.split(","))


class Setting(NamedTuple):
    # Space-separated parameter paths. The first one that the model has is set.
    parameters: str
    help: str
    parse: Callable[[str], Any] = parse_literal


SETTINGS = {
    "words": Setting("encoder__n_words encoder__n_components", "vocabulary size"),
    "samples": Setting("encoder__samples_per_image", "vocabulary training descriptors per image"),
    "step": Setting("encoder__features__step", "SIFT grid spacing in pixels"),
    "bin-size": Setting("encoder__features__bin_sizes", "SIFT bin size, or several: 4,8"),
    "window": Setting("encoder__features__window", "flat or gaussian"),
    "size": Setting("encoder__max_size encoder__size", "working size, or a tiny image's side"),
    "pca": Setting("encoder__pca_dims", "number of PCA dimensions, or all"),
    "xy": Setting("encoder__xy", "append positions: yes, no or auto"),
    "color": Setting("encoder__color", "add local colour: yes or no"),
    "mirror": Setting("encoder__mirror", "horizontal flip invariance: yes, no or auto"),
    "turns": Setting("encoder__turns", "fisher: rotation invariance: yes, no or auto"),
    "layout": Setting(
        "encoder__layout", "pyramid levels, grids such as 1x1,3x1, or auto", parse_layout
    ),
    "assignment": Setting(
        "encoder__assignment", "bow: hard, kernel, uncertainty, plausibility or rank"
    ),
    "neighbors": Setting("encoder__n_neighbors", "bow: words per soft assignment, or all"),
    "sigma": Setting("encoder__sigma", "bow: soft-assignment bandwidth"),
    "norm": Setting("encoder__norm", "bow: sqrt, l1, l2 or none"),
    "comparisons": Setting(
        "encoder__max_comparisons", "bow: use a KD-forest with this comparison limit"
    ),
    "classifier": Setting("classifier", "svm or knn"),
    "kernel": Setting("classifier__kernel classifier__metric", "linear, chi2 or intersection"),
    "C": Setting("classifier__C", "svm: C (default: by cross-validation)"),
    "lambda": Setting("classifier__lam", "svm: lambda, in place of C"),
    "k": Setting("classifier__k", "knn: number of neighbours"),
    "backbone": Setting(
        "backbone", "a pretrained network for uncertain images: an ONNX file or a timm name", str
    ),
    "backbone-tolerance": Setting(
        "backbone_tolerance", "accuracy that skipping the backbone may cost; default: 0.003"
    ),
}
# Prefixes to try for a name that is not in SETTINGS.
_PARAMETER_PREFIXES = ("", "encoder__", "encoder__features__", "classifier__")
# Settings that a setting requires to take effect. Explicit values override them.
_IMPLIED: dict[str, dict[str, Any]] = {
    "k": {"classifier": "knn"},
    "sigma": {"assignment": "uncertainty"},
    "neighbors": {"assignment": "uncertainty"},
    "comparisons": {"encoder__search": "kdtree"},
}


def build_model(method: str, settings: Mapping[str, Any], **options: Any) -> SceneClassifier:
    """Build a model from names in `SETTINGS`, or from parameters such as `encoder__whiten`."""
    from ..model.scene_classifier import SceneClassifier
    from ..storage.registry import get_registered_class

    resolved: dict[str, Any] = (
        {"classifier": "knn", "k": 1} if method == "tiny" else {"classifier": "svm"}
    )
    if settings.get("classifier") == "svm" or settings.keys() & {"C", "lambda"}:
        resolved = {"classifier": "svm"}
    for name in settings:
        resolved |= _IMPLIED.get(name, {})
    resolved |= settings
    encoder = get_registered_class(METHODS[method])()
    model = SceneClassifier(encoder, resolved.pop("classifier"), **options)
    # These determine the default descriptor, which is frozen once one of its parameters is set.
    priority_suffixes = ("turns", "color", "bin-size", "bin_sizes")
    priority_settings = {
        name: resolved[name]
        for suffix in priority_suffixes
        for name in resolved
        if name.endswith(suffix)
    }
    for name, value in (priority_settings | resolved).items():
        candidates = (
            SETTINGS[name].parameters.split()
            if name in SETTINGS
            else [prefix + name for prefix in _PARAMETER_PREFIXES]
        )
        parameter = next((path for path in candidates if _has_parameter(model, path)), None)
        if parameter is None:
            classifier = type(model.resolve_parameter("classifier")).__name__.lower()
            raise SettingError(name, f"is not a setting of the {method} method with {classifier}")
        is_default_metric = (parameter, value) == ("classifier__metric", "linear")
        model.set_params(**{parameter: "euclidean" if is_default_metric else value})
    if "backbone-tolerance" in settings and model.backbone is None:
        raise SettingError("backbone_tolerance", "requires --backbone")
    return model


def _has_parameter(estimator: Any, parameter: str) -> bool:
    name, _, subpath = parameter.partition("__")
    if not hasattr(estimator, "get_params") or name not in estimator.get_params(deep=False):
        return False
    return not subpath or (
        hasattr(estimator, "resolve_parameter")
        and _has_parameter(estimator.resolve_parameter(name), subpath)
    )
