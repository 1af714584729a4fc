"""Inference: the job that computes a row per image, and the predictions from those rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .. import _core
from .._base.checks import Floats
from ..classifiers.calibration import Scores
from ..classifiers.svm import Svm
from ..encoders.base import Encode, ImageEncoder
from ..encoders.channels import Channels
from ..engine.jobs import Batch, DeduplicatedNotice, Job, Outcome
from ..images.reading import DecodedImage
from .cascade import ScoreImages, Stage, make_final_stage
from .ood import OodDetector, get_ood_columns
from .prediction import Predictions, classify_features, classify_scores

# An image with this multiple of the training tile side is probably a raster to be mapped.
_RASTER_SIDE_RATIO = 4
# Fine-detail statistics depend on the resolution, which probably differs beyond this side ratio.
_DETAIL_SIDE_RATIO = 1.4


@dataclass(frozen=True, eq=False)
class Predictor:
    """A job's row is the feature vector or, with `stages`, class scores then `ood_columns`."""

    encoder: ImageEncoder
    classifier: Any
    ood_detector: OodDetector | None
    ood_columns: slice
    stages: list[Stage]

    @classmethod
    def create(
        cls,
        encoder: ImageEncoder,
        classifier: Any,
        ood_detector: OodDetector | None,
        early_stages: list[Stage],
        early_exit: bool,
    ) -> Predictor:
        stages = (
            [*early_stages, make_final_stage(encoder, classifier)]
            if early_exit and early_stages
            else []
        )
        return cls(
            encoder, classifier, ood_detector, get_ood_columns(encoder, early_stages), stages
        )

    @property
    def has_scores(self) -> bool:
        """Whether a row starts with the class scores."""
        return bool(self.stages)

    @cached_property
    def score(self) -> ScoreImages:
        return ScoreImages(self.encoder, self.stages, self.ood_columns)

    def make_job(self) -> Encode:
        return self.score if self.stages else Encode(self.encoder)

    def make_window_predictor(self) -> Predictor | None:
        """Return a predictor whose descriptors overlapping windows can share, or None."""
        compiled, svm = self.encoder.get_compiled(), self.classifier
        is_linear = isinstance(svm, Svm) and svm.kernel == "linear" and not hasattr(svm, "center_")
        # Without a writer, as with fine detail, the core does not compute every feature.
        if not is_linear or not isinstance(compiled, Channels) or compiled.writer is None:
            return None
        stages = self.stages or [make_final_stage(self.encoder, svm)]
        # Stages that also share their sums are several times faster. They suffice if they have the
        # main descriptor (channel 0), which the first cascade stage lacks.
        shares_sums = compiled.encoder.shareable()
        fast = [stage for stage in stages if all(shares_sums[stage.first : stage.end])]
        return replace(self, stages=fast if fast and fast[-1].first == 0 else stages)

    def get_scores(self, batch: Batch) -> Scores:
        return batch.rows[:, : len(self.classifier.classes_)].astype(np.float64)

    def predict_labels(self, batch: Batch) -> Predictions:
        """Classify without OOD detection, which does not change the predicted class."""
        if self.stages:
            return classify_scores(self.classifier, batch, self.get_scores(batch))
        return classify_features(self.classifier, batch)

    def compute_predictions(self, batch: Batch, n_jobs: int | None) -> Predictions:
        predictions = self.predict_labels(batch)
        if self.ood_detector is None:
            return predictions
        columns = slice(len(self.classifier.classes_), None) if self.stages else self.ood_columns
        return self.ood_detector.apply(
            predictions, batch.rows[:, columns], len(self.stages) > 1, n_jobs
        )


class SizeWarningJob(Job):
    """Wraps a job, adding a warning for images of a size that the model cannot judge."""

    def __init__(self, job: Encode, tile_size: int) -> None:
        self.tile_size, self.title, self.width = tile_size, job.title, job.width
        self.job = object.__new__(type(job))
        # copy() would call __reduce__, which rebuilds the cascade.
        vars(self.job).update(vars(job))
        self.is_batched, self.decode_options = job.is_batched, job.decode_options
        self.max_pixel_count = (_RASTER_SIDE_RATIO * tile_size) ** 2 - 1
        self.job.reader = job.reader.with_max_pixels(self.max_pixel_count) if job.reader else None

    def __reduce__(self) -> Any:
        return SizeWarningJob, (self.job, self.tile_size)

    def run_in_core(self, images: list[Any], rows: Floats, workers: _core.Workers) -> list[Any]:
        accepted = [
            None
            if isinstance(image, DecodedImage) and math.prod(image.full_size) > self.max_pixel_count
            else image
            for image in images
        ]
        return self.job.run_in_core(accepted, rows, workers)

    def load(self, image: Any) -> DecodedImage:
        return self.job.load(image)

    def run(self, image: DecodedImage, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        outcome, pixel_count = self.job.run(image, index, row, workers), math.prod(image.full_size)
        if outcome.notice or not (notice := self._describe_size(pixel_count)):
            return outcome
        return outcome._replace(notice=DeduplicatedNotice(notice))

    def _describe_size(self, pixel_count: int) -> str | None:
        if pixel_count > self.max_pixel_count:
            return (
                f"is far larger than the training tiles of about {self.tile_size} pixels, and gets "
                "one label. For a class map, use `scenerec map` or classify_raster"
            )
        ratio = pixel_count**0.5 / self.tile_size
        has_fine_detail = self.decode_options and self.decode_options.fine_detail
        if has_fine_detail and max(ratio, 1 / ratio) > _DETAIL_SIDE_RATIO:
            return (
                f"differs in size from the training images of about {self.tile_size} pixels. This "
                "model reads fine detail, so its label is valid only at their resolution: do not "
                "rescale the images, or train on images of this size"
            )
        return None
