"""An evaluation as one self-contained HTML page."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.estimator import Estimator, get_settings
from ..images.reading import get_source_name
from .metrics import Metrics
from .thumbnails import Thumbnail, fill_template, render_thumbnails

# Thumbnails enlarge on click, so they are stored above their display size.
_THUMBNAIL_SIZE, _COMPACT_THUMBNAIL_SIZE = 256, 140
_MAX_CONFUSED_PAIRS = 10
_MAX_DUPLICATE_THUMBNAILS, _MAX_LABEL_ISSUES = 60, 24
_CURVE_POINT_COUNT = 100
# The compact layout has 2 thumbnails per outcome instead of 4, and no numbers in the matrix.
_MIN_COMPACT_CLASSES = 26
# A larger confusion matrix is unreadable and would dominate the file size.
_MAX_MATRIX_CLASSES = 400


def render_report(metrics: Metrics) -> str:
    summary, confusion, model = metrics.summary(), metrics.confusion, metrics.model
    is_compact = len(metrics.classes) >= _MIN_COMPACT_CLASSES
    galleries = list(_make_class_galleries(metrics, 2 if is_compact else 4))
    duplicates = list(_make_duplicate_pairs(metrics))
    label_issues = [
        _make_thumbnail(
            issue["path"],
            issue["image"],
            f"labelled {issue['label']}, predicted {issue['suggested']} {issue['probability']:.2f}",
        )
        for issue in summary["suspects"]
        if issue["path"]
    ][:_MAX_LABEL_ISSUES]
    groups = [group for gallery in galleries for group in gallery.values()]
    groups += [label_issues, *duplicates[:_MAX_DUPLICATE_THUMBNAILS]]
    if not model.encoder_.is_precomputed:
        thumbnails = [thumbnail for group in groups for thumbnail in group]
        size = _COMPACT_THUMBNAIL_SIZE if is_compact else _THUMBNAIL_SIZE
        render_thumbnails(thumbnails, size, model.encoder_.levels_, model.n_jobs)
    rates = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    return fill_template(
        "report.html",
        summary=summary,
        dataset_description=metrics.dataset.describe() if metrics.dataset else "",
        names=metrics.classes,
        rates=rates.tolist() if len(rates) <= _MAX_MATRIX_CLASSES else None,
        is_compact=is_compact,
        pairs=_find_confused_pairs(confusion, rates),
        galleries=galleries,
        label_issues=[thumbnail for thumbnail in label_issues if thumbnail.data],
        curves={
            name: _compute_coverage_curve(metrics, scores)
            for name, scores in metrics.rejection_scores.items()
        },
        warning=metrics.grouping_warning,
        duplicates=duplicates,
        settings=list(_list_settings(metrics)),
    )


def _make_thumbnail(image: Any, index: int, caption: str = "") -> Thumbnail:
    name = get_source_name(image, index)
    return Thumbnail(image, name, caption, "/".join(PurePath(name).parts[-2:]))


def _compute_coverage_curve(metrics: Metrics, scores: NDArray[np.float64]) -> list[dict[str, Any]]:
    """Accuracy at coverages from 10% to 100%."""
    thresholds = np.quantile(scores, np.linspace(0.9, 0, _CURVE_POINT_COUNT), method="lower")
    return [metrics.compute_coverage(scores, value) for value in dict.fromkeys(thresholds.tolist())]


def _find_confused_pairs(
    counts: NDArray[np.intp], rates: NDArray[np.float64]
) -> list[tuple[Any, ...]]:
    """The most frequent errors, as (true class, predicted class, count, rate)."""
    errors = [(a, b, counts[a, b], rates[a, b]) for a, b in np.argwhere(counts) if a != b]
    return sorted(errors, key=lambda pair: (-pair[2], -pair[3]))[:_MAX_CONFUSED_PAIRS]


def _make_class_galleries(metrics: Metrics, max_count: int) -> Iterator[dict[str, list[Thumbnail]]]:
    """For each class, the `max_count` most confident examples of each outcome."""
    order = np.argsort(-metrics.confidence, kind="stable")
    y_true, y_pred = metrics.y_true[order], metrics.y_pred[order]
    train, names = metrics.train, metrics.classes
    training: dict[str, list[Thumbnail]] = {}
    if train:
        for index, (path, label) in enumerate(zip(train.paths, train.labels, strict=True)):
            training.setdefault(str(label), []).append(_make_thumbnail(path, index))

    def select_examples(mask: NDArray[np.bool_], show_true_class: bool = False) -> list[Thumbnail]:
        thumbnails = []
        for rank in np.flatnonzero(mask)[:max_count]:
            index = int(metrics.scored_indices[order[rank]])
            caption = f"{names[y_pred[rank]]} {metrics.confidence[order[rank]]:.2f}"
            caption += f"; labelled {names[y_true[rank]]}" if show_true_class else ""
            thumbnails.append(_make_thumbnail(metrics.images[index], index, caption))
        return thumbnails

    for class_index, name in enumerate(names):
        is_true, is_predicted = y_true == class_index, y_pred == class_index
        yield ({"Training images": training.get(name, [])[:max_count]} if train else {}) | {
            "True positives": select_examples(is_true & is_predicted),
            "False positives": select_examples(~is_true & is_predicted, show_true_class=True),
            "False negatives": select_examples(is_true & ~is_predicted),
        }


def _make_duplicate_pairs(metrics: Metrics) -> Iterator[list[Thumbnail]]:
    """Each duplicate test image, followed by the training image if its path is available."""
    for test_index, train_index in metrics.duplicates:
        pair = [_make_thumbnail(metrics.images[test_index], test_index, "test")]
        if (path := metrics.training_paths.get(train_index)) is not None:
            pair.append(_make_thumbnail(path, train_index, "training"))
        yield pair


def _list_settings(metrics: Metrics) -> Iterator[tuple[str, str]]:
    model = metrics.model
    for role, component in (("encoder", model.encoder_), ("classifier", model.classifier_)):
        if isinstance(component, Estimator):
            yield from _format_settings(role, get_settings(component))
        else:
            yield role, repr(component)
    if stage := model.backbone_:
        yield "backbone", f"{stage.backbone.name}, with weight {stage.weight:.2f}"
    if model.chosen_:
        yield "selected by cross-validation", model.chosen_
    if hasattr(model.classifier_, "C_"):
        yield "fitted C", f"{model.classifier_.C_:.3g}"


def _format_settings(role: str, settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """One (role, constructor call) row for a component, then rows for its nested components."""
    channels = settings.pop("extra", ())
    settings |= {f"{role} extra {number}": channel for number, channel in enumerate(channels, 1)}
    scalars = {name: value for name, value in settings.items() if not isinstance(value, dict)}
    type_name = scalars.pop("type")
    arguments = (
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in scalars.items()
    )
    yield role, f"{type_name}({', '.join(arguments)})"
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _format_settings(name, value)
