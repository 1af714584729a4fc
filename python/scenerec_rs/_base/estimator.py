"""The base class of the package's estimators, and their settings as JSON-compatible data."""

import inspect
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator


class Estimator(BaseEstimator):  # type: ignore[misc]
    def resolve_parameter(self, name: str) -> Any:
        """The value of parameter `name`, with None, True or a string resolved to its estimator."""
        return getattr(self, name)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Nested ones, such as `features__step`, also apply to a default."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for name in {key.split("__")[0] for key in params if "__" in key} & vars(self).keys():
            component = self.resolve_parameter(name)
            if not hasattr(component, "set_params"):
                raise ValueError(f"{name}={getattr(self, name)!r} has no nested parameters to set")
            setattr(self, name, component)
        super().set_params(**{key: value for key, value in params.items() if "__" in key})
        return self


@cache
def _list_setting_names(estimator_class: type) -> list[str]:
    """The constructor parameters that can affect results."""
    return sorted(inspect.signature(estimator_class).parameters.keys() - {"n_jobs"})


def get_settings(value: Any) -> Any:
    """An estimator or a parameter value as built-in types, with all defaults resolved."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple | range):
        return [get_settings(item) for item in value]
    if isinstance(value, Estimator):
        estimator_class: Any = type(value)
        settings = {
            name: get_settings(value.resolve_parameter(name))
            for name in _list_setting_names(estimator_class)
        }
        return {"type": estimator_class.__name__} | settings
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return None if isinstance(value, np.random.RandomState | np.random.Generator) else value
