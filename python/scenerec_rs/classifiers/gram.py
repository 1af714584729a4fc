"""One-vs-all SVMs on a Gram matrix, computed once and reused for every class, fold and C.

The solver is that of Chang and Lin, "LIBSVM: a library for support vector machines", TIST 2011.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from .._base.checks import Floats, resolve_thread_count
from .._base.threads import map_in_threads, run_uninterruptible
from .calibration import MIN_LOSS_DECREASE, Calibration, Scores, Targets, assign_folds, calibrate

_FOLD_COUNT = 4
# Initial value, step factor and bounds of the search for C, in units of 1 / variance.
_INITIAL_C, _C_FACTOR, _C_BOUNDS = 4.0, 4.0, (0.05, 300.0)
# In high dimensions, much of the Gram diagonal is noise that test samples do not share. The search
# tries subtracting this fraction of the centred diagonal.
_DIAGONAL_DISCOUNT = 0.35
_MAX_ITERATIONS_PER_SAMPLE = 200
# libsvm's tolerance for the final fit, and for the folds, which only select C and calibrate.
_TOLERANCE, _FOLD_TOLERANCE = 3e-3, 5e-2
# Multiplications per matrix product; Ctrl-C is handled between products.
_MAX_BLOCK_MULTIPLICATIONS = 1 << 33
# Each thread holds two Gram matrices.
_MAX_GRAM_THREADS = 8


class DualSolution(NamedTuple):
    """A row of dual coefficients and an intercept for each class."""

    duals: Scores
    intercepts: Scores


def map_centered_blocks(
    function: Callable[[Floats], Floats], features: Floats, mean: Floats, n_jobs: int | None
) -> Iterator[Floats]:
    """Map `function` over column blocks of `features - mean`, centred for float32 precision."""
    width = max(256, min(4096, _MAX_BLOCK_MULTIPLICATIONS // len(features) ** 2))
    spans = [slice(start, start + width) for start in range(0, features.shape[1], width)]
    thread_count = min(resolve_thread_count(n_jobs), _MAX_GRAM_THREADS)
    return map_in_threads(
        lambda span, _: function(features[:, span] - mean[span]), spans, thread_count
    )


def compute_linear_gram(features: Floats, mean: Floats, n_jobs: int | None = 1) -> Scores:
    gram = np.zeros((len(features), len(features)))
    for product in map_centered_blocks(lambda block: block @ block.T, features, mean, n_jobs):
        gram += product
    return gram


def center_gram(gram: Floats | Scores) -> Scores:
    """Centre `gram` in place, as libsvm's cache is float32. Return the original row means."""
    means = gram.mean(axis=1)
    gram -= means
    gram -= (means - means.mean())[:, None]
    return np.asarray(means)


class GramSolver:
    def __init__(
        self, gram: Scores, targets: Targets, groups: Targets, thread_count: int, balance: bool
    ) -> None:
        """Take ownership of `gram` and scale it in place to unit sample variance."""
        variance = float(np.diag(gram).mean() - gram.mean())
        self.variance = variance if variance > 1e-30 else 1.0
        gram /= self.variance
        self.gram, self.targets, self.thread_count = gram, targets, thread_count
        self.balance, self.folds = balance, assign_folds(targets, _FOLD_COUNT, groups=groups)
        self.class_count = int(targets.max()) + 1

    def fit(self, C: float) -> DualSolution:
        duals, intercepts = self._solve_duals(
            self.gram, self.targets, C * self.variance, _TOLERANCE
        )
        return DualSolution(duals / self.variance, intercepts)

    def search_c(self) -> tuple[float, Calibration]:
        """Return the C that minimises the out-of-fold log loss (by greedy search), calibrated."""
        best_c = initial_c = _INITIAL_C / self.variance
        result, is_hard_margin = self.cross_validate(best_c)
        for factor in (_C_FACTOR, 1 / _C_FACTOR):
            # A hard-margin solution is the same for any larger C; a smaller C rarely helps.
            while (
                not is_hard_margin and _C_BOUNDS[0] < best_c * factor * self.variance < _C_BOUNDS[1]
            ):
                trial, trial_is_hard_margin = self.cross_validate(best_c * factor)
                if trial.loss > result.loss - MIN_LOSS_DECREASE:
                    break
                best_c, result, is_hard_margin = best_c * factor, trial, trial_is_hard_margin
            if best_c != initial_c:
                break
        return best_c, self._try_discount(best_c, result) if is_hard_margin else result

    def _try_discount(self, C: float, baseline: Calibration) -> Calibration:
        """Discount the diagonal of `self.gram` in place if that lowers the log loss."""
        diagonal, means = self.gram.diagonal().copy(), self.gram.mean(axis=1)
        centered = diagonal - 2 * means + means.mean()
        np.fill_diagonal(self.gram, diagonal - _DIAGONAL_DISCOUNT * centered)
        trial = self.cross_validate(C)[0]
        if trial.loss < baseline.loss:
            return trial
        np.fill_diagonal(self.gram, diagonal)
        return baseline

    def cross_validate(self, C: float) -> tuple[Calibration, bool]:
        """Return the out-of-fold calibration, and whether every dual is below its bound."""
        folds, bound, is_hard_margin = self.folds, C * self.variance, True
        scores = np.zeros((len(folds), self.class_count))
        for fold in np.unique(folds[folds >= 0]):
            train_indices, test_indices = (
                np.flatnonzero(folds != fold),
                np.flatnonzero(folds == fold),
            )
            duals, intercepts = self._solve_duals(
                self._copy_submatrix(train_indices, train_indices),
                self.targets[train_indices],
                bound,
                _FOLD_TOLERANCE,
            )
            scores[test_indices] = (
                self._copy_submatrix(test_indices, train_indices) @ duals.T + intercepts
            )
            is_hard_margin &= bool(np.abs(duals).max() < bound)
        test_indices = np.flatnonzero(folds >= 0)
        return calibrate(
            scores[test_indices], self.targets, test_indices, self.balance
        ), is_hard_margin

    def _copy_submatrix(self, rows: Targets, columns: Targets) -> Scores:
        """Copy row by row, so that Ctrl-C is handled promptly."""
        submatrix = np.empty((len(rows), len(columns)))
        for row, out in zip(rows, submatrix, strict=True):
            self.gram[row].take(columns, out=out, mode="clip")
        return submatrix

    def _solve_duals(
        self, gram: Scores, targets: Targets, C: float, tolerance: float
    ) -> DualSolution:
        # Imported lazily: it is slow, and the least-squares solver does not need it.
        from sklearn.svm import SVC

        duals, intercepts = np.zeros((self.class_count, len(gram))), np.zeros(self.class_count)

        def fit_class(label: int) -> None:
            # `tol` is absolute, and the scores scale with C when C is small.
            limits = {
                "tol": tolerance * min(C, 1),
                "max_iter": _MAX_ITERATIONS_PER_SAMPLE * len(gram),
            }
            svm = SVC(kernel="precomputed", C=C, random_state=0, **limits)
            with config_context(assume_finite=True, skip_parameter_validation=True):
                svm.fit(gram, targets == label)
            duals[label, svm.support_], intercepts[label] = svm.dual_coef_[0], svm.intercept_[0]

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            run_uninterruptible(
                fit_class, list(range(self.class_count == 2, self.class_count)), self.thread_count
            )
        if self.class_count == 2:
            duals[0], intercepts[0] = -duals[1], -intercepts[1]
        return DualSolution(duals, intercepts)
