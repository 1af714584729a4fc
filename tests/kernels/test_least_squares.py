import naive
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scenerec_rs.classifiers import least_squares
from scenerec_rs.classifiers.calibration import assign_folds


@given(
    groups_per_class=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    max_group_size=st.integers(1, 4),
    width=st.integers(2, 80),
    ridge=st.sampled_from([0.05, 0.4, 10]),
)
def test_out_of_fold_scores_match_refitting(groups_per_class, max_group_size, width, ridge):
    random, counts = np.random.default_rng(width), np.array([2, *groups_per_class])
    classes = np.repeat(np.arange(len(counts)), counts)
    sizes = random.integers(1, max_group_size + 1, len(classes))
    groups = random.permutation(np.repeat(np.arange(len(classes)), sizes))
    targets = classes[groups]
    X = random.normal(size=(len(counts), width))[targets] + random.normal(size=(len(groups), width))
    X -= X.mean(axis=0)
    one_vs_rest = 2 * np.eye(len(counts))[targets] - 1

    solution = least_squares.solve(X @ X.T, targets, groups, ridge, balance=False)
    fitted = X @ X.T @ solution.duals.T + solution.intercepts
    np.testing.assert_allclose(
        fitted, naive.compute_ridge_scores(X, one_vs_rest, 1 / solution.C, X), atol=2e-3
    )
    rows, scores = solution.calibration.out_of_fold
    np.testing.assert_array_equal(rows, np.flatnonzero(counts[targets] > 1))
    # With 2 to 4 groups per class, each fold contains one group of every class.
    fold_count = len(classes) // len(counts)
    folds = assign_folds(targets, fold_count, groups=groups) if 2 <= fold_count <= 4 else groups
    for row, row_scores in zip(rows, scores, strict=True):
        is_train = (folds != folds[row]) | (counts[targets] == 1)
        expected = naive.compute_ridge_scores(
            X[is_train], one_vs_rest[is_train], 1 / solution.C, X[row]
        )
        np.testing.assert_allclose(row_scores, expected, atol=2e-3)
