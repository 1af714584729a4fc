"""`SceneClassifier`: an encoder and a classifier, from images to labels."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from copy import deepcopy
from operator import is_not
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base import progress
from .._base.checks import Seed, check_boolean, check_choice, check_number, resolve_seed
from .._base.errors import SettingError
from .._base.estimator import Estimator
from .._base.labels import as_labels
from .._base.named_arrays import add_prefix, select_prefix
from .._base.threads import limit_blas_threads
from ..backbone.loading import load_backbone
from ..backbone.network import Backbone
from ..classifiers.base import ScoringClassifier
from ..classifiers.calibration import Scores
from ..classifiers.knn import Knn
from ..classifiers.svm import Svm
from ..encoders.base import Encode, ImageEncoder, set_image_input_tags
from ..encoders.residual import FisherVector
from ..engine.jobs import Batch, Job
from ..engine.loop import OnError, Runner, resolve_error_handler
from ..images.inputs import as_image_iterable
from ..images.levels import Levels
from ..search.training_index import TrainingIndex
from ..storage import archive
from ..storage.migrations import Record
from ..storage.registry import from_settings, register, to_settings
from . import cascade
from .backbone_jobs import BackbonePredictor, get_decode_scale
from .fusion import BackboneStage, fit_backbone_stage, score_out_of_fold
from .label_issues import LabelIssue, find_label_issues
from .ood import OodDetector, select_ood_features
from .prediction import Predictions
from .predictor import Predictor, SizeWarningJob
from .tile_metadata import parse_tile_metadata, read_tile_metadata

# `training` is imported by the methods that fit, so that prediction does not load it.
if TYPE_CHECKING:
    from .training import PreparedData, TrainingPipeline

_CLASSIFIERS = {"svm": Svm, "knn": Knn}
_FINGERPRINT_KEYS = ("algorithm", "decode_scale")
NO_FAMILIARITY = (
    "this model has no familiarity data: it was saved by release 0.1.0, or trained on one group "
    "of images; train it again"
)


@register("SceneClassifier")
class SceneClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Image classifier that combines an encoder with a classifier of its features.

    An image is a path, a binary file or its bytes, a PIL image or an array.

    Parameters
    ----------
    encoder : TinyImage, BagOfWords, Vlad, FisherVector, FrozenEstimator or None, default=None
        None means `FisherVector()`. A clone is fitted, with its "auto" parameters selected from
        the training set. A fitted encoder in a `FrozenEstimator` is used without refitting.
    classifier : {"svm", "knn"}, Svm, Knn or scikit-learn classifier, default="svm"
        A clone is fitted. `save` supports only `Svm` and `Knn`.
    augment : bool, default=True
        With `FisherVector` and `Svm`, add up to 180 blurred, noisy or recompressed samples to the
        training set.
    glance : bool, default=True
        Enable early exit: an image that the cheaper channels classify with a large margin skips
        the remaining channels. False is slower and slightly more accurate. It can be changed
        after `fit`.
    backbone : path, str or None, default=None
        A pretrained network for the images that the channels are unsure of: an ONNX file, or the
        name of a timm model to download. Requires the extra `backbone`, and an `Svm`. With
        `glance=False`, every image reaches it.
    backbone_tolerance : float, default=0.003
        The expected accuracy that may be lost by not sending every image to the backbone. Larger
        values are faster.
    on_error : {"raise", "skip"} or callable, default="raise"
        Handling of an unusable image: raise `ImageError`, skip it with a `DataWarning`, or skip it
        and call the function with the error. A skipped image is excluded from training. Its
        predicted label is None, its probabilities are uniform, and its scores are zero.
    random_state : int or None, default=None
        Overrides the encoder's seed, unless None.
    n_jobs : int or None, default=-1
        Number of threads; -1 uses every core. Overrides `n_jobs` of the encoder, `Svm` and `Knn`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    encoder_ : encoder
        The fitted encoder, with the selected parameter values.
    classifier_ : classifier
        The fitted classifier.
    backbone_ : object or None
        The fitted backbone stage. Its `share` is the out-of-fold fraction of images that reach the
        network, and its `weight` is the network's in the fused scores.
    chosen_ : str
        The automatically selected settings, as "name value" items joined by ", ".
    n_groups_ : int
        Number of groups among the training images. Not stored in a model file.
    suspects_ : list of (image, label, suggested, probability)
        Likely label errors, as named tuples: the index of the training image, its label, the
        class that cross-validation predicts, and that class's out-of-fold probability.
        Sorted by decreasing probability. An image is listed if that probability is at least 0.4
        and 10 times its label's. Empty if the out-of-fold balanced accuracy is less than halfway
        from chance to 1, or if the classifier is neither `Svm` nor `Knn`.
    tile_size_ : int or None
        Median of sqrt(width * height) over the training images: the default `window` of
        `classify_raster`.
    pixel_size_ : float or None
        Ground resolution of the training images in metres, if a sample of 16 agrees within 10%.
    band_names_ : tuple of str or None
        Lower-case band names of the training images, if that sample declares the same ones.
    skipped_ : list of ImageError
        One error for each unusable training image.
    times_ : dict of str to float
        Seconds spent in each training step.
    """

    def __init__(
        self,
        encoder: ImageEncoder | None = None,
        classifier: Any = "svm",
        *,
        augment: bool = True,
        glance: bool = True,
        backbone: str | os.PathLike[str] | Backbone | None = None,
        backbone_tolerance: float = 0.003,
        on_error: OnError = "raise",
        random_state: Seed = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.augment = augment
        self.glance = glance
        self.backbone = backbone
        self.backbone_tolerance = backbone_tolerance
        self.on_error = on_error
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None, *, executor: Executor | None = None) -> Self:
        """Fit the encoder and the classifier.

        Parameters
        ----------
        X : sequence of images
            Training images.
        y : array-like of shape (n_images,)
            Labels, of at least two classes.
        groups : array-like of shape (n_images,) or None, default=None
            Images with the same value, such as a patient ID, share a fold when settings are
            selected and probabilities calibrated. None groups near-duplicates.
        executor : concurrent.futures.Executor or None, default=None
            Runs feature extraction, as in `encode`.

        Returns
        -------
        self
            The fitted model.
        """
        from .training import TrainingPipeline

        is_precomputed = self.clone_components()[0].is_precomputed
        runner = self._make_runner(executor)
        with TrainingPipeline(X, y, groups, runner, is_precomputed) as pipeline:
            return self.fit_pipeline(pipeline)

    def prepare(
        self, pipeline: TrainingPipeline, backbone: Backbone | None = None
    ) -> tuple[PreparedData, Any]:
        """Run the steps before classifier training; also return the unfitted classifier."""
        encoder, classifier = self.clone_components()
        augment = check_boolean("augment", self.augment)
        is_frozen = isinstance(self.encoder, FrozenEstimator)
        with limit_blas_threads():
            return pipeline.prepare(encoder, classifier, augment, is_frozen, backbone), classifier

    def fit_pipeline(self, pipeline: TrainingPipeline) -> Self:
        """Like `fit`, reusing the step results that `pipeline` has cached."""
        from ..search.scan import digest_paths
        from .training import fit_classifier

        backbone = None if self.backbone is None else load_backbone(self.backbone)
        prepared, classifier = self.prepare(pipeline, backbone)
        encoder, selection_summary, training_index, groups, features = prepared
        rows, sources, image_count, times = *features[:3], dict(pipeline.times)
        labels, groups = pipeline.labels[sources], groups[sources]
        with (
            progress.record_time(times, "classifier"),
            progress.track_task("Training"),
            limit_blas_threads(),
        ):
            stages, staged = fit_classifier(classifier, encoder, rows, labels, groups)
            targets = np.unique_inverse(labels[:image_count]).inverse_indices
            ood_features = select_ood_features(rows, encoder, stages)
            ood_detector = OodDetector.fit(
                classifier, staged, ood_features, targets, groups[:image_count]
            )
            self._label_issues = find_label_issues(classifier, targets, sources)
            stage = None
            if backbone:
                image_groups = groups[:image_count]
                stage = fit_backbone_stage(
                    backbone,
                    features.embeddings,
                    targets,
                    image_groups,
                    *score_out_of_fold(
                        classifier, staged, ood_detector, ood_features, targets, image_groups
                    ),
                    tolerance=self.backbone_tolerance,
                    balance=classifier.balance,
                )
        options = encoder.get_compiled().decode_options
        self.backbone_, decode_scale = (
            stage,
            get_decode_scale(options, backbone),
        )
        self.encoder_, self.classifier_, self.classes_ = encoder, classifier, classifier.classes_
        self.stages_, self.familiarity_, self.training_index_ = stages, ood_detector, training_index
        self.fingerprints_, self.fingerprint_method_ = features.fingerprints, ("xxh3", decode_scale)
        self.skipped_, self.times_, self.chosen_ = features.skipped, times, selection_summary
        self.n_groups_, self.paths_digest_ = len(np.unique(groups)), digest_paths(pipeline.sources)
        self.label_digest_: str | None = getattr(pipeline.inputs, "label_digest", None)
        self.pixel_size_, self.band_names_ = read_tile_metadata(
            pipeline.inputs,
            pipeline.sources,
            {error.index for error in features.skipped},
            (encoder.levels_ or Levels()).bands,
        )
        return self

    @property
    def tile_size_(self) -> int | None:
        return self.training_index_.median_size if self.training_index_ else None

    @property
    def suspects_(self) -> list[LabelIssue]:
        classes = self.classes_.tolist()
        return [
            LabelIssue(int(image), classes[int(target)], classes[int(suggested)], probability)
            for image, target, suggested, probability in self._label_issues.tolist()
        ]

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict a label for each image.

        Parameters
        ----------
        X : sequence of images
            Images to classify.

        Returns
        -------
        ndarray of shape (n_images,)
            Labels from `classes_`. If an image is skipped, its label is None and the dtype is
            object.
        """
        predictor = self.get_predictor()
        chunks, skipped = [self.classes_[:0]], []
        for batch, class_indices, *_ in map(
            predictor.predict_labels, self._run_batches(predictor.make_job(), X)
        ):
            chunks.append(self.classes_[class_indices])
            skipped += [error.index for error in batch.errors]
        labels = np.concatenate(chunks, dtype=object if skipped else None)
        if skipped:
            labels[skipped] = None
        return labels

    @available_if(lambda model: _classifier_has(model, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Scores:
        """Predict class probabilities, smoothed towards uniform where `familiarity` is low.

        Parameters
        ----------
        X : sequence of images
            Images to classify.

        Returns
        -------
        ndarray of shape (n_images, n_classes)
            Columns are in the order of `classes_`.
        """
        chunks = [predictions.probabilities for predictions in self.compute_predictions(X)]
        return np.concatenate([np.empty((0, len(self.classes_))), *chunks])

    def familiarity(self, X: Any) -> Scores:
        """Compute an out-of-distribution p-value for each image.

        It is the fraction of training images whose out-of-fold in-distribution score is lower
        than the image's, so about 5% of in-distribution images are below 0.05.

        Parameters
        ----------
        X : sequence of images
            Images to test.

        Returns
        -------
        ndarray of shape (n_images,)
            Values from 0 to 1. A skipped image gets 0.

        Raises
        ------
        ValueError
            If the model was saved by release 0.1.0 or trained on a single group.
        """
        check_is_fitted(self)
        if self.familiarity_ is None:
            raise ValueError(NO_FAMILIARITY)
        chunks: list[Any] = [predictions.familiarity for predictions in self.compute_predictions(X)]
        return np.concatenate([np.empty(0), *chunks])

    @available_if(lambda model: _classifier_has(model, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Scores:
        """Compute the classifier's uncalibrated scores.

        Parameters
        ----------
        X : sequence of images
            Images to classify.

        Returns
        -------
        ndarray of shape (n_images, n_classes) or (n_images,)
            With two classes, only the score of `classes_[1]`. A skipped image gets zeros.
        """
        predictor, decision_function = self.get_predictor(), self.classifier_.decision_function
        chunks = [
            decision_function(np.zeros((1, self.encoder_.get_compiled().length), np.float32))[:0]
        ]
        for batch in self._run_batches(predictor.make_job(), X):
            if predictor.has_scores:
                chunks.append(
                    predictor.get_scores(batch)[:, 1 if len(self.classes_) == 2 else slice(None)]
                )
            else:
                chunks.append(decision_function(batch.rows))
            chunks[-1][batch.failed_rows] = 0
        return np.concatenate(chunks)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy. A skipped image counts as incorrect.

        Parameters
        ----------
        X : sequence of images
            Images to classify.
        y : array-like of shape (n_images,)
            True labels. A label also matches a class with the same `str` value.
        sample_weight : array-like of shape (n_images,) or None, default=None
            Weight of each image.

        Returns
        -------
        float
            Weighted fraction of correct predictions.
        """
        predicted = self.predict(X)
        labels = as_labels(y, len(predicted))
        # Labels from directory names are strings, even if `classes_` is numeric.
        is_correct = (predicted == labels) | (predicted.astype(str) == labels.astype(str))
        return float(np.average(is_correct, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically. `load` reads it without executing code.

        Parameters
        ----------
        path : str or path-like
            Output file. An existing file is replaced.

        Raises
        ------
        ValueError
            If the file format does not support the classifier or the dtype of the labels.
        """
        archive.save(self, SceneClassifier, path)

    def compute_predictions(
        self, images: Any, executor: Executor | None = None
    ) -> Iterator[Predictions]:
        """Yield the scores, probabilities and familiarity of `images`, one batch at a time."""
        predictor = self.get_predictor()
        batches = self._run_batches(predictor.make_job(), images, executor)
        return (predictor.compute_predictions(batch, self.n_jobs) for batch in batches)

    def get_predictor(self) -> Predictor:
        """Return a cached predictor: copying the weights costs more than classifying an image."""
        check_is_fitted(self)
        components = self.encoder_, self.classifier_, self.familiarity_, self.stages_
        early_exit, weights = (
            check_boolean("glance", self.glance),
            vars(self.classifier_).get("coef_"),
        )
        key = (*components, early_exit, weights, self.backbone_, self.encoder_.get_compiled())
        cache = vars(self).get("_cache")
        if cache is None or any(map(is_not, key, cache[0], strict=True)):
            predictor = Predictor.create(*components, early_exit)
            if self.backbone_:
                predictor = BackbonePredictor(
                    **vars(predictor), stage=self.backbone_, early_exit=early_exit
                )
            cache = self._cache = key, predictor
        return cache[1]

    def resolve_parameter(self, name: str) -> Any:
        if name == "encoder" and self.encoder is None:
            return FisherVector()
        if name == "classifier" and isinstance(self.classifier, str):
            return _CLASSIFIERS[check_choice("classifier", self.classifier, _CLASSIFIERS)]()
        return super().resolve_parameter(name)

    def clone_components(self) -> tuple[ImageEncoder, Any]:
        """Return validated clones of the encoder and the classifier."""
        parameter, classifier = (
            self.resolve_parameter("encoder"),
            self.resolve_parameter("classifier"),
        )
        is_frozen = isinstance(parameter, FrozenEstimator)
        encoder = parameter.estimator if is_frozen else parameter
        if not isinstance(encoder, ImageEncoder):
            raise SettingError(
                "encoder", f"must be one of this package's encoders, got {encoder!r}"
            )
        if not hasattr(classifier, "fit") or not hasattr(classifier, "predict"):
            raise SettingError(
                "classifier", f"must be 'svm', 'knn' or a classifier, got {classifier!r}"
            )
        resolve_error_handler(self.on_error)
        if check_number("backbone_tolerance", self.backbone_tolerance, allow_zero=True) > 1:
            raise SettingError(
                "backbone_tolerance", f"must be at most 1, got {self.backbone_tolerance!r}"
            )
        if self.backbone is not None and (
            encoder.is_precomputed or not isinstance(classifier, Svm)
        ):
            raise SettingError("backbone", "requires an Svm classifier and an encoder of images")
        encoder, classifier = (deepcopy if is_frozen else clone)(encoder), clone(classifier)
        if self.random_state is not None and hasattr(encoder, "random_state") and not is_frozen:
            encoder.set_params(random_state=resolve_seed(self.random_state))
        encoder.set_params(n_jobs=self.n_jobs).check_settings()
        if isinstance(classifier, ScoringClassifier):
            classifier.set_params(n_jobs=self.n_jobs).check_settings()
        return encoder, classifier

    def to_record(self) -> Record:
        check_is_fitted(self)
        if self.classes_.dtype.kind not in "biufUO":
            raise ValueError(f"a model file cannot hold labels of type {self.classes_.dtype}")
        header = {
            "encoder": to_settings(self.encoder_),
            "classifier": to_settings(self.classifier_),
            "classes": to_settings(self.classes_.tolist()),
            "class_type": "U" if self.classes_.dtype.kind == "U" else self.classes_.dtype.name,
            "times": self.times_,
            "chosen": self.chosen_,
            "tiles": {"pixel_size": self.pixel_size_, "band_names": self.band_names_},
            "fingerprint": dict(zip(_FINGERPRINT_KEYS, self.fingerprint_method_, strict=True)),
            "augment": check_boolean("augment", self.augment),
            "glance": check_boolean("glance", self.glance),
            "random_state": to_settings(self.random_state),
            "label_digest": self.label_digest_,
            "backbone": None,
            "backbone_tolerance": float(self.backbone_tolerance),
        }
        arrays = add_prefix("encoder", self.encoder_.to_arrays())
        arrays |= add_prefix("classifier", self.classifier_.to_arrays())
        arrays |= add_prefix("stage", cascade.to_arrays(self.stages_))
        if self.familiarity_:
            arrays |= add_prefix("familiarity", self.familiarity_.to_arrays())
        if self.backbone_:
            header["backbone"], backbone_arrays = self.backbone_.to_record()
            arrays |= add_prefix("backbone", backbone_arrays)
        if self.training_index_:
            header["known"], codes = self.training_index_.to_record()
            arrays |= add_prefix("known", codes)
        return Record(
            header, arrays | {"fingerprints": self.fingerprints_, "suspects": self._label_issues}
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        header, arrays = record
        encoder, classifier = from_settings(header["encoder"]), from_settings(header["classifier"])
        model = cls(
            clone(encoder),
            clone(classifier),
            augment=header["augment"],
            glance=header["glance"],
            backbone_tolerance=header["backbone_tolerance"],
            random_state=header["random_state"],
        )
        model.encoder_, model.classifier_ = encoder, classifier
        if header["class_type"] != "U" and np.dtype(header["class_type"]).kind not in "biufO":
            raise ValueError(f"unknown label type {header['class_type']!r}")
        model.classes_ = np.array(header["classes"], header["class_type"])
        model.fingerprints_, model.skipped_ = arrays["fingerprints"].astype(np.uint64).ravel(), []
        algorithm, decode_scale = (header["fingerprint"][key] for key in _FINGERPRINT_KEYS)
        model.fingerprint_method_, model.paths_digest_ = (algorithm, float(decode_scale)), None
        model.times_ = {stage: float(seconds) for stage, seconds in header["times"].items()}
        encoder.restore(select_prefix("encoder", arrays))
        length = encoder.get_compiled().length
        classifier.restore(select_prefix("classifier", arrays), model.classes_, length)
        # A trial prediction validates the array shapes against each other.
        trial = classifier.compute_probabilities(
            classifier.compute_scores(np.zeros((1, length), np.float32))
        )
        if trial.shape != (1, *model.classes_.shape) or not np.isfinite(trial).all():
            raise ValueError("the classifier does not give one finite probability per class")
        model.stages_ = cascade.from_arrays(select_prefix("stage", arrays))
        model.chosen_ = str(header["chosen"])
        model.label_digest_ = header["label_digest"]
        model.pixel_size_, model.band_names_ = parse_tile_metadata(header["tiles"])
        model._restore_diagnostics(record)
        model.backbone_ = None
        if header["backbone"] is not None:
            stored = Record(header["backbone"], select_prefix("backbone", arrays))
            model.backbone_ = BackboneStage.from_record(stored, model.classes_)
            model.backbone = model.backbone_.backbone
        predictor = model.get_predictor()
        predictor.compute_predictions(
            Batch([0], np.zeros((1, predictor.make_job().width), np.float32)), 1
        )
        return model

    def _restore_diagnostics(self, record: Record) -> None:
        (header, arrays), count = record, len(self.fingerprints_)
        ood_arrays, codes = select_prefix("familiarity", arrays), select_prefix("known", arrays)
        self.familiarity_ = OodDetector.from_arrays(ood_arrays) if ood_arrays else None
        self.training_index_ = (
            TrainingIndex.from_record(Record(header["known"], codes), count) if codes else None
        )
        self._label_issues = arrays["suspects"]
        if not all(0 <= issue.image < count for issue in self.suspects_):
            raise ValueError(f"suspects has an image index outside range({count})")

    def add_size_warning(self, job: Encode) -> Job:
        tile_size = self.training_index_ and self.training_index_.common_size
        return SizeWarningJob(job, tile_size) if tile_size else job

    def _make_runner(self, executor: Executor | None) -> Runner:
        return Runner(self.n_jobs, self.on_error, executor)

    def _run_batches(
        self, job: Encode, images: Any, executor: Executor | None = None
    ) -> Iterator[Batch]:
        images = as_image_iterable(images, self.encoder_.is_precomputed)
        return self._make_runner(executor).iter_batches(self.add_size_warning(job), images)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_cache"}

    def __sklearn_tags__(self) -> Tags:
        return set_image_input_tags(super().__sklearn_tags__())


def _classifier_has(model: SceneClassifier, method: str) -> bool:
    return hasattr(vars(model).get("classifier_", model.resolve_parameter("classifier")), method)
