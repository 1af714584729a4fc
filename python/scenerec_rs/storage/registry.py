"""The allowlist of classes that a model file can instantiate, and their parameter keys."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from .._base.estimator import Estimator, get_settings

_LOCAL_KEYS = (
    "features color extra pca_dims whiten mirror xy xy_weight layout min_size max_size "
    "samples_per_image sample_step random_state"
)
# The keys in a file, for each type. They change only through a migration.
PARAMETER_KEYS = {
    "BagOfWords": (
        f"{_LOCAL_KEYS} n_words assignment n_neighbors sigma norm search n_trees max_comparisons"
    ),
    "BandStatistics": "bands",
    "Channel": "descriptor n_words pca_dims weight xy layout stage",
    "DenseSift": (
        "step bin_sizes window window_size smoothing contrast_threshold root noise_floor "
        "color_weight scale_weight turned"
    ),
    "FisherVector": (
        f"{_LOCAL_KEYS} n_components turns fine_detail improved per_component min_posterior widen"
    ),
    "Knn": "k metric",
    "LocalColor": "step cell_sizes n_words pca_dims weight",
    "Patches": "step scales color",
    "Svm": "C lam kernel loss balance",
    "TinyImage": "size",
    "Vlad": f"{_LOCAL_KEYS} n_words signed_root per_word",
}
REGISTERED_CLASSES: dict[str, Any] = {}


def register[Class: type](key: str) -> Callable[[Class], Class]:
    """A class decorator. `key` is the value of "type" in files."""

    def add_class(cls: Class) -> Class:
        REGISTERED_CLASSES[key] = cls
        return cls

    return add_class


def get_type_key(cls: type) -> str:
    if (
        key := next(
            (key for key, candidate in REGISTERED_CLASSES.items() if candidate is cls), None
        )
    ) is None:
        raise ValueError(
            f"a model file cannot store {cls.__name__}, only this package's encoders, Svm and Knn; "
            "use joblib.dump for this model"
        )
    return key


def get_registered_class(name: str) -> Any:
    # Accessing a lazy export imports its module, which registers the class.
    getattr(import_module("scenerec_rs"), name, None)
    return REGISTERED_CLASSES[name]


def to_settings(value: Any) -> Any:
    """An estimator or a parameter as JSON data. Raises `ValueError` for an unregistered class."""
    value = value if isinstance(value, Estimator | list | tuple) else get_settings(value)
    if isinstance(value, list | tuple):
        return [to_settings(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    key = get_type_key(type(value))
    names = PARAMETER_KEYS[key].split()
    return {"type": key} | {name: to_settings(value.resolve_parameter(name)) for name in names}


def from_settings(value: Any) -> Any:
    if isinstance(value, dict):
        # Every key is required: the current default may differ from the saved value.
        names = PARAMETER_KEYS[value["type"]].split()
        return get_registered_class(value["type"])(
            **{name: from_settings(value[name]) for name in names}
        )
    return tuple(map(from_settings, value)) if isinstance(value, list) else value
