"""Base class of the built-in classifiers: validation, label encoding and probabilities."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import _core
from .._base.checks import Floats
from .._base.estimator import Estimator
from .._base.labels import as_labels
from .._base.named_arrays import Arrays
from .._base.text import format_count
from .._base.threads import limit_blas_threads
from .calibration import OutOfFold, Scores, Targets
from .disk_rows import Rows
from .softmax import softmax

_VALIDATION_OPTIONS: dict[str, Any] = {"dtype": np.float32, "order": "C"}


class ScoringClassifier(ClassifierMixin, Estimator, ABC):  # type: ignore[misc]
    """Scores each class. Probabilities are `softmax(inverse_temperature_ * scores)`."""

    # Model file key -> fitted attribute. Absent attributes are not saved.
    _SAVED_ATTRIBUTES: ClassVar[dict[str, str]]
    # Parameters that must not change after `fit`.
    _FIT_PARAMETERS: ClassVar[tuple[str, ...]] = ()
    inverse_temperature_: float
    # Set by training; not saved.
    out_of_fold_: OutOfFold
    n_jobs: int | None

    @abstractmethod
    def check_settings(self) -> None: ...

    @abstractmethod
    def train_on_array(self, features: Floats, targets: Targets, groups: Targets) -> None:
        """Fit to class indices `targets`. Samples with the same `groups` value share a fold."""

    @abstractmethod
    def compute_scores(self, features: Floats) -> Scores: ...

    def compute_smooth_scores(self, features: Floats) -> Scores:
        """Return scores that are continuous in `features`, for heat maps."""
        return self.compute_scores(features)

    def check_sample_count(self, sample_count: int) -> None:
        """Raise ValueError if `sample_count` exceeds the solver's limit."""

    def uses_streaming(self, n_samples: int, n_features: int) -> bool:
        """Return whether a training set of this shape is read in batches by `fit_rows`."""
        return False

    def train_on_rows(self, rows: Rows, targets: Targets, groups: Targets) -> None:
        """Like `train_on_array`. A streaming classifier overrides this to read in batches."""
        self.train_on_array(
            rows if isinstance(rows, np.ndarray) else rows[np.arange(len(targets))], targets, groups
        )

    def fit_rows(self, rows: Rows, labels: NDArray[Any], groups: Targets | None = None) -> Self:
        """Fit to `rows`, which may be on disk, and their `labels`."""
        self.check_settings()
        if len(labels) != rows.shape[0]:
            raise ValueError(
                f"got {format_count(rows.shape[0], 'row')} and {format_count(len(labels), 'label')}"
            )
        self.classes_, targets = encode_labels(labels)
        self.n_features_in_ = rows.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        with limit_blas_threads():
            self.train_on_rows(rows, targets, np.arange(len(targets)) if groups is None else groups)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to feature vectors and their labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Feature vectors.
        y : array-like of shape (n_samples,)
            Labels, of at least two classes.

        Returns
        -------
        self
            The fitted classifier.
        """
        self.check_settings()
        X, y = validate_data(self, X, as_labels(y), **_VALIDATION_OPTIONS)
        self.classes_, targets = encode_labels(y)
        with limit_blas_threads():
            self.train_on_array(_check_magnitude(X), targets, np.arange(len(targets)))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict a label for each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Feature vectors.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        class_indices = self._validate_and_score(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_proba(self, X: Any) -> Scores:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Feature vectors.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        return self.compute_probabilities(self._validate_and_score(X))

    def _validate_and_score(self, X: Any) -> Scores:
        check_is_fitted(self)
        features = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        return self.compute_scores(_check_magnitude(features))

    def compute_probabilities(self, scores: Scores) -> Scores:
        return softmax(self.inverse_temperature_ * scores, axis=1)

    def to_arrays(self) -> Arrays:
        self._check_fit_parameters()
        return {
            key: np.asarray(vars(self)[name])
            for key, name in self._SAVED_ATTRIBUTES.items()
            if name in vars(self)
        }

    def restore(self, arrays: Arrays, classes: NDArray[Any], feature_count: int) -> None:
        self.check_settings()
        self._reset_fit()
        for key in arrays.keys() & self._SAVED_ATTRIBUTES.keys():
            setattr(
                self,
                self._SAVED_ATTRIBUTES[key],
                arrays[key] if arrays[key].ndim else arrays[key].item(),
            )
        self.classes_, self.n_features_in_ = classes, feature_count

    def _reset_fit(self) -> None:
        """Delete the fitted attributes and record the current `_FIT_PARAMETERS` values."""
        for name in self._SAVED_ATTRIBUTES.values():
            self.__dict__.pop(name, None)
        self._fitted_parameters = {name: getattr(self, name) for name in self._FIT_PARAMETERS}

    def _check_fit_parameters(self) -> None:
        check_is_fitted(self, "inverse_temperature_")
        for name, fitted_value in self._fitted_parameters.items():
            if getattr(self, name) != fitted_value:
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, but this {type(self).__name__} was "
                    f"fitted with {name}={fitted_value!r}; fit again, or restore that value"
                )


def _check_magnitude(features: Floats) -> Floats:
    """Reject values above `MAX_MAGNITUDE`, whose squares overflow float32 sums."""
    if max(features.max(), -features.min()) > _core.MAX_MAGNITUDE:
        row, column = np.unravel_index(np.abs(features).argmax(), features.shape)
        raise ValueError(
            f"X[{row}, {column}] is {features[row, column]:g}, above the magnitude limit of "
            f"{_core.MAX_MAGNITUDE:g}; scale the features"
        )
    return features


def encode_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], Targets]:
    """Return the sorted classes and each label's index into them."""
    check_classification_targets(labels)
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"training requires two classes or more, got one class: {classes.tolist()}"
        )
    return classes, targets
