"""Detection of classes that are dominated by one group of near-duplicates."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .names import format_examples

# A class with more than this fraction of its images in one group cannot be split representatively.
_MAX_GROUP_FRACTION = 2 / 3


def find_dominant_group_members(
    labels: Sequence[Hashable] | NDArray[Any], groups: Any
) -> NDArray[np.bool_]:
    """Return a mask of the images whose group contains over `_MAX_GROUP_FRACTION` of its class."""
    targets = np.unique_inverse(np.asarray(labels)).inverse_indices
    _, pair_indices, counts = np.unique(
        [targets, groups], axis=1, return_inverse=True, return_counts=True
    )
    group_sizes = counts[pair_indices.ravel()]
    return np.asarray(
        (group_sizes > 1) & (group_sizes > _MAX_GROUP_FRACTION * np.bincount(targets)[targets])
    )


def describe_dominant_groups(classes: Sequence[object]) -> str:
    names = format_examples([repr(name) for name in classes])
    return f"most images of {names} are near-duplicates of each other, as from a fixed camera"
