"""Seeded, stratified splitting."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from .._base.checks import check_integer, check_number
from .._base.errors import DataWarning, SettingError

_DEFAULT_TEST_FRACTION = 0.25


def check_split_options(
    test_fraction: float | None, train_per_class: int | None
) -> tuple[float, int | None]:
    fraction = _DEFAULT_TEST_FRACTION if test_fraction is None else test_fraction
    if check_number("test_fraction", fraction, allow_zero=True) >= 1:
        raise SettingError("test_fraction", f"must be below 1, got {test_fraction!r}")
    count = None if train_per_class is None else check_integer("train_per_class", train_per_class)
    return fraction, count


def make_test_mask(
    labels: Sequence[str],
    groups: Sequence[Hashable] | None = None,
    *,
    fraction: float,
    train_per_class: int | None = None,
    seed: int,
) -> NDArray[np.bool_]:
    """Return the test set mask: `fraction` of each class, or all but `train_per_class` images.

    Every class keeps at least one training image. Groups are never divided, so with `groups` the
    counts are approximate.
    """
    indices_by_label = defaultdict(list)
    for index, label in enumerate(labels):
        indices_by_label[label].append(index)
    target_counts = {}
    for label, indices in indices_by_label.items():
        train_count = train_per_class or len(indices) - max(
            round(len(indices) * fraction), fraction > 0
        )
        target_counts[label] = max(len(indices) - max(train_count, 1), 0)
    random, is_test = np.random.default_rng(seed), np.zeros(len(labels), bool)
    # Groups are visited in the order of the per-image permutation, so a few groups change the split
    # only slightly.
    ranks = np.zeros(len(labels))
    for label, indices in sorted(indices_by_label.items()):
        permutation = random.permutation(indices)[::-1]
        is_test[permutation[: target_counts[label]]] = True
        ranks[permutation] = (np.arange(len(permutation)) + 0.5) / len(permutation)
    if groups is None:
        return is_test
    selected = _select_test_groups(labels, groups, target_counts, ranks.tolist())
    return np.array([group in selected for group in groups], bool)


def warn_about_untested_classes(
    labels: Sequence[str], is_test: NDArray[np.bool_], *, is_grouped: bool
) -> None:
    untested = sorted(set(labels) - set(compress(labels, is_test)))
    if untested and (is_test.any() or is_grouped):
        subject = f"classes {untested} have" if untested[1:] else f"class {untested[0]!r} has"
        unit = "groups" if is_grouped else "images"
        message = f"the {subject} too few {unit} for a test set and will not be scored"
        warnings.warn(message, DataWarning, stacklevel=3)


def _select_test_groups(
    labels: Sequence[str],
    groups: Sequence[Hashable],
    target_counts: dict[str, int],
    ranks: list[float],
) -> set[Hashable]:
    """Greedily select groups, in order of `ranks`, to approach `target_counts`."""
    label_counts: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for label, group in zip(labels, groups, strict=True):
        label_counts[group][label] += 1
    class_sizes, test_counts = Counter(labels), Counter[str]()
    order = sorted(label_counts, key=dict(zip(groups, ranks, strict=True)).__getitem__)
    selected: set[Hashable] = set()

    def select_group(group: Hashable) -> None:
        if all(
            test_counts[label] + count < class_sizes[label]
            for label, count in label_counts[group].items()
        ):
            selected.add(group)
            test_counts.update(label_counts[group])

    for group in order:
        # The change in the sum of squared count errors, each relative to its class size.
        change = sum(
            count
            * (count + 2 * (test_counts[label] - target_counts[label]))
            / class_sizes[label] ** 2
            for label, count in label_counts[group].items()
        )
        if change < 0:
            select_group(group)
    # A class that still has no test image gets its smallest group, even if that exceeds the target.
    for group in sorted(order, key=lambda group: label_counts[group].total()):
        if any(target_counts[label] and not test_counts[label] for label in label_counts[group]):
            select_group(group)
    return selected
