"""Selection of `FisherVector`'s "auto" parameters by cross-validation on a training subsample.

A small probe encoder encodes the subsample once, with every candidate channel and region. Gram
matrices are additive, so each candidate costs one sum and one inverse. A candidate replaces the
default only if it is significantly better, which keeps the selection stable on small sets.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy.special import log_softmax
from sklearn.base import clone

from .._base.checks import Floats
from ..classifiers import least_squares
from ..classifiers.calibration import Scores, Targets, assign_folds, sample_stratified
from ..encoders import defaults
from ..encoders.base import Encode
from ..encoders.channels import Channels
from ..encoders.descriptors import BandStatistics, Channel, LocalColor
from ..encoders.layout import parse_layout
from ..encoders.residual import FisherVector
from ..engine.collection import ImageCollection
from ..engine.loop import Runner, ignore_error
from ..images.levels import STANDARD_BANDS
from ..images.reading import DecodedImage
from .detail_selection import select_fine_detail

_PROBE_IMAGE_COUNT, _FLIPPED_IMAGE_COUNT = 320, 120
_WORD_COUNT, _PCA_DIMS = 32, 32
# A vocabulary that is not built in is fitted to every n-th image of the subsample.
_SAMPLE_STRIDE = 3
_RIDGE, _FOLD_COUNT = 0.2, 8
# Small images are upscaled by this factor, to at least this working size.
_UPSCALE_FACTOR, _MIN_WORKING_SIZE = 2.5, 96
# A candidate must lower the default's log loss by this many standard errors and by this amount.
_MIN_Z_SCORE, _MIN_LOSS_DECREASE = 2.0, 0.01
# The probe (few words, no xy) overestimates the benefit of a grid, which triples the feature count.
# A grid must therefore reduce the log loss to this fraction.
_MAX_GRID_LOSS_RATIO = 0.7
# Fine detail costs a full-size decode and the early exits, so it must reduce the log loss to this
# fraction, or by this amount.
_MAX_DETAIL_LOSS_RATIO, _MIN_DETAIL_LOSS_DECREASE = 0.4, 0.2
# Flip invariance is disabled if flipping lowers the true class's mean margin by this fraction.
_MAX_FLIP_MARGIN_DROP = 0.18
# One class can veto an invariance if its recall drops by this much, and by this z-score.
_MAX_RECALL_DROP, _RECALL_DROP_Z_SCORE = 0.3, 3.0
# Candidate multiples of a channel's default weight.
_WEIGHT_FACTORS = (1.0, 0.0, 2.0, 5.0)
_LAYOUT_NAMES = {"bands": "horizontal bands", "none": "off", "grid": "grid"}
_ALL_REGIONS = [(1, 1), *(layout[1][:2] for layout in defaults.LAYOUTS.values() if layout)]
_COLOR_REGIONS = _ALL_REGIONS[:2]
# Channel indices of the probe encoder.
_UPRIGHT, _ROTATION_INVARIANT, _COLOR, _BANDS = range(4)


class ValidationResult(NamedTuple):
    """Each image's out-of-fold log loss, true-class margin and class probabilities."""

    losses: Scores
    margins: Scores
    probabilities: Scores


class Selection(NamedTuple):
    encoder: FisherVector
    # The value of `SceneClassifier.chosen_`.
    summary: str
    # The images with fine-detail statistics, if selection enabled those.
    detail_images: ImageCollection | None = None


def select_settings(
    encoder: FisherVector, images: ImageCollection, targets: Targets, groups: Targets, seed: int
) -> Selection:
    """Return a clone of `encoder` with its "auto" parameters selected and the others unchanged."""
    selected, auto_parameters, summary_items = clone(encoder), encoder.get_auto_parameters(), []
    if {"min_size", "max_size"} <= auto_parameters:
        size = _select_working_size(images)
        selected.set_params(min_size=size, max_size=size)
        summary_items.append(f"working size {size}")
    if auto_parameters <= {"min_size", "max_size"}:
        return Selection(selected, ", ".join(summary_items))
    probe = Probe(selected, images, targets, groups, seed)
    if not probe.is_usable:
        return Selection(
            selected, ", ".join([*summary_items, "other settings default (too few images)"])
        )
    if "turns" in auto_parameters:
        selected.turns = probe.prefers_rotation_invariance()
        summary_items.append(f"rotation invariance {'on' if selected.turns else 'off'}")
    main_channel = _ROTATION_INVARIANT if selected.is_rotation_invariant else _UPRIGHT
    # Spatial layout is uninformative under rotation invariance.
    layout = "none" if selected.is_rotation_invariant else probe.select_layout()
    if "layout" in auto_parameters:
        selected.layout = defaults.LAYOUTS[layout]
        summary_items.append(f"spatial layout {_LAYOUT_NAMES[layout]}")
    if "xy" in auto_parameters and not selected.is_rotation_invariant:
        selected.xy = layout != "none"
    if "mirror" in auto_parameters:
        selected.mirror = not probe.is_flip_sensitive(main_channel, layout)
        summary_items.append(f"flip invariance {'on' if selected.mirror else 'off'}")
    color_weight = LocalColor.weight if selected.color else 0.0
    if "color" in auto_parameters:
        color_weight = weight = probe.select_weight(main_channel, layout, _COLOR, LocalColor.weight)
        # Resolve the descriptors now, so that `color=False` does not remove their colour.
        selected.set_params(
            features=selected.resolve_parameter("features"),
            extra=selected.resolve_parameter("extra"),
        )
        selected.color = LocalColor(weight=weight) if weight else False
        summary_items.append(f"local colour weight {weight:g}" if weight else "local colour off")
    if (
        "extra" in auto_parameters
        and not selected.is_rotation_invariant
        and not probe.needs_texture_channels(layout)
    ):
        selected.extra = tuple(
            channel for channel in selected.resolve_parameter("extra") if channel.stage < 2
        )
        summary_items.append("texture channels off")
    if "extra" in auto_parameters and probe.bands != STANDARD_BANDS:
        default_channel = BandStatistics(probe.bands).make_channel()
        weight = (
            probe.select_weight(main_channel, layout, _BANDS, default_channel.weight)
            or default_channel.weight
        )
        selected.extra = (
            *selected.resolve_parameter("extra"),
            replace(default_channel, weight=weight),
        )
        summary_items.append(f"band statistics weight {weight:g}")
    detail_images = None
    if "fine_detail" in auto_parameters:
        detail_images = probe.select_fine_detail(images, main_channel, layout, color_weight)
        selected.fine_detail = detail_images is not None
    summary_items += ["fine detail on"] if selected.has_fine_detail else []
    return Selection(selected, ", ".join(summary_items), detail_images)


def _select_working_size(images: ImageCollection) -> int:
    decoded = (image for image in images.cache.values() if isinstance(image, DecodedImage))
    sides = [math.prod(image.full_size) ** 0.5 for image in decoded]
    size = _UPSCALE_FACTOR * np.median(sides or [defaults.WORKING_SIZE])
    return int(np.clip(16 * round(size / 16), _MIN_WORKING_SIZE, defaults.WORKING_SIZE))


def make_probe_encoder(has_color: bool) -> FisherVector:
    return FisherVector(
        _WORD_COUNT,
        features=defaults.make_first_stage_sift(False, has_color),
        color=False,
        extra=[
            Channel(defaults.make_first_stage_sift(True, has_color), _WORD_COUNT, _PCA_DIMS),
            Channel(LocalColor(12), _WORD_COUNT, _PCA_DIMS, layout=_COLOR_REGIONS),
        ],
        pca_dims=_PCA_DIMS,
        mirror=False,
        xy=False,
        layout=_ALL_REGIONS,
    )


class Probe:
    def __init__(
        self,
        template: FisherVector,
        images: ImageCollection,
        targets: Targets,
        groups: Targets,
        seed: int,
    ) -> None:
        indices = sample_stratified(targets, _PROBE_IMAGE_COUNT, seed)
        self.runner = Runner(template.n_jobs, ignore_error)
        self.images = images.decode(indices.tolist(), template.n_jobs)
        sizes = {name: template.resolve_parameter(name) for name in ("min_size", "max_size")}
        self.encoder = make_probe_encoder(template.color is not False)
        try:
            self.encoder.set_params(n_jobs=template.n_jobs, **sizes)
            self.encoder.learn(
                self.images[::_SAMPLE_STRIDE], images.levels, seed, ignore_error, True
            )
        # The training step raises the same error, in terms of the user's settings.
        except ValueError:
            self.is_usable = False
            return
        rows = self.runner.compute_rows(Encode(self.encoder, quiet=True), self.images)
        usable = np.flatnonzero(rows.any(axis=1))
        self.images, self.rows = [self.images[index] for index in usable], rows[usable]
        self.targets = np.unique(targets[indices[usable]], return_inverse=True)[1]
        self.groups, self.mean = groups[indices[usable]], self.rows.mean(axis=0)
        self.rows -= self.mean
        self.bands = self.encoder.levels_.bands if self.encoder.levels_ else STANDARD_BANDS
        self.is_usable = 2 <= len(set(self.targets)) < len(set(self.groups))
        self.indices = indices[usable]
        self._grams: dict[tuple[int, str], Floats] = {}
        self._results: dict[tuple[int, str, int, float], ValidationResult] = {}

    def prefers_rotation_invariance(self) -> bool:
        """Rotation invariance wins ties, because it also generalises to rotated images."""
        invariant, upright = (
            self._cross_validate(
                self._get_gram(channel, layout)
                + self._get_gram(_COLOR, "none") * LocalColor.weight**2
            )
            for channel, layout in ((_ROTATION_INVARIANT, "none"), (_UPRIGHT, "bands"))
        )
        return not _outperforms(upright, invariant) and not self._has_recall_drop(
            upright.margins, invariant.margins
        )

    def select_layout(self) -> str:
        results = {
            name: self._cross_validate(self._get_gram(_UPRIGHT, name)) for name in _LAYOUT_NAMES
        }
        if results["grid"].losses.mean() > _MAX_GRID_LOSS_RATIO * results["bands"].losses.mean():
            del results["grid"]
        return list(results)[_select_best(list(results.values()))]

    def needs_texture_channels(self, layout: str) -> bool:
        """Test the last stage's texture channels, with rotation-invariant SIFT as a proxy."""
        upright = self._get_gram(_UPRIGHT, layout)
        baseline, with_texture = (
            self._cross_validate(upright + w * self._get_gram(_ROTATION_INVARIANT, "none"))
            for w in (0, 1)
        )
        return not _outperforms(baseline, with_texture)

    def select_weight(
        self, main_channel: int, layout: str, channel: int, default_weight: float
    ) -> float:
        weights = [default_weight * factor for factor in _WEIGHT_FACTORS]
        results = [self._validate_sum(main_channel, layout, channel, weight) for weight in weights]
        return weights[_select_best(results)]

    def select_fine_detail(
        self, images: ImageCollection, main_channel: int, layout: str, color_weight: float
    ) -> ImageCollection | None:
        baseline = self._validate_sum(main_channel, layout, _COLOR, color_weight)

        def improves_probe(features: Floats) -> bool:
            gram = self._sum_grams(main_channel, layout, _COLOR, color_weight)
            # The probe's channels share a unit norm.
            result = self._cross_validate(gram + features @ features.T / len(self._columns))
            loss = baseline.losses.mean()
            max_loss = max(_MAX_DETAIL_LOSS_RATIO * loss, loss - _MIN_DETAIL_LOSS_DECREASE)
            return bool(result.losses.mean() < max_loss) and _outperforms(result, baseline)

        return select_fine_detail(
            images,
            self.indices,
            self.targets,
            baseline.probabilities,
            float(np.median([math.prod(image.full_size) for image in self.images])) ** 0.5,
            improves_probe,
            self.runner.n_jobs,
        )

    def is_flip_sensitive(self, channel: int, layout: str) -> bool:
        """Return whether horizontal flips lower the out-of-fold margins, by a paired test."""
        gram = self._get_gram(channel, layout)
        flip_indices = np.arange(0, len(gram), math.ceil(len(gram) / _FLIPPED_IMAGE_COUNT))
        flipped = [
            image._replace(pixels=np.ascontiguousarray(image.pixels[:, ::-1]))
            for image in (self.images[index] for index in flip_indices)
        ]
        rows = self.runner.compute_rows(Encode(self.encoder, quiet=True), flipped) - self.mean
        products, margins = self._compute_products(rows, channel, layout), np.zeros((2, len(gram)))
        folds = assign_folds(self.targets, _FOLD_COUNT, groups=self.groups)
        for fold in np.unique(folds[flip_indices][folds[flip_indices] >= 0]):
            train_indices, is_test = np.flatnonzero(folds != fold), folds[flip_indices] == fold
            test_indices, one_hot = (
                flip_indices[is_test],
                np.eye(self.targets.max() + 1)[self.targets[train_indices]],
            )
            system = gram[
                np.ix_(train_indices, train_indices)
            ] + _RIDGE * gram.diagonal().mean() * np.eye(len(train_indices))
            duals = np.linalg.solve(system, one_hot - one_hot.mean(axis=0))
            for out, kernel_rows in zip(
                margins, (gram[test_indices], products[is_test]), strict=True
            ):
                out[test_indices] = _compute_margins(
                    kernel_rows[:, train_indices] @ duals, self.targets[test_indices]
                )
        drops = (margins[0] - margins[1])[flip_indices]
        is_large = drops.mean() > _MAX_FLIP_MARGIN_DROP * np.abs(margins[0, flip_indices]).mean()
        return bool(is_large and _is_significant(drops)) or self._has_recall_drop(*margins)

    @cached_property
    def _columns(self) -> list[slice]:
        return cast(Channels, self.encoder.get_compiled()).spans

    def _sum_grams(self, main_channel: int, layout: str, channel: int, weight: float) -> Floats:
        return self._get_gram(main_channel, layout) + weight**2 * self._get_gram(channel, layout)

    def _validate_sum(
        self, main_channel: int, layout: str, channel: int, weight: float
    ) -> ValidationResult:
        if (key := (main_channel, layout, channel, weight)) not in self._results:
            self._results[key] = self._cross_validate(self._sum_grams(*key))
        return self._results[key]

    def _get_gram(self, channel: int, layout: str) -> Floats:
        if (channel, layout) not in self._grams:
            self._grams[channel, layout] = self._compute_products(self.rows, channel, layout)
        return self._grams[channel, layout]

    def _compute_products(self, rows: Floats, channel: int, layout: str) -> Floats:
        """Return `rows @ self.rows.T` for one channel, at unit weight and with `layout`."""
        span, grids = self._columns[channel], parse_layout(_ALL_REGIONS)
        if channel == _COLOR:
            grids, layout = (
                parse_layout(_COLOR_REGIONS),
                "none" if layout == "none" else "bands",
            )
        if channel in (_ROTATION_INVARIANT, _BANDS):
            grids, layout = grids[:1], "none"
        region_count = sum(row_count * column_count for row_count, column_count, _ in grids)
        weights = {
            (row_count, column_count): w
            for row_count, column_count, w in parse_layout(defaults.LAYOUTS[layout])
        }
        start, width = span.start, (span.stop - span.start) // region_count
        total = np.zeros((len(rows), len(self.rows)), np.float32)
        for row_count, column_count, _ in grids:
            columns = slice(start, start := start + row_count * column_count * width)
            if weight := weights.get((row_count, column_count)):
                total += weight**2 * (rows[:, columns] @ self.rows[:, columns].T)
        return total * (
            region_count
            / sum(
                row_count * column_count * w**2 for (row_count, column_count), w in weights.items()
            )
        )

    def _cross_validate(self, gram: Floats) -> ValidationResult:
        calibration = least_squares.solve(gram, self.targets, self.groups, _RIDGE).calibration
        (rows, scores), (losses, margins) = calibration.out_of_fold, np.zeros((2, len(gram)))
        log_probabilities = log_softmax(calibration.inverse_temperature * scores, axis=1)
        losses[rows] = -log_probabilities[np.arange(len(rows)), self.targets[rows]]
        margins[rows] = _compute_margins(scores, self.targets[rows])
        probabilities = np.zeros((len(gram), scores.shape[1]))
        probabilities[rows] = np.exp(log_probabilities)
        return ValidationResult(losses, margins, probabilities)

    def _has_recall_drop(self, before: Scores, after: Scores) -> bool:
        """Return whether any class's recall drops significantly, which a mean could hide."""
        changes = (before > 0).astype(float) - (after > 0)
        net_errors, change_counts, test_counts = (
            np.bincount(self.targets, w) for w in (changes, abs(changes), before != 0)
        )
        return bool(
            (
                (net_errors > _MAX_RECALL_DROP * test_counts)
                & (net_errors > _RECALL_DROP_Z_SCORE * np.sqrt(change_counts))
            ).any()
        )


def _compute_margins(scores: Scores, targets: Targets) -> Scores:
    is_true_class = targets[:, None] == np.arange(scores.shape[1])
    return np.asarray(scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1))


def _is_significant(differences: Scores) -> bool:
    return bool(differences.mean() > _MIN_Z_SCORE * differences.std() / math.sqrt(len(differences)))


def _outperforms(candidate: ValidationResult, default: ValidationResult) -> bool:
    differences = default.losses - candidate.losses
    return bool(differences.mean() > _MIN_LOSS_DECREASE) and _is_significant(differences)


def _select_best(results: list[ValidationResult]) -> int:
    """Return the best candidate's index if it outperforms the default, else 0 (the default)."""
    best = int(np.argmin([result.losses.mean() for result in results]))
    return best if _outperforms(results[best], results[0]) else 0
