"""Streaming linear SVM for sets too large for a Gram matrix, and linear model scoring.

It minimises the same objective as `gram`, with the solver in `dual_descent`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base import progress
from .._base.checks import Floats, check_boolean, check_number, resolve_thread_count
from .base import ScoringClassifier
from .calibration import (
    MIN_LOSS_DECREASE,
    Calibration,
    Scores,
    Targets,
    assign_folds,
    calibrate,
    sample_stratified,
)
from .disk_rows import DiskTable, Rows
from .dual_descent import DualDescent, Hyperplanes, split_batches
from .gram import GramSolver, compute_linear_gram
from .kernels import compute_similarities

# The mean and variance come from this many samples.
_STATISTICS_SAMPLES = 2048
# The initial C is selected on a subsample of at most this many rows and values.
_SEARCH_SAMPLES, _SEARCH_VALUES = 1500, 1 << 27
# With noisy labels the best C decreases with the sample count, so these multiples of the initial C
# are tried in order.
_C_FACTORS = (1, 1 / 4, 1 / 16, 1 / 64)
_VALIDATION_SAMPLES = 2000
_SMALL_CLASS_SIZE = 40
# With iterate averaging, two epochs nearly converge. Each of the two training phases runs as many
# epochs as fit in `_PHASE_MULTIPLICATIONS`. Reading a value costs about 64 multiplications.
_PHASE_MULTIPLICATIONS, _EPOCH_BOUNDS, _READ_COST = 8e10, (2, 6), 64
# Features are centred before scoring if their squared mean exceeds this multiple of the variance.
_MAX_MEAN_TO_VARIANCE = 100


class _Trial(NamedTuple):
    """A solver trained without the validation samples, and its calibration on them."""

    C: float
    solver: DualDescent
    calibration: Calibration


class StreamingSvm(ScoringClassifier):
    """One-vs-all linear SVM, trained on one batch of rows at a time.

    Parameters
    ----------
    C : float or None
        The weight of the summed hinge loss. None selects it by validation log loss.
    balance : bool
        As for `Svm`.

    Attributes
    ----------
    C_ : float
    coef_ : array of shape (n_classes, n_features)
    intercept_ : array of shape (n_classes,)
    """

    # Not saved directly: `Svm` copies these attributes.
    _SAVED_ATTRIBUTES: ClassVar = {
        name: name for name in ("C_", "coef_", "center_", "intercept_")
    } | {"sharpness_": "inverse_temperature_"}
    _FIT_PARAMETERS = ("C", "balance")

    def __init__(
        self, C: float | None = None, *, balance: bool = True, n_jobs: int | None = -1
    ) -> None:
        self.C = C
        self.balance = balance
        self.n_jobs = n_jobs

    def check_settings(self) -> None:
        check_boolean("balance", self.balance)
        if self.C is not None:
            check_number("C", self.C)

    def uses_streaming(self, n_samples: int, n_features: int) -> bool:
        return True

    def train_on_array(self, features: Floats, targets: Targets, groups: Targets) -> None:
        self.train_on_rows(features, targets, groups)

    def train_on_rows(self, rows: Rows, targets: Targets, groups: Targets) -> None:
        self._reset_fit()
        is_validation, class_sizes = (
            _select_validation_samples(targets, groups),
            np.bincount(targets),
        )
        train_indices, epoch_count = (
            np.flatnonzero(~is_validation),
            _compute_epoch_count(len(targets), rows.shape[1], len(class_sizes)),
        )
        # Including validation samples in the mean would bias their scores.
        mean, variance = _estimate_moments(rows, train_indices)
        total = None if self.C is None else 2 * epoch_count
        with ExitStack() as files, progress.track_task("Training", total) as advance:

            def run_trial(C: float) -> _Trial:
                duals = files.enter_context(closing(DiskTable(len(targets), len(class_sizes))))
                solver = DualDescent(rows, targets, duals, mean, variance)
                hyperplanes = solver.run(train_indices, C, epoch_count, advance)
                calibration = self._calibrate(
                    hyperplanes, mean, rows, targets, np.flatnonzero(is_validation)
                )
                return _Trial(C, solver, calibration)

            if self.C is None:
                initial_c = self._select_initial_c(rows, targets, groups)
                C, solver, calibration = _select_best_trial(
                    run_trial(initial_c * factor) for factor in _C_FACTORS
                )
            else:
                C, solver, calibration = run_trial(float(self.C))
            coef, intercepts = solver.run(np.arange(len(targets)), C, epoch_count, advance)
        coef *= calibration.gains[:, None]
        self.C_, self.coef_, self.inverse_temperature_ = C, coef, calibration.inverse_temperature
        self.out_of_fold_ = calibration.out_of_fold
        self.intercept_ = (
            calibration.gains * intercepts
            + calibration.offsets
            - compute_float64_products(coef, mean)
        )
        if needs_centering(mean, variance):
            self.center_ = mean

    def compute_scores(self, features: Floats) -> Scores:
        self._check_fit_parameters()
        center = getattr(self, "center_", None)
        return compute_linear_scores(features, self.coef_, center, self.n_jobs) + self.intercept_

    def _select_initial_c(self, rows: Rows, targets: Targets, groups: Targets) -> float:
        """Select C by cross-validation on a subsample of `rows`."""
        subsample = sample_stratified(
            targets, min(_SEARCH_SAMPLES, _SEARCH_VALUES // rows.shape[1])
        )
        features, subsample_targets = (
            rows[subsample],
            np.unique(targets[subsample], return_inverse=True)[1],
        )
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        gram = compute_linear_gram(features, mean, self.n_jobs)
        return GramSolver(
            gram,
            subsample_targets,
            groups[subsample],
            resolve_thread_count(self.n_jobs),
            self.balance,
        ).search_c()[0]

    def _calibrate(
        self,
        hyperplanes: Hyperplanes,
        mean: Floats,
        rows: Rows,
        targets: Targets,
        validation_indices: Targets,
    ) -> Calibration:
        score_batches = [
            (rows[batch] - mean) @ hyperplanes.coef.T
            for batch in split_batches(rows, validation_indices)
        ]
        scores = (
            np.concatenate([np.empty((0, len(hyperplanes.coef))), *score_batches])
            + hyperplanes.intercepts
        )
        return calibrate(scores, targets, validation_indices, self.balance)


def needs_centering(mean: Floats, variance: float) -> bool:
    """Return whether `mean` is so large that float32 products lose significant digits."""
    return float(np.square(mean, dtype=np.float64).sum()) > _MAX_MEAN_TO_VARIANCE * variance


def compute_float64_products(coef: Floats, point: Floats) -> Scores:
    return np.asarray(np.einsum("cf,f->c", coef, point, dtype=np.float64))


def compute_linear_scores(
    features: Floats, coef: Floats, center: Floats | None, n_jobs: int | None
) -> Scores:
    """Return `features @ coef.T`. With `center`, its contribution is summed in float64."""
    if center is None:
        return compute_similarities("linear", features, coef, n_jobs).astype(np.float64)
    return compute_similarities(
        "linear", features - center, coef, n_jobs
    ) + compute_float64_products(coef, center)


def _select_best_trial(trials: Iterator[_Trial]) -> _Trial:
    best = next(trials)
    for trial in trials:
        if trial.calibration.loss > best.calibration.loss - MIN_LOSS_DECREASE:
            break
        best = trial
    return best


def _compute_epoch_count(sample_count: int, feature_count: int, class_count: int) -> int:
    epoch_cost = sample_count * feature_count * (2 * class_count + _READ_COST)
    return int(np.clip(round(_PHASE_MULTIPLICATIONS / epoch_cost), *_EPOCH_BOUNDS))


def _select_validation_samples(targets: Targets, groups: Targets) -> NDArray[np.bool_]:
    """Return the validation mask: at most a tenth of a class, or a quarter of a small class."""
    folds = assign_folds(targets, max(10, len(targets) // _VALIDATION_SAMPLES), groups=groups)
    is_small = np.bincount(targets)[targets] < _SMALL_CLASS_SIZE
    return np.asarray(np.where(is_small, assign_folds(targets, 4, groups=groups), folds) == 0)


def _estimate_moments(rows: Rows, indices: Targets) -> tuple[Floats, float]:
    """Estimate the mean and total variance from a subsample of `rows[indices]`."""
    subsample = np.random.default_rng(0).permutation(indices)[:_STATISTICS_SAMPLES]
    total = np.sum(
        [rows[batch].sum(axis=0, dtype=np.float64) for batch in split_batches(rows, subsample)], 0
    )
    mean, squares = (total / len(subsample)).astype(np.float32), 0.0
    for batch in split_batches(rows, subsample):
        centered = rows[batch] - mean
        squares += float(np.vecdot(centered, centered).sum(dtype=np.float64))
    return mean, squares / len(subsample) if squares > 1e-30 else 1.0
