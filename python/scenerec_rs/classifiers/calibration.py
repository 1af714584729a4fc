"""Cross-validation folds, and probability calibration on out-of-fold scores.

Platt, "Probabilistic outputs for support vector machines", 1999. One temperature for all classes:
Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks", ICML 2017.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

type Scores = NDArray[np.float64]
type Targets = NDArray[np.intp]

# Prior standard deviation of a class's offset around the trend with log class size, in logits per
# standard deviation of the log sizes.
_OFFSET_PRIOR_STD = 1.2
# A parameter search stops when a step lowers the log loss by less than this.
MIN_LOSS_DECREASE = 0.002
_MAX_SAMPLED_CLASSES = 50
# Maximum score multiplier for a class without out-of-fold samples.
_MAX_GAIN = 10


class OutOfFold(NamedTuple):
    """Indices of training samples, and their scores from models fitted without them."""

    rows: Targets
    scores: Scores


class Calibration(NamedTuple):
    """Calibrated scores are `gains * scores + offsets`; `held_out` holds calibrated scores.

    Probabilities are `softmax(inverse_temperature * calibrated scores)`.
    """

    inverse_temperature: float
    gains: Scores
    offsets: Scores
    loss: float
    out_of_fold: OutOfFold


def can_be_held_out(targets: Targets, groups: Targets) -> NDArray[np.bool_]:
    """Return a sample mask that is False for groups that contain an entire class."""
    class_groups = np.zeros(targets.max(initial=0) + 1, groups.dtype)
    class_groups[targets] = groups
    has_single_group = np.bincount(targets, minlength=len(class_groups)) > 0
    has_single_group[targets[groups != class_groups[targets]]] = False
    return ~np.isin(groups, class_groups[has_single_group])


def assign_folds(
    targets: Targets, fold_count: int, seed: int = 0, groups: Targets | None = None
) -> Targets:
    """Return each sample's stratified fold, constant within a group, or -1 if never held out."""
    groups = np.arange(len(targets)) if groups is None else groups
    _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(first_indices))
    order = shuffled[np.argsort(targets[first_indices][shuffled], kind="stable")]
    folds = np.empty_like(first_indices)
    folds[order] = np.arange(len(first_indices)) % fold_count
    return np.where(can_be_held_out(targets, groups), folds[group_indices], -1)


def sample_stratified(targets: Targets, count: int, seed: int = 0) -> Targets:
    """Return about `count` indices from the largest classes: proportional, with a quota of at least
    8 per class.
    """
    order, class_sizes = np.random.default_rng(seed).permutation(len(targets)), np.bincount(targets)
    classes = np.argsort(-class_sizes, kind="stable")[
        : np.clip(count // 8, 2, _MAX_SAMPLED_CLASSES)
    ]
    quotas = np.maximum(class_sizes[classes] * count // class_sizes[classes].sum(), 8)
    members = (order[targets[order] == label] for label in classes)
    return np.sort(
        np.concatenate([indices[:quota] for indices, quota in zip(members, quotas, strict=True)])
    )


def calibrate(
    scores: Scores, targets: Targets, test_indices: Targets, balance: bool
) -> Calibration:
    """Calibrate on `scores`, the out-of-fold scores of the samples `test_indices` of `targets`.

    With `balance`, classes are weighted equally and each gets an offset. Otherwise, in high
    dimensions, a large class outscores small classes on their samples.
    """
    gains, shifts = np.ones(scores.shape[1]), np.zeros(scores.shape[1])
    class_sizes: NDArray[Any] = np.bincount(targets)
    is_tested = np.bincount(targets[test_indices], minlength=len(class_sizes)) > 0
    if balance and is_tested.sum() >= 2 and not is_tested.all():
        # A class without out-of-fold samples is rescaled so that its scores on the other classes'
        # samples have the median mean and standard deviation.
        negative_scores = np.ma.array(
            scores, mask=targets[test_indices, None] == np.arange(len(class_sizes))
        )
        means, stds = negative_scores.mean(axis=0).data, negative_scores.std(axis=0).data + 1e-12
        gains = np.where(is_tested, 1, np.median(stds[is_tested]) / stds).clip(1, _MAX_GAIN)
        shifts = np.where(is_tested, 0, np.median(means[is_tested]) - gains * means)
        class_sizes = np.where(is_tested, class_sizes, np.median(class_sizes[is_tested]))
    scores = scores * gains + shifts
    inverse_temperature, offsets, loss = _minimize_log_loss(
        scores, targets[test_indices], class_sizes if balance else None
    )
    offsets = np.where(is_tested, offsets, np.median(offsets[is_tested]) if is_tested.any() else 0)
    return Calibration(
        inverse_temperature,
        gains,
        shifts + offsets,
        loss,
        OutOfFold(test_indices, scores + offsets),
    )


def _minimize_log_loss(
    scores: Scores, targets: Targets, class_sizes: Targets | None
) -> tuple[float, Scores, float]:
    """Return the inverse temperature and offsets that minimise the log loss, and that loss.

    Platt's label smoothing prevents overconfidence when there are few samples.
    """
    sample_count, class_count = scores.shape
    score_range = float(np.ptp(scores, axis=1).mean()) if sample_count else 0.0
    if score_range < 1e-12:
        return 1.0, np.zeros(class_count), float(np.log(class_count))
    weights = np.ones(sample_count) if class_sizes is None else 1 / np.bincount(targets)[targets]
    weights /= weights.sum()
    effective_count = 1 / (weights @ weights)
    rarity = (
        np.zeros(class_count) if class_sizes is None else np.log(class_sizes.max() / class_sizes)
    )
    offset_std, scaled, smoothing = (
        _OFFSET_PRIOR_STD * rarity.std(),
        scores / score_range,
        2 / (effective_count + 2),
    )
    smoothed_targets = (1 - smoothing) * (
        targets[:, None] == np.arange(class_count)
    ) + smoothing / class_count

    def compute_offsets(parameters: Scores) -> Scores:
        return np.asarray(parameters[1] * rarity + offset_std * parameters[2:])

    def compute_loss_and_gradient(parameters: Scores) -> tuple[float, Scores]:
        log_probabilities, deviations = (
            scipy.special.log_softmax(parameters[0] * scaled + compute_offsets(parameters), axis=1),
            parameters[2:],
        )
        errors = weights[:, None] * (np.exp(log_probabilities) - smoothed_targets)
        offset_gradients = errors.sum(axis=0)
        loss = deviations @ deviations / (2 * effective_count) - weights @ (
            smoothed_targets * log_probabilities
        ).sum(axis=1)
        return loss, np.r_[
            (errors * scaled).sum(),
            offset_gradients @ rarity,
            offset_std * offset_gradients + deviations / effective_count,
        ]

    bounds = [(0.05, 400), (0, None), *[(None, None)] * class_count]
    result = scipy.optimize.minimize(
        compute_loss_and_gradient, np.r_[3, np.zeros(1 + class_count)], jac=True, bounds=bounds
    )
    inverse_temperature, offsets = float(result.x[0]) / score_range, compute_offsets(result.x)
    # Scale the offsets down so that they do not dominate uninformative scores.
    return (
        inverse_temperature,
        (offsets - offsets.mean()) / max(inverse_temperature, 1 / score_range),
        float(result.fun),
    )
