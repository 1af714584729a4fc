"""An estimator's fitted state, as arrays with dotted names."""

from typing import Any

from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
