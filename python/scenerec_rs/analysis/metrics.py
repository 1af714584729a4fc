"""Classification metrics, computed from a model's predictions on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn import metrics

from .._base.errors import ImageError
from ..classifiers.familiarity import OOD_THRESHOLD
from ..datasets import Dataset, Split
from ..images.reading import get_source_name
from ..model.recognition import find_training_paths
from ..model.scene_classifier import SceneClassifier

_Z_95 = float(ndtri(0.975))
_MAX_LABEL_ISSUES = 100
_COVERAGE_THRESHOLDS = {
    "probability": (0.5, 0.7, 0.8, 0.9, 0.95),
    "familiarity": (0.01, 0.05, 0.1, 0.25, 0.5),
}


class Duplicate(NamedTuple):
    """The index of a test image, and that of the training image that it duplicates."""

    test: int
    train: int


def compute_mean_class_accuracy(y_true: NDArray[np.intp], y_pred: NDArray[np.intp]) -> float:
    """The mean recall of the classes that occur in `y_true`."""
    return float(metrics.recall_score(y_true, y_pred, labels=np.unique(y_true), average="macro"))


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Wilson's 95% score interval (1927). SciPy's requires an integer `sample_size`."""
    correction = _Z_95**2 / sample_size
    center = proportion + correction / 2
    half_width = _Z_95 * ((proportion * (1 - proportion) + correction / 4) / sample_size) ** 0.5
    low, high = (center - half_width) / (1 + correction), (center + half_width) / (1 + correction)
    return max(0, low), min(1, high)


@dataclass(repr=False, eq=False)
class Metrics:
    """`y_true` and `y_pred` index `classes`.

    `scored_indices` lists the `images` that were not skipped. The other arrays are parallel to it.
    """

    model: SceneClassifier
    images: Sequence[Any]
    classes: list[str]
    scored_indices: NDArray[np.intp]
    y_true: NDArray[np.intp]
    y_pred: NDArray[np.intp]
    confidence: NDArray[np.float64]
    # None if the model has no OOD calibration.
    familiarity: NDArray[np.float64] | None
    groups: NDArray[np.intp]
    duplicates: list[Duplicate]
    skipped: list[ImageError]
    train: Split | None
    times: dict[str, float]
    # The fraction of the scored images that reached the backbone. None if the model has none.
    backbone_share: float | None = None
    # Set by the command line, for the report.
    dataset: Dataset | None = None

    @property
    def accuracy(self) -> float:
        """The fraction of the scored images that are classified correctly."""
        return float(metrics.accuracy_score(self.y_true, self.y_pred))

    @property
    def mean_class_accuracy(self) -> float:
        """The mean recall of the classes that have test images (balanced accuracy)."""
        return compute_mean_class_accuracy(self.y_true, self.y_pred)

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for `accuracy`, with each group as one observation."""
        weights = np.ones(len(self.y_true))
        return _compute_wilson_interval(self.accuracy, self._compute_sample_size(weights))

    @property
    def mean_class_accuracy_interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for `mean_class_accuracy`, allowing for groups and class sizes."""
        sample_size = self._compute_sample_size(1 / np.bincount(self.y_true)[self.y_true])
        return _compute_wilson_interval(self.mean_class_accuracy, sample_size)

    def _compute_sample_size(self, weights: NDArray[Any]) -> float:
        """Kish's effective sample size, assuming perfect correlation within a group."""
        return float(weights.sum() ** 2 / np.square(np.bincount(self.groups, weights)).sum())

    @property
    def without_duplicates(self) -> dict[str, float] | None:
        """Both accuracies, excluding `duplicates`. None if every test image is a duplicate."""
        mask = ~np.isin(self.scored_indices, [duplicate.test for duplicate in self.duplicates])
        if not mask.any():
            return None
        y_true, y_pred = self.y_true[mask], self.y_pred[mask]
        return {
            "accuracy": float(metrics.accuracy_score(y_true, y_pred)),
            "mean_class_accuracy": compute_mean_class_accuracy(y_true, y_pred),
        }

    @cached_property
    def confusion(self) -> NDArray[np.intp]:
        """Image counts, with a row per true class and a column per predicted class."""
        labels = np.arange(len(self.classes))
        return np.asarray(metrics.confusion_matrix(self.y_true, self.y_pred, labels=labels))

    @property
    def grouping_warning(self) -> str:
        return self.dataset.grouping.warning if self.dataset and self.dataset.grouping else ""

    @cached_property
    def training_paths(self) -> dict[int, str]:
        """Paths by index in the model's training set, which may differ from `train`."""
        if not self.train or not (
            self.model.suspects_ or self.duplicates or self.model.paths_digest_
        ):
            return {}
        return find_training_paths(self.model, self.train.paths)

    @property
    def rejection_scores(self) -> dict[str, NDArray[np.float64]]:
        """The per-image scores that can be thresholded to reject uncertain predictions."""
        familiarity = {} if self.familiarity is None else {"familiarity": self.familiarity}
        return {"probability": self.confidence} | familiarity

    def compute_coverage(
        self, scores: NDArray[np.float64], threshold: float
    ) -> dict[str, float | None]:
        """The fraction of images with `scores >= threshold`, and the accuracy on them."""
        mask = scores >= threshold
        accuracy = float(np.mean((self.y_true == self.y_pred)[mask])) if mask.any() else None
        return {"threshold": threshold, "kept": float(mask.mean()), "accuracy": accuracy}

    def summary(self) -> dict[str, Any]:
        """Return the results as JSON-serialisable data.

        Returns
        -------
        dict
            The object that ``scenerec evaluate --json`` prints. A precision or recall with a
            zero denominator is None, as is the ``path`` in ``suspects`` if it is unknown.
        """
        familiarity, stage = self.familiarity, self.model.backbone_
        return {
            "accuracy": self.accuracy,
            "accuracy_interval": self.accuracy_interval,
            "mean_class_accuracy": self.mean_class_accuracy,
            "mean_class_accuracy_interval": self.mean_class_accuracy_interval,
            "images": len(self.y_true),
            "groups": len(np.unique(self.groups)),
            "classes": self._compute_class_metrics(),
            "confusion": self.confusion.tolist(),
            "duplicates": [get_source_name(self.images[test], test) for test, _ in self.duplicates],
            "without_duplicates": self.without_duplicates,
            "unfamiliar": None if familiarity is None else int((familiarity < OOD_THRESHOLD).sum()),
            "coverage": {
                name: [self.compute_coverage(scores, value) for value in _COVERAGE_THRESHOLDS[name]]
                for name, scores in self.rejection_scores.items()
            },
            "suspects": [
                {
                    "path": self.training_paths.get(index),
                    "image": index,
                    "label": label,
                    "suggested": suggested,
                    "probability": probability,
                }
                for index, label, suggested, probability in self.model.suspects_[:_MAX_LABEL_ISSUES]
            ],
            "skipped": [{"path": error.source, "reason": error.reason} for error in self.skipped],
            "chosen": self.model.chosen_,
            "backbone": (
                {"name": stage.backbone.name, "weight": stage.weight, "share": self.backbone_share}
                if stage
                else None
            ),
            "seconds": self.times,
            "dataset": self.dataset.summary() if self.dataset else None,
        }

    def _compute_class_metrics(self) -> dict[str, dict[str, Any]]:
        labels = np.arange(len(self.classes))
        precision, recall, _, support = metrics.precision_recall_fscore_support(
            self.y_true, self.y_pred, labels=labels, average=None, zero_division=np.nan
        )
        return {
            name: {
                "precision": None if np.isnan(precision[index]) else float(precision[index]),
                "recall": None if np.isnan(recall[index]) else float(recall[index]),
                "images": int(support[index]),
            }
            for index, name in enumerate(self.classes)
        }
