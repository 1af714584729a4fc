"""Scores, labels and probabilities from any kind of classifier."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats
from ..classifiers.base import ScoringClassifier
from ..classifiers.calibration import Scores
from ..classifiers.softmax import softmax
from ..engine.jobs import Batch


class Predictions(NamedTuple):
    """Predictions for `batch`. `best` is each image's index into `classes_`."""

    batch: Batch
    best: NDArray[np.intp]
    scores: Scores
    probabilities: Scores
    # None if the model has no OOD detector.
    familiarity: Scores | None = None
    # Whether each image reached the backbone. None if the model has none.
    uses_backbone: NDArray[np.bool_] | None = None


def compute_smooth_scores(classifier: Any, features: Floats) -> Scores:
    """Return a score per class, continuous in `features` if `classifier` supports that."""
    if isinstance(classifier, ScoringClassifier):
        return classifier.compute_smooth_scores(features)
    if hasattr(classifier, "predict_proba"):
        probabilities = np.asarray(classifier.predict_proba(features), float)
        return np.asarray(np.log(probabilities.clip(1e-300)))
    if not hasattr(classifier, "decision_function"):
        return np.asarray(classifier.predict(features)[:, None] == classifier.classes_, float)
    scores = np.asarray(classifier.decision_function(features), float)
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def classify_features(classifier: Any, batch: Batch) -> Predictions:
    """Classify a batch whose rows are feature vectors."""
    if isinstance(classifier, ScoringClassifier):
        return classify_scores(classifier, batch, classifier.compute_scores(batch.rows))
    best = (classifier.predict(batch.rows)[:, None] == classifier.classes_).argmax(axis=1)
    scores = compute_smooth_scores(classifier, batch.rows)
    return _make_predictions(batch, best, scores, softmax(scores, axis=1))


def classify_scores(classifier: ScoringClassifier, batch: Batch, scores: Scores) -> Predictions:
    return _make_predictions(
        batch, scores.argmax(axis=1), scores, classifier.compute_probabilities(scores)
    )


def _make_predictions(
    batch: Batch, best: NDArray[np.intp], scores: Scores, probabilities: Scores
) -> Predictions:
    probabilities[batch.failed_rows] = 1 / probabilities.shape[1]
    return Predictions(batch, best, scores, probabilities)
