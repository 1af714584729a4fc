"""The backbone stage: a network's scores, fused with those of the channels.

Images that the channels classify with a small margin, or that look unfamiliar, go on to the
network. The fused scores are a weighted sum of two linear models' logits, so they are a linear
model of the channels and the embedding together.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, as_floats
from .._base.named_arrays import add_prefix, select_prefix
from ..backbone.network import Backbone
from ..classifiers.calibration import Calibration, OutOfFold, Scores, Targets, calibrate
from ..classifiers.disk_rows import Rows
from ..classifiers.familiarity import OodCalibration, compute_ood_signals
from ..classifiers.softmax import softmax
from ..classifiers.svm import Svm
from ..storage.migrations import Record
from .cascade import compute_margins
from .ood import OodDetector

# The network's candidate weights. With few samples, a prior keeps the choice near one half.
_WEIGHTS, _WEIGHT_PRIOR = np.linspace(0.2, 0.9, 8), 10.0
# An image exits before the network only with these odds of its top class against the runner-up,
# and this familiarity.
_MIN_EXIT_ODDS, _MIN_EXIT_FAMILIARITY = 8.0, 0.1
_SCALAR_KEYS = ("weight", "share", "exit_margin", "inverse_temperature")


class _EmbeddingSvm(Svm):
    """The squared loss gives exact out-of-fold scores at any width."""

    def uses_least_squares(self, n_samples: int, n_features: int) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class BackboneStage:
    backbone: Backbone
    # The mean of the training embeddings' signed roots.
    center: Floats
    classifier: Svm
    detector: OodDetector | None
    # The network's weight in the fused logits, and the out-of-fold share of images that reach it.
    weight: float = 0.5
    share: float = 1.0
    # The channels' top-two margin, in log odds, from which an image exits before the network.
    exit_margin: float = np.finfo(np.float32).max.item()
    # These calibrate the fused logits.
    inverse_temperature: float = 1.0
    offsets: Scores | float = 0.0
    # From the familiarity at either exit to that of the whole cascade.
    calibration: OodCalibration | None = None

    def normalize(self, embeddings: Floats) -> Floats:
        centered = _compute_signed_roots(embeddings) - self.center
        return np.asarray(centered / np.sqrt(np.vecdot(centered, centered)).clip(1e-12)[:, None])

    def is_needed(self, logits: Scores, familiarity: Scores | None) -> NDArray[np.bool_]:
        """Which images go on to the network, given the channels' results."""
        is_unfamiliar = familiarity is not None and familiarity < _MIN_EXIT_FAMILIARITY
        return np.asarray((compute_margins(logits) < self.exit_margin) | is_unfamiliar)

    def fuse(self, logits: Scores, network_scores: Scores) -> Scores:
        mixed = _mix(logits, self.classifier.inverse_temperature_ * network_scores, self.weight)
        return np.asarray(self.inverse_temperature * (mixed + self.offsets))

    def classify(self, logits: Scores, embeddings: Floats) -> tuple[Scores, Scores | float]:
        """Return the fused logits, and the familiarity of the embeddings."""
        features = self.normalize(embeddings)
        scores = self.classifier.compute_scores(features)
        detector = self.detector
        familiarity = detector.compute_familiarity(features, scores, False, 1) if detector else 0.0
        return self.fuse(logits, scores), familiarity

    def to_record(self) -> Record:
        header, graph = self.backbone.to_record()
        arrays = add_prefix("network", graph) | add_prefix(
            "classifier", self.classifier.to_arrays()
        )
        arrays |= {"center": self.center, "offsets": np.asarray(self.offsets)}
        if self.detector:
            arrays |= add_prefix("familiarity", self.detector.to_arrays())
        if self.calibration:
            arrays |= add_prefix("calibration", self.calibration.to_arrays())
        scalars = self.weight, self.share, self.exit_margin, self.inverse_temperature
        return Record(dict(zip(_SCALAR_KEYS, scalars, strict=True), network=header), arrays)

    @classmethod
    def from_record(cls, record: Record, classes: NDArray[Any]) -> Self:
        header, arrays = record
        backbone = Backbone.from_record(Record(header["network"], select_prefix("network", arrays)))
        classifier = _EmbeddingSvm(n_jobs=1)
        classifier.restore(select_prefix("classifier", arrays), classes, backbone.width)
        detector, calibration = (
            select_prefix(key, arrays) for key in ("familiarity", "calibration")
        )
        weight, share, exit_margin, inverse_temperature = (float(header[k]) for k in _SCALAR_KEYS)
        stage = cls(
            backbone,
            as_floats("backbone.center", arrays["center"], 1),
            classifier,
            OodDetector.from_arrays(detector) if detector else None,
            weight,
            share,
            exit_margin,
            inverse_temperature,
            arrays["offsets"].astype(float),
            OodCalibration.from_arrays(calibration) if calibration else None,
        )
        trial = stage.classify(np.zeros((1, len(classes))), np.ones((1, backbone.width), "f"))[0]
        if trial.shape != (1, len(classes)) or not np.isfinite(trial).all():
            raise ValueError("the backbone stage does not give one finite score per class")
        return stage


def score_out_of_fold(
    classifier: Svm,
    staged: OutOfFold | None,
    detector: OodDetector | None,
    ood_features: Rows,
    targets: Targets,
    groups: Targets,
) -> tuple[OutOfFold, Scores | None]:
    """Return the channels' out-of-fold logits and familiarity, without augmented samples."""
    rows, scores = staged or classifier.out_of_fold_
    rows, scores = rows[rows < len(targets)], scores[rows < len(targets)]
    familiarity = None
    if detector and len(rows):
        familiarity = detector.compute_out_of_fold_familiarity(
            ood_features, targets, groups, OutOfFold(rows, scores), True
        )
    return OutOfFold(rows, classifier.inverse_temperature_ * scores), familiarity


def fit_backbone_stage(
    backbone: Backbone,
    embeddings: Floats,
    targets: Targets,
    groups: Targets,
    channels: OutOfFold,
    familiarity: Scores | None,
    *,
    tolerance: float,
    balance: bool,
) -> BackboneStage:
    """`channels` has out-of-fold logits of some images, and `familiarity` is of the same images.

    `tolerance` is the expected accuracy that early exits may cost.
    """
    center = _compute_signed_roots(embeddings).mean(axis=0)
    classifier = _EmbeddingSvm(balance=balance, n_jobs=1)
    stage = BackboneStage(backbone, center, classifier, None)
    features, (rows, logits) = stage.normalize(embeddings), channels
    classifier.fit_rows(features, targets, groups)
    detector = OodDetector.fit(classifier, None, features, targets, groups)
    stage = replace(stage, detector=detector)
    if len(rows) < 2:
        return stage
    scores = _compute_out_of_fold_scores(classifier, features, targets, groups, rows)
    weight, calibration = _select_weight(
        logits, classifier.inverse_temperature_ * scores, targets, rows, balance
    )
    stage = replace(
        stage,
        weight=weight,
        inverse_temperature=calibration.inverse_temperature,
        offsets=calibration.offsets,
    )
    fused = stage.fuse(logits, scores)
    stage = replace(stage, exit_margin=_select_exit_margin(logits, fused, tolerance))
    is_needed = stage.is_needed(logits, familiarity)
    stage = replace(stage, share=float(is_needed.mean()))
    if detector is None or familiarity is None:
        return stage
    network_familiarity = detector.compute_out_of_fold_familiarity(
        features, targets, groups, OutOfFold(rows, scores), False
    )
    signals = compute_ood_signals(np.where(is_needed, network_familiarity, familiarity), None)
    probabilities = softmax(np.where(is_needed[:, None], fused, logits), axis=1)
    return replace(stage, calibration=OodCalibration.fit(signals, probabilities, targets[rows]))


def _compute_signed_roots(values: Floats) -> Floats:
    return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))


def _mix(logits: Scores, network_logits: Scores, weight: float) -> Scores:
    return (1 - weight) * logits + weight * network_logits


def _compute_out_of_fold_scores(
    classifier: Svm, features: Floats, targets: Targets, groups: Targets, rows: Targets
) -> Scores:
    scored_rows, scores = classifier.out_of_fold_
    if np.isin(rows, scored_rows).all():
        return scores[np.searchsorted(scored_rows, rows)]
    # The streaming solver holds out only some images, and not the same ones for each model.
    is_kept = ~np.isin(groups, groups[rows])
    if len(np.unique(targets[is_kept])) < len(classifier.classes_):
        is_kept[np.unique(targets, return_index=True)[1]] = True
    other = _EmbeddingSvm(balance=classifier.balance, n_jobs=1)
    other.fit_rows(features[is_kept], targets[is_kept], groups[is_kept])
    gain = other.inverse_temperature_ / classifier.inverse_temperature_
    return gain * other.compute_scores(features[rows])


def _select_weight(
    logits: Scores, network_logits: Scores, targets: Targets, rows: Targets, balance: bool
) -> tuple[float, Calibration]:
    calibrations = {
        weight: calibrate(_mix(logits, network_logits, weight), targets, rows, balance)
        for weight in _WEIGHTS.tolist()
    }

    def compute_cost(weight: float) -> float:
        return calibrations[weight].loss + _WEIGHT_PRIOR / len(rows) * (weight - 0.5) ** 2

    best = min(calibrations, key=compute_cost)
    # Gains apply only to classes without out-of-fold samples, which both models have rescaled.
    calibration = calibrations[best]
    offsets = np.where(calibration.gains == 1, calibration.offsets, 0)
    return best, calibration._replace(offsets=offsets)


def _select_exit_margin(logits: Scores, fused: Scores, tolerance: float) -> float:
    """The lowest margin above which the network is expected to add at most `tolerance`.

    Expectations under the fused probabilities vary less than counts of errors.
    """
    probabilities, margins = softmax(fused, axis=1), compute_margins(logits)
    gains = probabilities.max(axis=1) - probabilities[np.arange(len(logits)), logits.argmax(axis=1)]
    order = np.argsort(-margins, kind="stable")
    # Half an image allows for a new image that is worse than any of these.
    is_excess = np.cumsum(gains[order]) > max(tolerance * len(gains) - 0.5, 0)
    return float(
        max([np.log(_MIN_EXIT_ODDS), *np.nextafter(margins[order][is_excess][:1], np.inf)])
    )
