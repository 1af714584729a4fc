"""Sample groups, which cross-validation never splits across folds."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.errors import DataWarning
from .._base.labels import as_labels
from ..classifiers.calibration import Targets, can_be_held_out
from ..datasets.dominant_groups import describe_dominant_groups, find_dominant_group_members


def number_groups(groups: Any, count: int) -> Targets:
    """Encode `count` group IDs of any type as consecutive integers from 0."""
    if isinstance(groups, str) or not np.iterable(groups) or np.ndim(groups := list(groups)) != 1:
        raise ValueError("groups must be one number or name for each image")
    try:
        group_ids = as_labels(groups, count)
    except ValueError as error:
        raise ValueError(f"groups: {str(error).replace('label', 'group')}") from None
    return np.unique_inverse(group_ids).inverse_indices


def validate_groups(groups: Any, targets: Targets) -> Targets:
    group_indices = number_groups(groups, len(targets))
    if (
        group_indices.max() + 1 < len(group_indices)
        and not can_be_held_out(targets, group_indices).any()
    ):
        message = "every group contains an entire class, so the probabilities are not calibrated"
        warnings.warn(message, DataWarning, stacklevel=3)
    return group_indices


def split_dominant_groups(groups: Targets, labels: NDArray[Any]) -> Targets:
    """Split the duplicate groups that contain the majority of a class into single samples.

    A fold that held out such a group would have too few training samples of its class.
    """
    is_dominant = find_dominant_group_members(labels, groups)
    if not is_dominant.any():
        return groups
    message = (
        f"{describe_dominant_groups(np.unique(labels[is_dominant]).tolist())}. These duplicates "
        "span cross-validation folds, so the selected settings and probabilities are too optimistic"
    )
    warnings.warn(message, DataWarning, stacklevel=4)
    is_split = np.isin(groups, groups[is_dominant])
    split_groups = np.where(is_split, len(groups) + np.arange(len(groups)), groups)
    return np.unique_inverse(split_groups).inverse_indices
