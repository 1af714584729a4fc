"""Detection of mislabelled training images from out-of-fold probabilities."""

from typing import Any, NamedTuple

import numpy as np

from ..classifiers.calibration import Scores, Targets

_MAX_ISSUE_COUNT = 1000
# Minimum probability of the suggested class, and its minimum ratio to the label's probability.
_MIN_PROBABILITY, _MIN_ODDS = 0.4, 10.0
# Minimum out-of-fold balanced accuracy, rescaled so that chance is 0. Below it, a confident
# disagreement with a label is more likely an error of the model.
_MIN_ADJUSTED_ACCURACY = 0.5


class LabelIssue(NamedTuple):
    """The training image at index `image` has `label`, but is `suggested` with `probability`."""

    image: int
    label: Any
    suggested: Any
    probability: float


def find_label_issues(classifier: Any, targets: Targets, sources: Targets) -> Scores:
    """Return rows of (image index, target, suggested target, probability), most probable first.

    `sources` maps the classifier's rows to image indices. Rows after `len(targets)` are augmented
    samples, which are ignored.
    """
    out_of_fold = getattr(classifier, "out_of_fold_", None)
    if out_of_fold is None or not (is_image := out_of_fold.rows < len(targets)).any():
        return np.empty((0, 4))
    rows = out_of_fold.rows[is_image]
    probabilities = classifier.compute_probabilities(out_of_fold.scores[is_image])
    targets, suggested = targets[rows], probabilities.argmax(axis=1)
    confidences, chance = probabilities.max(axis=1), 1 / probabilities.shape[1]
    accuracy = np.average(suggested == targets, weights=1 / np.bincount(targets)[targets])
    if (accuracy - chance) / (1 - chance) < _MIN_ADJUSTED_ACCURACY:
        return np.empty((0, 4))
    label_probabilities = probabilities[np.arange(len(rows)), targets]
    is_issue = confidences >= np.maximum(_MIN_PROBABILITY, _MIN_ODDS * label_probabilities)
    issues = np.column_stack([sources[rows], targets, suggested, confidences])[is_issue]
    return np.asarray(issues[np.argsort(-issues[:, 3], kind="stable")[:_MAX_ISSUE_COUNT]])
