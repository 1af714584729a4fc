"""Conversion of labels from any container to an array, preserving their type."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from .text import format_count


def as_labels(y: Any, count: int | None = None) -> NDArray[Any]:
    """Validate `y` and return a 1-D array. With `count`, require exactly that many labels."""
    if y is None:
        raise ValueError("this requires y to be passed, but the target y is None")
    materialized = list(y) if isinstance(y, Iterator) else y
    labels = np.asarray(materialized)
    # In a string array, NumPy would convert NaN to the label "nan".
    values = np.asarray(materialized, object) if labels.dtype.kind == "U" else labels.astype(object)
    for index, label in enumerate(values.ravel()):
        if _is_missing(label):
            raise ValueError(f"label {index} is missing: got {label} (None, NaN or NA)")
    if labels.dtype.kind == "T" or not all(isinstance(label, str) for label in values.flat):
        # scikit-learn rejects StringDType arrays and object arrays of numbers.
        labels = np.array(labels.tolist()) if labels.dtype.kind in "OT" else labels
    labels = column_or_1d(labels, warn=True)
    if count is not None and (len(labels) != count or count == 0):
        raise ValueError(
            "expected at least one image and one label per image, got "
            f"{format_count(count, 'image')} and {format_count(len(labels), 'label')}"
        )
    return np.asarray(labels)


def _is_missing(label: Any) -> bool:
    # `NaN != NaN` is True, and `pd.NA != pd.NA` is `pd.NA`.
    differs = label != label
    return label is None or not isinstance(differs, bool | np.bool_) or bool(differs)
