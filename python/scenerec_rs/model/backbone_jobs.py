"""The jobs that run a backbone: for training embeddings, and as the cascade's last stage."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .. import _core
from .._base.checks import Floats
from ..backbone.network import Backbone
from ..classifiers.familiarity import compute_ood_signals
from ..encoders.base import Encode
from ..engine.extraction import Decode
from ..engine.jobs import Batch, Job, Outcome
from ..images.decode_options import DecodeOptions
from ..images.reading import DecodedImage, load_pixels
from .fusion import BackboneStage
from .prediction import Predictions, classify_scores
from .predictor import Predictor

# The network shares the pixels decoded for the channels, unless its input is this much larger.
_MAX_UPSCALING = 1.25


def get_decode_scale(options: DecodeOptions | None, backbone: Backbone | None) -> float:
    """The size to decode at, as a multiple of the channels' working size."""
    scale = (
        np.sqrt(np.prod(backbone.input_size)) / options.max_side if options and backbone else 1.0
    )
    return float(scale) if scale > _MAX_UPSCALING else 1.0


class EmbedImages(Job):
    """An extractor of decoded images, whose rows are the backbone's embeddings."""

    title, is_batched = "Embedding", True

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.width = backbone, backbone.width

    def run_in_core(self, images: list[Any], rows: Floats, workers: _core.Workers) -> list[Any]:
        is_decoded = [isinstance(image, DecodedImage) for image in images]
        decoded = [image for image in images if isinstance(image, DecodedImage)]
        rows[is_decoded] = self.backbone.embed(decoded, workers.thread_count)
        return [is_set or None for is_set in is_decoded]

    def load(self, image: Any) -> DecodedImage:
        return load_pixels(image)

    def run(self, image: DecodedImage, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        return Outcome(self.run_in_core([image], row[None], workers)[0])


@dataclass(frozen=True, eq=False)
class BackbonePredictor(Predictor):
    """A job's row is the class scores, the familiarity at the exit, and 1 if the network ran."""

    stage: BackboneStage
    early_exit: bool

    @property
    def has_scores(self) -> bool:
        return True

    @cached_property
    def channels(self) -> Predictor:
        return Predictor(
            self.encoder, self.classifier, self.ood_detector, self.ood_columns, self.stages
        )

    def make_job(self) -> Encode:
        return _ScoreWithBackbone(self)

    def make_window_predictor(self) -> None:
        """Windows cannot share a network's sums."""

    def predict_labels(self, batch: Batch) -> Predictions:
        predictions = classify_scores(self.classifier, batch, self.get_scores(batch))
        return predictions._replace(uses_backbone=batch.rows[:, -1] > 0)

    def compute_predictions(self, batch: Batch, n_jobs: int | None) -> Predictions:
        predictions, familiarity = self.predict_labels(batch), batch.rows[:, -2].astype(float)
        if self.ood_detector is None:
            return predictions
        if self.early_exit and (calibration := self.stage.calibration):
            familiarity = calibration.compute_familiarity(compute_ood_signals(familiarity, None))
        else:
            calibration = (self.stage.detector or self.ood_detector).full
        familiarity[batch.failed_rows] = 0
        probabilities = calibration.smooth_probabilities(predictions.probabilities, familiarity)
        return predictions._replace(probabilities=probabilities, familiarity=familiarity)


class _ScoreWithBackbone(Encode):
    title = "Classifying"

    def __init__(self, predictor: BackbonePredictor) -> None:
        super().__init__(predictor.encoder)
        self.predictor, self.job = predictor, predictor.channels.make_job()
        assert self.decode_options
        scale = get_decode_scale(self.decode_options, predictor.stage.backbone)
        self.decode_options = options = self.decode_options.scale_working_size(scale)
        self.decoder = Decode(options, load_pixels)
        self.reader, self.width = options.jpeg_reader, len(predictor.classifier.classes_) + 2

    def __reduce__(self) -> Any:
        return _ScoreWithBackbone, (replace(self.predictor),)

    def run_in_core(self, images: list[Any], rows: Floats, workers: _core.Workers) -> list[Any]:
        decoded = self.decoder.decode_in_core(self.reader, images, workers)
        channel_rows = np.empty((len(images), self.job.width), np.float32)
        values = self.job.run_in_core(decoded, channel_rows, workers)
        if valid := [row for row, value in enumerate(values) if value is not None]:
            rows[valid] = self._finish(
                [decoded[row] for row in valid], channel_rows[valid], workers
            )
        return values

    def load(self, image: Any) -> DecodedImage:
        return load_pixels(image, self.decoder.decode_options or DecodeOptions())

    def run(self, image: DecodedImage, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        image = self.decoder.downscale(image, workers)
        channel_rows = np.empty((1, self.job.width), np.float32)
        outcome = self.job.run(image, index, channel_rows[0], workers)
        row[:] = self._finish([image], channel_rows, workers)[0]
        return outcome

    def _finish(
        self, images: list[DecodedImage], channel_rows: Floats, workers: _core.Workers
    ) -> Floats:
        predictor, stage, thread_count = self.predictor, self.predictor.stage, workers.thread_count
        batch = Batch(range(len(images)), channel_rows)
        predictions = predictor.channels.compute_predictions(batch, thread_count)
        inverse_temperature = predictor.classifier.inverse_temperature_
        logits, familiarity = inverse_temperature * predictions.scores, predictions.familiarity
        is_needed = stage.is_needed(logits, familiarity) | (not predictor.early_exit)
        familiarity = np.zeros(len(images)) if familiarity is None else familiarity
        if len(rows := np.flatnonzero(is_needed)):
            embeddings = stage.backbone.embed([images[row] for row in rows], thread_count)
            logits[rows], familiarity[rows] = stage.classify(logits[rows], embeddings)
        return np.column_stack([logits / inverse_temperature, familiarity, is_needed]).astype("f")
