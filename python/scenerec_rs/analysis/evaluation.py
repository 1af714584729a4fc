"""Evaluating a fitted model on labelled images."""

import html
import os
import warnings
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._base import progress
from .._base.errors import DataWarning
from .._base.labels import as_labels
from .._base.text import format_count
from ..datasets import Split
from ..engine.collection import ImageCollection
from ..engine.extraction import ExtractFeatures
from ..engine.loop import Runner, make_no_valid_images_error
from ..images.inputs import as_image_sequence
from ..model.groups import number_groups
from ..model.recognition import compute_fingerprints, find_near_duplicates
from ..model.scene_classifier import SceneClassifier
from ..search.linking import find_split_groups
from ..search.scan import MIN_SIGNATURE_SIDE, reuse_scan
from ..search.signatures import ExtractSignatures
from .metrics import Duplicate, Metrics
from .report import render_report
from .thumbnails import save_page


class Evaluation(Metrics):
    """The result of `evaluate`. In a notebook it displays as the HTML report.

    Attributes
    ----------
    accuracy : float
        The fraction of the scored images that are classified correctly.
    mean_class_accuracy : float
        The mean recall of the classes that have test images (balanced accuracy).
    accuracy_interval, mean_class_accuracy_interval : tuple of (float, float)
        Wilson 95% confidence intervals. Each group counts as one observation.
    classes : list of str
        The model's class names, then any that occur only in the test labels.
    confusion : ndarray of shape (n_classes, n_classes)
        Image counts. Rows are true classes and columns predicted ones, ordered as `classes`.
    duplicates : list of tuple of (int, int)
        ``(test, train)`` index pairs: each test image that is an exact or near-duplicate of a
        training image.
    without_duplicates : dict or None
        ``accuracy`` and ``mean_class_accuracy`` excluding `duplicates`, or None if every test
        image is a duplicate.
    skipped : list of ImageError
        The training and test images that could not be used. They count in no metric.
    backbone_share : float or None
        The fraction of the scored images that reached the backbone, or None if there is none.
    """

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return render_report(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as a self-contained HTML file.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced atomically.
        """
        save_page(self.to_html(), path)

    def _repr_html_(self) -> str:
        # The iframe isolates the report's CSS from the notebook's.
        style = "width:100%;height:48em;border:0"
        return f'<iframe srcdoc="{html.escape(self.to_html())}" style="{style}"></iframe>'

    def __repr__(self) -> str:
        fields = f"accuracy={self.accuracy:.4f}, mean_class_accuracy={self.mean_class_accuracy:.4f}"
        if self.duplicates:
            fields += f", duplicates of training images={len(self.duplicates)}"
            for name, value in (self.without_duplicates or {}).items():
                fields += f", {name} without them={value:.4f}"
        return f"Evaluation({format_count(len(self.y_true), 'image')}, {fields})"


def evaluate(
    model: SceneClassifier,
    images: Any,
    labels: Any,
    *,
    groups: Any = None,
    train: Split | None = None,
    executor: Executor | None = None,
) -> Evaluation:
    """Score a fitted model on labelled images.

    Parameters
    ----------
    model : SceneClassifier
        A fitted model. Its `n_jobs` and `on_error` apply.
    images : sequence of length n_images
        Paths, binary files, bytes, PIL images or arrays.
    labels : array-like of shape (n_images,)
        The true labels, matched to ``model.classes_`` by value or by their text.
    groups : array-like of shape (n_images,), optional
        A group identifier per image. The confidence intervals count each group as one
        observation. By default, near-duplicates form the groups.
    train : Split, optional
        The ``.train`` of the dataset that `model` was fitted on. The report requires it to
        display training images, including the likely mislabelled ones.
    executor : concurrent.futures.Executor, optional
        An executor or Dask client on which to encode the images.

    Returns
    -------
    Evaluation
        Accuracies, the confusion matrix, duplicates of training images, and the HTML report.

    Raises
    ------
    ImageError
        If an image is unusable and ``model.on_error`` is ``"raise"``.
    ValueError
        If `model` is not fitted, the lengths differ, or no image is usable.

    Warns
    -----
    DataWarning
        If a label is not one of the model's classes. Its images count as misclassified.
    """
    if not isinstance(model, SceneClassifier):
        raise ValueError(f"model must be a fitted SceneClassifier, got {type(model).__name__}")
    if train is not None and not isinstance(train, Split):
        raise ValueError(f"train must be a dataset's .train, got {type(train).__name__}")
    check_is_fitted(model)
    original_images, images = images, as_image_sequence(images, model.encoder_.is_precomputed)
    classes, y_true = _encode_labels(model.classes_.tolist(), as_labels(labels, len(images)))
    groups = None if groups is None else number_groups(groups, len(images))
    predictor, training_index = model.get_predictor(), model.training_index_
    extractors = {"scores": model.add_size_warning(predictor.make_job())}
    options = extractors["scores"].decode_options
    collection = ImageCollection(images, options)
    cached_scan, signatures, scan_groups = reuse_scan(original_images, collection), None, None
    if training_index and cached_scan and cached_scan.compressor is training_index.compressor:
        signatures, scan_groups = cached_scan.signatures, cached_scan.groups
    elif training_index and options and options.max_side >= MIN_SIGNATURE_SIDE:
        signatures = training_index.compressor.empty(len(images))
        extractors["signatures"] = ExtractSignatures(training_index.encoder, quiet=True)
    y_pred, fingerprints = np.full(len(images), -1), []
    (confidence, familiarity), errors, times = np.zeros((2, len(images))), [], dict(model.times_)
    uses_backbone = np.zeros(len(images), bool)
    runner, job = Runner(model.n_jobs, model.on_error, executor), ExtractFeatures(**extractors)
    with progress.record_time(times, "test features and predictions"):
        for batch in runner.map_indices(job, collection, range(len(images))):
            predictions = predictor.compute_predictions(batch, model.n_jobs)
            best, ood_scores = predictions.best, predictions.familiarity
            y_pred[batch.span] = best
            confidence[batch.span] = predictions.probabilities[np.arange(len(best)), best]
            familiarity[batch.span] = 0 if ood_scores is None else ood_scores
            if predictions.uses_backbone is not None:
                uses_backbone[batch.span] = predictions.uses_backbone
            fingerprints += batch.values
            errors += batch.errors
            if training_index and signatures and "signatures" in extractors:
                signatures.put(batch.indices, training_index.compressor.compress(batch))
    scored_indices = np.delete(np.arange(len(images)), [error.index for error in errors])
    if not len(scored_indices):
        raise make_no_valid_images_error("test images", errors)
    if model.fingerprint_method_[0] != "xxh3":
        fingerprints = compute_fingerprints(model, images)
    by_fingerprint = {
        value: index for index, value in enumerate(model.fingerprints_.tolist()) if value
    }
    originals = np.array([by_fingerprint.get(value, -1) for value in fingerprints])
    if training_index:
        with progress.record_time(times, "looking for copies in the test set"):
            signatures = signatures or training_index.extract_signatures(images, runner)
            if scan_groups is not None and training_index.scan_groups is not None:
                # The groups that made the split also say what it leaks.
                members = {group: i for i, group in enumerate(training_index.scan_groups.tolist())}
                near_duplicates = np.array([members.get(g, -1) for g in scan_groups.tolist()])
                groups = scan_groups if groups is None else groups
            else:
                paths = train.paths if train else []
                near_duplicates = find_near_duplicates(model, signatures, images, paths)
            originals = np.where(originals < 0, near_duplicates, originals)
            if groups is None:
                groups = find_split_groups(signatures, collection, model.n_jobs)
    return Evaluation(
        model,
        images,
        classes,
        scored_indices,
        y_true[scored_indices],
        y_pred[scored_indices],
        confidence[scored_indices],
        familiarity[scored_indices] if model.familiarity_ else None,
        scored_indices if groups is None else groups[scored_indices],
        [Duplicate(i, int(originals[i])) for i in scored_indices.tolist() if originals[i] >= 0],
        model.skipped_ + errors,
        train,
        times,
        float(uses_backbone[scored_indices].mean()) if model.backbone_ else None,
    )


def _encode_labels(
    model_classes: list[Any], labels: NDArray[Any]
) -> tuple[list[str], NDArray[np.intp]]:
    """Return the class names, `model_classes` first, and the index of each label in them."""
    classes = list(map(str, model_classes))
    # Match by text too: directory names are strings even if `model_classes` are integers.
    indices = {key: index for keys in (classes, model_classes) for index, key in enumerate(keys)}
    for label in dict.fromkeys(labels.tolist()):
        if label not in indices:
            indices[label] = indices.get(str(label), len(classes))
            if indices[label] == len(classes):
                classes.append(str(label))
    if unknown := classes[len(model_classes) :]:
        message = f"images count as misclassified if their label is not a model class: {unknown}"
        warnings.warn(message, DataWarning, stacklevel=3)
    return classes, np.array([indices[label] for label in labels.tolist()], np.intp)
