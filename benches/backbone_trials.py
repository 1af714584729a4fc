"""The metrics of one model on one dataset. Each timed pass also supplies the predictions."""

import time
from functools import cache, cached_property
from typing import NamedTuple

import edits
import network
import numpy as np
import scenerec_rs as sr
from scenerec_rs.engine.loop import Runner
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from trials import THREAD_COUNT
from trust import compute_calibration_error


class Variant(NamedTuple):
    """`kind` is "default", "network" or "cascade", and `backbone` a key of `network.GRAPHS`."""

    kind: str
    backbone: str | None = None

    @property
    def title(self):
        if self.backbone is None:
            return "default model"
        name = network.GRAPHS[self.backbone].name
        return f"{name} alone" if self.kind == "network" else f"cascade with {name}"


class PassResult(NamedTuple):
    seconds: float
    probabilities: np.ndarray
    familiarity: np.ndarray
    backbone_share: float


@cache
def get_embedding_cache(backbone):
    """Embeddings by path, so that all datasets share one pass over the OOD images."""
    return {}


class NetworkRunner:
    """Familiarity is the cosine similarity to the nearest training embedding."""

    def __init__(self, backbone):
        _, path, input_size = network.GRAPHS[backbone]
        self.model = network.Network(THREAD_COUNT, path=path, input_size=input_size)
        self.embeddings = get_embedding_cache(backbone)

    def fit(self, train):
        start = time.perf_counter()
        features = self.model.encode(train.paths)
        pass_seconds = time.perf_counter() - start
        self.classes = self.model.fit_features(features, train.labels).svm.classes_
        self.training_features = self.model.normalize(features)
        return {"training_pass_seconds": pass_seconds}

    def run_pass(self, paths):
        start = time.perf_counter()
        features = self.model.encode(paths)
        scores = self.model.compute_scores(features)
        seconds = time.perf_counter() - start
        self.embeddings.update(zip(paths, features, strict=True))
        probabilities = self.model.svm.compute_probabilities(scores)
        return PassResult(seconds, probabilities, self.score_ood(paths)[0], 1.0)

    def score_ood(self, paths):
        if missing := [path for path in paths if path not in self.embeddings]:
            self.embeddings.update(zip(missing, self.model.encode(missing), strict=True))
        features = self.model.normalize(np.array([self.embeddings[path] for path in paths]))
        return (features @ self.training_features.T).max(axis=1), 1.0


class ClassifierRunner:
    def __init__(self, **parameters):
        self.model = sr.SceneClassifier(random_state=0, n_jobs=THREAD_COUNT, **parameters)

    def fit(self, train):
        self.classes = self.model.fit(train.paths, train.labels).classes_
        return {"weight": self.model.backbone_.weight} if self.model.backbone_ else {}

    def run_pass(self, paths):
        """Time the steps of `predict`, then derive the other outputs from the same batches."""
        start, predictor = time.perf_counter(), self.model.get_predictor()
        job = self.model.add_size_warning(predictor.make_job())
        batches = Runner(THREAD_COUNT, "raise").iter_batches(job, paths)
        labelled = list(map(predictor.predict_labels, batches))
        seconds = time.perf_counter() - start
        results = [predictor.compute_predictions(item.batch, THREAD_COUNT) for item in labelled]
        masks = [result.uses_backbone for result in results]
        return PassResult(
            seconds,
            np.concatenate([result.probabilities for result in results]),
            np.concatenate([result.familiarity for result in results]),
            np.concatenate(masks).mean() if self.model.backbone_ else 0.0,
        )

    def score_ood(self, paths):
        result = self.run_pass(paths)
        return result.familiarity, result.backbone_share


class BackboneTrial:
    """`ood_paths` is empty for the dataset that supplies the OOD images."""

    def __init__(self, train, test, ood_paths, temporary_directory):
        self.train, self.test, self.ood_paths = train, test, ood_paths
        self.temporary_directory = temporary_directory

    @cached_property
    def edited_paths(self):
        return edits.write_edited(self.test.paths, edits.apply_mixed_edit, self.temporary_directory)

    def measure_variant(self, variant, tolerance):
        if variant.kind == "network":
            runner = NetworkRunner(variant.backbone)
        elif variant.kind == "cascade":
            path = network.GRAPHS[variant.backbone].path
            runner = ClassifierRunner(backbone=path, backbone_tolerance=tolerance)
        else:
            runner = ClassifierRunner()
        start = time.perf_counter()
        metrics = runner.fit(self.train)
        metrics["fit_seconds"] = time.perf_counter() - start
        # The edited pass is untimed, so it runs first and completes any lazy initialisation.
        edited, unedited = map(runner.run_pass, (self.edited_paths, self.test.paths))
        targets = np.searchsorted(runner.classes, self.test.labels)
        metrics |= {
            "accuracy": balanced_accuracy_score(targets, unedited.probabilities.argmax(axis=1)),
            "edited_accuracy": balanced_accuracy_score(
                targets, edited.probabilities.argmax(axis=1)
            ),
            "milliseconds": 1000 * unedited.seconds / len(targets),
            "share": unedited.backbone_share,
            "calibration_error": compute_calibration_error(unedited.probabilities, targets),
        }
        if self.ood_paths:
            ood_scores, metrics["ood_share"] = runner.score_ood(self.ood_paths)
            is_in_distribution = [True] * len(targets) + [False] * len(ood_scores)
            scores = np.r_[unedited.familiarity, ood_scores]
            metrics["auroc"] = roc_auc_score(is_in_distribution, scores)
        return {name: float(value) for name, value in metrics.items()}
