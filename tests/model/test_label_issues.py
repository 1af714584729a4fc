"""The evidence that `suspects_` requires."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scenerec_rs as sr
from scenerec_rs.classifiers.calibration import OutOfFold
from scenerec_rs.model.label_issues import find_label_issues
from scipy.special import softmax


def find_issues(probabilities, targets):
    """Rows of `probabilities` after `len(targets)` are augmented samples."""
    rows = np.arange(len(probabilities))
    classifier = SimpleNamespace(
        out_of_fold_=OutOfFold(rows, np.log(np.clip(probabilities, 1e-9, 1))),
        compute_probabilities=partial(softmax, axis=1),
    )
    return find_label_issues(classifier, np.asarray(targets), 100 + rows)


def test_issues_meet_both_thresholds_and_are_sorted_by_probability():
    targets = np.r_[[0] * 5, np.arange(40) % 4]
    candidates = [
        [0.01, 0.45, 0.27, 0.27],
        [0.01, 0.35, 0.32, 0.32],  # Probability below 0.4.
        [0.10, 0.90, 0.00, 0.00],  # Odds below 10.
        [0.08, 0.00, 0.92, 0.00],
        [0.99, 0.01, 0.00, 0.00],
    ]
    augmented = [[0, 0, 0, 1]]
    issues = find_issues(np.vstack([candidates, np.eye(4)[targets[5:]], augmented]), targets)
    np.testing.assert_allclose(issues, [[103, 0, 2, 0.92], [100, 0, 1, 0.45]], atol=1e-6)


@pytest.mark.parametrize(
    ("class_count", "error_count", "expected_count"),
    [(2, 24, 24), (2, 26, 0), (10, 44, 44), (10, 46, 0)],
)
def test_accuracy_must_be_halfway_from_chance_to_1(class_count, error_count, expected_count):
    targets = np.arange(100) % class_count
    predicted = (targets + (np.arange(100) < error_count)) % class_count
    assert len(find_issues(np.eye(class_count)[predicted], targets)) == expected_count


def test_always_predicting_the_majority_class_gives_no_issues():
    assert find_issues([[1, 0]] * 100, [0] * 95 + [1] * 5).shape == (0, 4)


@pytest.mark.parametrize("classifier", ["svm", "knn"])
def test_only_changed_labels_are_listed(random, classifier):
    labels = np.arange(120) % 3
    patterns = random.integers(200, size=(3, 16, 16))
    images = list((patterns[labels] + random.integers(50, size=(120, 16, 16))).astype(np.uint8))
    model, groups = sr.SceneClassifier(sr.TinyImage(), classifier), np.arange(120)
    assert model.fit(images, labels, groups).suspects_ == []
    labels[[3, 100]] = 2
    issues = model.fit(images, labels, groups).suspects_
    assert {issue[:3] for issue in issues} == {(3, 2, 0), (100, 2, 1)}
    assert model.fit(images, random.permutation(labels), groups).suspects_ == []
