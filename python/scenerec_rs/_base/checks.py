"""Argument validation and conversion for the public functions."""

import math
import numbers
import os
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .errors import SettingError

type Floats = NDArray[np.float32]
type Numbers = NDArray[np.uint8 | np.float32]
type Seed = int | np.random.RandomState | np.random.Generator | None


def check_integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise SettingError(name, f"must be an integer of at least {minimum}, got {value!r}")
    if value > maximum:
        raise SettingError(name, f"is {value}, which exceeds the limit of {maximum}")
    return int(value)


def check_number(name: str, value: Any, *, allow_zero: bool = False) -> float:
    """Require a finite `value` > 0, or >= 0 if `allow_zero` is set."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_real or not 0 <= value < math.inf or (value == 0 and not allow_zero):
        expected = "a finite number of at least 0" if allow_zero else "a positive, finite number"
        raise SettingError(name, f"must be {expected}, got {value!r}")
    return float(value)


def check_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SettingError(name, f"must be True or False, got {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise SettingError(name, f"must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def resolve_seed(random_state: Seed) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return check_integer("random_state", random_state, 0, 2**64 - 1)


def resolve_thread_count(n_jobs: int | None) -> int:
    """scikit-learn's convention: None is 1 thread, -1 is all CPUs, -2 is all CPUs but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise SettingError("n_jobs", f"must be an integer other than 0, got {n_jobs!r}")
    if n_jobs > 0:
        return min(int(n_jobs), 256)
    return max(1, (os.process_cpu_count() or 1) + 1 + int(n_jobs))


def make_workers(n_jobs: int | None) -> _core.Workers:
    return _core.Workers(resolve_thread_count(n_jobs))


def as_floats(name: str, values: ArrayLike, ndim: int) -> Floats:
    array = np.asarray(values)
    if array.ndim != ndim or array.dtype.kind not in "buif":
        layout = "one sample per row" if ndim == 2 else "one value per component"
        raise ValueError(
            f"{name} must be a {ndim}-D array of real numbers, {layout}; "
            f"got shape {array.shape} of {array.dtype}"
        )
    # An overflow becomes infinity, which the core reports with its row index.
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A"])


def as_points(name: str, values: ArrayLike) -> Numbers:
    """A C-contiguous 2-D array for the core: uint8 if `values` is uint8, otherwise float32."""
    array = np.asarray(values)
    if array.ndim == 2 and array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    return as_floats(name, array, 2)
