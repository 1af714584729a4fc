"""The one-vs-all support vector machine.

Cortes and Vapnik, "Support-vector networks", Machine Learning 1995; Rifkin and Klautau, "In defense
of one-vs-all classification", JMLR 2004.
"""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, check_boolean, check_choice, check_number, resolve_thread_count
from .._base.errors import SettingError
from ..storage.byte_weights import round_to_bytes
from ..storage.registry import register
from . import least_squares
from .base import ScoringClassifier, encode_labels
from .calibration import Scores, Targets
from .disk_rows import Rows
from .gram import GramSolver, center_gram, compute_linear_gram, map_centered_blocks
from .kernels import compute_histogram_kernel, is_ill_conditioned
from .linear import StreamingSvm, compute_float64_products, compute_linear_scores, needs_centering
from .quantized_rows import QuantizedRows

KERNELS = ("linear", "chi2", "intersection")
# Above this many samples, or bytes of features, a linear SVM uses the streaming solver.
MAX_GRAM_SAMPLES = 4000
MEMORY_BUDGET = 2_000_000_000
# Sample limit for non-linear kernels.
MAX_KERNEL_SAMPLES = 20_000
# With at least this many features, in total and per sample, nearly all samples are support vectors.
_MIN_WIDE_FEATURES, _MIN_WIDE_FEATURES_PER_SAMPLE = 4096, 2


@register("Svm")
class Svm(ScoringClassifier):
    """One-vs-all support vector machine with calibrated probabilities.

    Parameters
    ----------
    C : float or None, default=None
        Weight of the summed hinge loss. If `C` and `lam` are both None, it is selected by
        cross-validation on the training set.
    lam : float or None, default=None
        VLFeat's lambda, as an alternative to `C`: C = 1 / (lam * n_samples).
    kernel : {"linear", "chi2", "intersection"}, default="linear"
        "chi2" and "intersection" require non-negative features, such as histograms, and at most
        20,000 samples. With "linear", more than 4,000 samples or 2 GB of features are trained in
        batches by a streaming solver.
    loss : {"auto", "hinge"}, default="auto"
        "auto" uses the squared loss, which is faster and as accurate, if the kernel is linear,
        `C` and `lam` are None, and n_features >= max(4096, 2 * n_samples). Otherwise, and in the
        streaming solver, it uses the hinge loss.
    balance : bool, default=True
        Shift the intercepts so that classes of unequal size have equal priors.
    n_jobs : int or None, default=-1
        Number of threads; -1 uses every core. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    n_features_in_ : int
        Number of features seen in `fit`.
    C_ : float
        The fitted model's C. Absent if the streaming solver was used.
    coef_ : ndarray of shape (n_classes, n_features)
        Weights. Linear kernel only.
    support_vectors_ : ndarray of shape (n_support_vectors, n_features)
        Support vectors of all classes. Non-linear kernels only.
    dual_coef_ : ndarray of shape (n_classes, n_support_vectors)
        Dual coefficients. Non-linear kernels only.
    intercept_ : ndarray of shape (n_classes,)
        Constant term of each class's score.
    """

    _SAVED_ATTRIBUTES: ClassVar = {
        "C_": "C_",
        "coef_": "coef_",
        "center_": "center_",
        "support_vectors_": "support_vectors_",
        "dual_coef_": "dual_coef_",
        "intercept_": "intercept_",
        "sharpness_": "inverse_temperature_",
    }
    _FIT_PARAMETERS = ("kernel", "C", "lam", "loss", "balance")

    def __init__(
        self,
        C: float | None = None,
        *,
        lam: float | None = None,
        kernel: str = "linear",
        loss: str = "auto",
        balance: bool = True,
        n_jobs: int | None = -1,
    ) -> None:
        self.C = C
        self.lam = lam
        self.kernel = kernel
        self.loss = loss
        self.balance = balance
        self.n_jobs = n_jobs

    def decision_function(self, X: Any) -> Scores:
        """Compute each class's score.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Feature vectors.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, only the score of `classes_[1]`.
        """
        scores = self._validate_and_score(X)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def check_settings(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        check_choice("loss", self.loss, ("auto", "hinge"))
        check_boolean("balance", self.balance)
        if self.C is not None and self.lam is not None:
            raise SettingError(
                "lam", f"is an alternative to C: set one, not both; got C={self.C!r}"
            )
        self._resolve_c(1)

    def _resolve_c(self, sample_count: int) -> float | None:
        if self.C is None and self.lam is None:
            return None
        C = (
            check_number("C", self.C)
            if self.lam is None
            else 1 / check_number("lam", self.lam) / sample_count
        )
        # Values outside these bounds only add rounding error.
        return min(max(C, 1e-15), 1e15)

    def uses_streaming(self, n_samples: int, n_features: int) -> bool:
        is_large = n_samples > MAX_GRAM_SAMPLES or 4 * n_samples * n_features > MEMORY_BUDGET
        return is_large and self.kernel == "linear"

    def uses_least_squares(self, n_samples: int, n_features: int) -> bool:
        is_wide = n_features >= max(_MIN_WIDE_FEATURES, _MIN_WIDE_FEATURES_PER_SAMPLE * n_samples)
        is_auto = self.loss == "auto" and self.C is None and self.lam is None
        return is_wide and is_auto and self.kernel == "linear"

    def train_on_array(self, features: Floats, targets: Targets, groups: Targets) -> None:
        if self.uses_streaming(*features.shape):
            return self.train_on_rows(features, targets, groups)
        self.check_sample_count(len(features))
        if self.kernel == "linear":
            return self._train_linear(features, targets, groups)
        exact = is_ill_conditioned(self.kernel, features)
        gram = compute_histogram_kernel(self.kernel, features, features, self.n_jobs, exact)
        shifts = center_gram(gram) if exact else np.zeros(len(gram))
        duals = self._train_duals(gram, features.shape[1], targets, groups)
        self.intercept_ -= duals @ shifts
        is_support = duals.any(axis=0)
        self.support_vectors_ = features[is_support]
        self.dual_coef_ = np.ascontiguousarray(duals[:, is_support])
        return None

    def fit_gram(
        self, rows: QuantizedRows, gram: Floats, labels: NDArray[Any], groups: Targets
    ) -> Self:
        """Like `fit_rows` for the linear kernel, from the rows' `gram`, which is overwritten."""
        self.classes_, targets = encode_labels(labels)
        self.n_features_in_, row_means = rows.shape[1], center_gram(gram)
        duals = self._train_duals(gram, rows.shape[1], targets, groups)
        duals -= duals.mean(axis=1, keepdims=True)
        self.coef_ = round_to_bytes(rows.combine_rows(np.ascontiguousarray(duals, np.float32)))
        self.intercept_ -= duals @ row_means + compute_float64_products(self.coef_, rows.mean)
        return self

    def _train_linear(self, features: Floats, targets: Targets, groups: Targets) -> None:
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        gram = compute_linear_gram(features, mean, self.n_jobs)
        variance = float(gram.diagonal().mean()) or 1.0
        weights = self._train_duals(gram, len(mean), targets, groups).astype(np.float32)
        self.coef_ = np.hstack([*map_centered_blocks(weights.dot, features, mean, self.n_jobs)])
        self.intercept_ -= compute_float64_products(self.coef_, mean)
        if needs_centering(mean, variance):
            self.center_ = mean

    def _train_duals(
        self, gram: Floats | Scores, feature_count: int, targets: Targets, groups: Targets
    ) -> Scores:
        self._reset_fit()
        C, duals, intercepts, calibration = self._run_solver(gram, feature_count, targets, groups)
        self.C_, self.inverse_temperature_ = C, calibration.inverse_temperature
        self.out_of_fold_ = calibration.out_of_fold
        self.intercept_ = calibration.gains * intercepts + calibration.offsets
        return np.asarray(calibration.gains[:, None] * duals)

    def _run_solver(
        self, gram: Floats | Scores, feature_count: int, targets: Targets, groups: Targets
    ) -> least_squares.Solution:
        C = self._resolve_c(len(gram))
        if self.uses_least_squares(len(gram), feature_count):
            return least_squares.search_ridge(gram, targets, groups, self.balance)
        solver = GramSolver(
            np.asarray(gram, float),
            targets,
            groups,
            resolve_thread_count(self.n_jobs),
            self.balance,
        )
        C, calibration = solver.search_c() if C is None else (C, solver.cross_validate(C)[0])
        return least_squares.Solution(C, *solver.fit(C), calibration)

    def train_on_rows(self, rows: Rows, targets: Targets, groups: Targets) -> None:
        if not self.uses_streaming(*rows.shape):
            return super().train_on_rows(rows, targets, groups)
        self._reset_fit()
        linear = StreamingSvm(
            self._resolve_c(len(targets)), balance=self.balance, n_jobs=self.n_jobs
        )
        linear.train_on_rows(rows, targets, groups)
        self.coef_, self.intercept_ = linear.coef_, linear.intercept_
        self.inverse_temperature_ = linear.inverse_temperature_
        self.out_of_fold_ = linear.out_of_fold_
        if hasattr(linear, "center_"):
            self.center_ = linear.center_
        return None

    def check_sample_count(self, sample_count: int) -> None:
        if self.kernel != "linear" and sample_count > MAX_KERNEL_SAMPLES:
            raise ValueError(
                f"{sample_count:,} samples exceed the limit of {MAX_KERNEL_SAMPLES:,} for "
                f"kernel={self.kernel!r}; use kernel='linear'"
            )

    def compute_scores(self, features: Floats) -> Scores:
        self._check_fit_parameters()
        if self.kernel == "linear":
            center = getattr(self, "center_", None)
            return (
                compute_linear_scores(features, self.coef_, center, self.n_jobs) + self.intercept_
            )
        vectors = self.support_vectors_
        exact = is_ill_conditioned(self.kernel, vectors)
        kernel = compute_histogram_kernel(self.kernel, features, vectors, self.n_jobs, exact)
        return np.asarray(np.einsum("ns,cs->nc", kernel, self.dual_coef_) + self.intercept_)
