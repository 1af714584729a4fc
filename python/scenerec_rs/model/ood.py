"""Out-of-distribution (OOD) detection for a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base.named_arrays import Arrays, add_prefix, select_prefix
from ..classifiers.calibration import OutOfFold, Scores, Targets
from ..classifiers.disk_rows import Rows, RowView
from ..classifiers.familiarity import (
    Neighborhood,
    OodCalibration,
    compute_ood_signals,
    sample_balanced,
)
from ..classifiers.quantized_rows import QuantizedRows
from ..classifiers.svm import Svm
from ..encoders.base import ImageEncoder
from ..encoders.channels import Channels
from ..encoders.residual import FisherVector
from .cascade import Stage
from .prediction import Predictions

_MAX_FEATURE_COUNT = 4096


def get_ood_columns(encoder: ImageEncoder, stages: Sequence[Stage]) -> slice:
    """Return the feature columns for OOD detection, from a channel that precedes any exit."""
    compiled = encoder.get_compiled()
    channel = stages[0].first if stages else 0
    span = getattr(compiled, "spans", [slice(0, compiled.length)])[channel]
    start, length = span.start, span.stop - span.start
    if isinstance(encoder, FisherVector):
        # The second-order blocks of region 0 separate OOD images best.
        length = encoder.channels_[channel]["centers"].size
        start += length
    return slice(start, start + min(length, _MAX_FEATURE_COUNT))


def select_ood_features(rows: Rows, encoder: ImageEncoder, stages: Sequence[Stage]) -> Rows:
    compiled, columns = encoder.get_compiled(), get_ood_columns(encoder, stages)
    if isinstance(rows, QuantizedRows) and isinstance(compiled, Channels):
        channel = stages[0].first if stages else 0
        rows = rows.select(channels=range(channel, channel + 1))
        start = compiled.spans[channel].start
        columns = slice(columns.start - start, columns.stop - start)
    return RowView(rows, np.arange(rows.shape[0]), columns)


@dataclass(frozen=True, eq=False)
class OodDetector:
    """`full` calibrates the full classifier's scores, and `staged` the cascade's."""

    neighborhood: Neighborhood
    full: OodCalibration
    staged: OodCalibration

    @classmethod
    def fit(
        cls,
        classifier: Any,
        staged: OutOfFold | None,
        features: Rows,
        targets: Targets,
        groups: Targets,
    ) -> Self | None:
        """Fit to the first `len(targets)` rows of `features`; later rows are augmented samples.

        Return None if there are fewer than two groups.
        """
        image_indices = np.arange(len(targets))
        reference_indices = sample_balanced(targets, image_indices)
        if len(np.unique(groups[reference_indices])) < 2:
            return None
        neighborhood = Neighborhood.fit(features[reference_indices], groups[reference_indices])
        full = classifier.out_of_fold_ if isinstance(classifier, Svm) else None
        rows = (
            image_indices[:0]
            if full is None
            else np.intersect1d((staged or full).rows, image_indices)
        )
        if len(rows) < 2:
            rows, full, staged = image_indices, None, None
        rows = sample_balanced(targets, rows)
        knn_similarity = neighborhood.compute_out_of_fold_similarity(
            features[rows], groups[rows], groups[reference_indices]
        )

        def fit_calibration(out_of_fold: OutOfFold | None) -> OodCalibration:
            scores = (
                None
                if out_of_fold is None
                else out_of_fold.scores[np.searchsorted(out_of_fold.rows, rows)]
            )
            probabilities = None if scores is None else classifier.compute_probabilities(scores)
            return OodCalibration.fit(
                compute_ood_signals(knn_similarity, scores), probabilities, targets[rows]
            )

        return cls(neighborhood, fit_calibration(full), fit_calibration(staged or full))

    def compute_familiarity(
        self, features: NDArray[Any], scores: Scores, is_staged: bool, n_jobs: int | None
    ) -> Scores:
        signals = compute_ood_signals(
            self.neighborhood.compute_similarity(features, n_jobs), scores
        )
        return (self.staged if is_staged else self.full).compute_familiarity(signals)

    def compute_out_of_fold_familiarity(
        self,
        features: Rows,
        targets: Targets,
        groups: Targets,
        out_of_fold: OutOfFold,
        is_staged: bool,
    ) -> Scores:
        """For the images of `out_of_fold`. The other arguments are as they were for `fit`."""
        rows, reference_groups = (
            out_of_fold.rows,
            groups[sample_balanced(targets, np.arange(len(targets)))],
        )
        similarity = self.neighborhood.compute_out_of_fold_similarity(
            features[rows], groups[rows], reference_groups
        )
        signals = compute_ood_signals(similarity, out_of_fold.scores)
        return (self.staged if is_staged else self.full).compute_familiarity(signals)

    def apply(
        self, predictions: Predictions, features: NDArray[Any], is_staged: bool, n_jobs: int | None
    ) -> Predictions:
        """Add familiarity to `predictions`, and smooth the probabilities where it is low."""
        calibration = self.staged if is_staged else self.full
        familiarity = self.compute_familiarity(features, predictions.scores, is_staged, n_jobs)
        familiarity[predictions.batch.failed_rows] = 0
        smoothed = calibration.smooth_probabilities(predictions.probabilities, familiarity)
        return predictions._replace(probabilities=smoothed, familiarity=familiarity)

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {
            "samples": self.neighborhood.samples,
            "densities": self.neighborhood.densities,
        }
        return (
            arrays
            | add_prefix("full", self.full.to_arrays())
            | add_prefix("staged", self.staged.to_arrays())
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        if arrays["densities"].shape != arrays["samples"].shape[:1]:
            raise ValueError(
                f"familiarity.densities has shape {arrays['densities'].shape}, "
                f"expected {arrays['samples'].shape[:1]}"
            )
        calibrations = (
            OodCalibration.from_arrays(select_prefix(name, arrays)) for name in ("full", "staged")
        )
        return cls(Neighborhood(arrays["samples"], arrays["densities"]), *calibrations)
