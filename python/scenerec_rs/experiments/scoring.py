"""Evaluate several models on one shared training pipeline."""

from typing import cast

import numpy as np
from sklearn.base import clone

from .._base.checks import resolve_seed
from .._base.errors import SettingError
from .._base.threads import limit_blas_threads
from ..analysis.evaluation import evaluate
from ..analysis.metrics import Duplicate, compute_mean_class_accuracy
from ..classifiers.calibration import assign_folds
from ..datasets import Split
from ..encoders.channels import Channels
from ..engine.loop import Runner
from ..model.cascade import apply_exits, select_rows
from ..model.scene_classifier import SceneClassifier
from ..model.training import TrainingPipeline, fit_classifier

FOLD_COUNT = 5


class ModelScorer(TrainingPipeline):
    """Scores models on `test`, or by cross-validation on `train` if `test` is None."""

    def __init__(self, train: Split, test: Split | None, runner: Runner) -> None:
        super().__init__(train.paths, train.labels, train.groups, runner, is_precomputed=False)
        self.test = test
        self.duplicates: list[Duplicate] | None = None

    def score(self, model: SceneClassifier) -> tuple[float, float | None]:
        """Return the mean per-class accuracy with and without duplicates of training images.

        The second value is None if no test image, or every test image, is a duplicate.
        """
        if self.test is None:
            return self._cross_validate(model), None
        model = clone(model).set_params(on_error=self.runner.on_error).fit_pipeline(self)
        # Duplicates depend only on the images, so only the first model searches for them.
        model.training_index_ = model.training_index_ if self.duplicates is None else None
        result = evaluate(model, self.test.paths, self.test.labels, executor=self.runner.executor)
        result.duplicates = self.duplicates = self.duplicates or result.duplicates
        deduplicated = result.without_duplicates if result.duplicates else None
        return result.mean_class_accuracy, deduplicated[
            "mean_class_accuracy"
        ] if deduplicated else None

    def _cross_validate(self, model: SceneClassifier) -> float:
        if model.backbone is not None:
            raise SettingError("backbone", "is not supported in cross-validation; pass --test")
        (encoder, _, _, groups, features), classifier = model.prepare(self)
        targets, groups = self.targets[features.sources], groups[features.sources]
        folds = assign_folds(targets, FOLD_COUNT, resolve_seed(model.random_state or 0), groups)
        if folds.max() < 0:
            raise ValueError(
                "cross-validation requires a class with at least 2 groups of training images"
            )
        predicted = np.full(features.image_count, -1)
        for fold in np.unique(folds[folds >= 0]):
            train_indices, validation_indices = (
                np.flatnonzero(folds != fold),
                np.flatnonzero(folds[: len(predicted)] == fold),
            )
            rows, validation_rows = (
                select_rows(features.rows, train_indices),
                features.rows[validation_indices],
            )
            with limit_blas_threads():
                stages = fit_classifier(
                    classifier, encoder, rows, targets[train_indices], groups[train_indices]
                )[0]
            stages, channels = (
                stages if model.glance else [],
                cast(Channels, encoder.get_compiled()),
            )
            stage_scores = [
                validation_rows[:, channels.get_column_slice(range(stage.first, stage.end))]
                @ stage.coef.T
                + stage.intercept
                for stage in stages
            ]
            scores = apply_exits(stages, stage_scores, classifier.compute_scores(validation_rows))
            predicted[validation_indices] = classifier.classes_[scores.argmax(axis=1)]
        return compute_mean_class_accuracy(
            targets[: len(predicted)][predicted >= 0], predicted[predicted >= 0]
        )
