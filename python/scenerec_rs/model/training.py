"""The training pipeline: decode, group, select settings, fit vocabularies, extract, fit stages."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from .._base import progress
from .._base.checks import resolve_seed
from .._base.estimator import get_settings
from .._base.labels import as_labels
from ..backbone.network import Backbone
from ..classifiers.base import ScoringClassifier, encode_labels
from ..classifiers.calibration import OutOfFold, Targets
from ..classifiers.disk_rows import Rows
from ..classifiers.svm import Svm
from ..encoders.base import ImageEncoder
from ..encoders.channels import Channels
from ..encoders.residual import FisherVector
from ..engine.collection import CACHE_BYTES, ImageCollection
from ..engine.loop import Runner, ignore_error
from ..images.inputs import as_image_sequence
from ..search.extraction import SignatureSet, try_extract_signatures
from ..search.linking import find_split_groups
from ..search.scan import MIN_SIGNATURE_SIDE, preload_images, reuse_scan
from ..search.training_index import TrainingIndex
from .backbone_jobs import get_decode_scale
from .cascade import Stage, fit_stages
from .groups import split_dominant_groups, validate_groups
from .selection import select_settings
from .training_features import (
    MAX_AUGMENTED_COUNT,
    TrainingFeatures,
    check_classes,
    extract_training_features,
)


class PreparedData(NamedTuple):
    """The results of the steps before classifier training."""

    encoder: ImageEncoder
    selection_summary: str
    training_index: TrainingIndex | None
    groups: Targets
    features: TrainingFeatures


class TrainingPipeline:
    """Training steps for one labelled collection.

    Each step caches its latest result, keyed by its settings, so a series of models recomputes only
    the steps whose settings differ.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        groups: Any,
        runner: Runner,
        is_precomputed: bool,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.cache_bytes = cache_bytes
        self.inputs, self.runner, self.sources = X, runner, as_image_sequence(X, is_precomputed)
        self.labels = as_labels(y, len(self.sources))
        self.targets = encode_labels(self.labels)[1]
        self.explicit_groups = None if groups is None else validate_groups(groups, self.targets)
        self.times: dict[str, float] = {}
        self._results: dict[str, tuple[Any, Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._results):
            self._discard_result(name)

    def prepare(
        self,
        encoder: ImageEncoder,
        classifier: Any,
        augment: bool,
        is_frozen: bool = False,
        backbone: Backbone | None = None,
    ) -> PreparedData:
        """Fit `encoder` unless `is_frozen`, and extract rows in the storage for `classifier`."""
        if isinstance(classifier, ScoringClassifier):
            classifier.check_sample_count(len(self.sources))
        seed = resolve_seed(getattr(encoder, "random_state", 0))
        options = encoder.get_decode_options()
        if options and is_frozen:
            options = encoder.get_compiled().decode_options
        if options:
            options = options.scale_working_size(get_decode_scale(options, backbone))
        # Every subsample, and the image cache, is a prefix of this order.
        order = np.random.default_rng(seed).permutation(len(self.sources)).tolist()
        decoding_key = seed, options and (options.cache_key, options.levels)
        images, signature_set = self._run_step(
            "decoding", decoding_key, lambda: self._decode_images(options, order)
        )
        training_index, groups = self._run_step(
            "looking for copies", (), lambda: self._group_images(images, signature_set)
        )
        selection_summary, is_fisher = (
            "",
            isinstance(encoder, FisherVector) and not encoder.is_precomputed,
        )
        if is_fisher and not is_frozen:
            encoder, selection_summary, detail_images = self._run_step(
                "choosing settings",
                # `get_settings` resolves "auto" to a value that could also be explicit.
                (seed, get_settings(encoder), encoder.get_auto_parameters()),
                lambda: select_settings(encoder, images, self.targets, groups, seed),
            )
            encoder = clone(encoder)
            if detail_images is not None:
                images = detail_images
                with progress.record_time(self.times, "decoding fine detail"):
                    images.preload(order, self.runner.n_jobs)
        if not is_frozen:
            encoder.restore(self._fit_vocabularies(encoder, images, seed))
        is_svm, feature_count = isinstance(classifier, Svm), encoder.get_compiled().length
        augment = augment and is_fisher and is_svm
        if augment and encoder.has_fine_detail:
            # Blur, noise and recompression all alter the detail that the labels depend on.
            augment = False
            selection_summary = ", ".join(filter(None, [selection_summary, "augmentation off"]))
        storage = {
            "augment": augment,
            # Signed square roots are light-tailed enough for 4-bit quantisation.
            "quantize": is_fisher and is_svm and classifier.kernel == "linear" and encoder.improved,
            "on_disk": is_svm
            and classifier.uses_streaming(
                len(images) + augment * MAX_AUGMENTED_COUNT, feature_count
            ),
        }
        features = self._run_step(
            "training features",
            (seed, get_settings(encoder), storage, backbone),
            lambda: extract_training_features(
                encoder, images, order, self.runner, backbone, **storage
            ),
        )
        check_classes(features, self.labels)
        return PreparedData(encoder, selection_summary, training_index, groups, features)

    def _decode_images(
        self, options: Any, order: list[int]
    ) -> tuple[ImageCollection, SignatureSet | None]:
        images = ImageCollection(self.sources, options, self.cache_bytes)
        signature_set = reuse_scan(self.inputs, images)
        images.preload(order, self.runner.n_jobs)
        if self.runner.on_error == "raise" and images.errors:
            raise images.errors[0]
        return images, signature_set

    def _group_images(
        self, images: ImageCollection, signature_set: SignatureSet | None
    ) -> tuple[TrainingIndex | None, Targets]:
        n_jobs, groups = self.runner.n_jobs, self.explicit_groups
        if images.options and signature_set is None:
            if images.options.max_side < MIN_SIGNATURE_SIDE:
                images = preload_images(self.sources, n_jobs)
            signature_set = try_extract_signatures(images, self.runner)
        if signature_set and groups is None:
            if (groups := signature_set.groups) is None:
                groups = find_split_groups(signature_set.signatures, images, n_jobs)
            groups = split_dominant_groups(np.unique_inverse(groups).inverse_indices, self.labels)
        training_index = (
            TrainingIndex.from_signatures(signature_set, n_jobs) if signature_set else None
        )
        return training_index, np.arange(len(images)) if groups is None else groups

    def _fit_vocabularies(self, encoder: ImageEncoder, images: ImageCollection, seed: int) -> Any:
        # Sampling uncached images would read them a third time.
        is_partial = 0 < len(images.cache) < len(images)
        sample = images.select(sorted(images.cache)) if is_partial else images
        settings = get_settings(encoder)
        key = {name: settings[name] for name in settings.keys() - getattr(encoder, "ENCODING", ())}
        on_error = "raise" if self.runner.on_error == "raise" else ignore_error
        return self._run_step(
            "vocabulary",
            (seed, key),
            lambda: encoder.learn(sample, images.levels, seed, on_error, True).to_arrays(),
        )

    def _run_step[Result](self, step: str, key: Any, compute: Callable[[], Result]) -> Result:
        if step not in self._results or self._results[step][0] != key:
            # Discard the old result first, to bound peak memory.
            self._discard_result(step)
            with progress.record_time(self.times, step):
                self._results[step] = key, compute()
        result: Result = self._results[step][1]
        return result

    def _discard_result(self, step: str) -> None:
        if isinstance(result := self._results.pop(step, (None, None))[1], TrainingFeatures):
            result.files.close()


def fit_classifier(
    classifier: Any, encoder: ImageEncoder, rows: Rows, labels: NDArray[Any], groups: Targets
) -> tuple[list[Stage], OutOfFold | None]:
    """Fit `classifier`. Return the early stages and the cascade's out-of-fold scores, if any."""
    compiled = encoder.get_compiled()
    if (
        isinstance(classifier, Svm)
        and classifier.kernel == "linear"
        and isinstance(compiled, Channels)
    ):
        return fit_stages(classifier, compiled, rows, labels, groups)
    if isinstance(classifier, ScoringClassifier):
        classifier.fit_rows(rows, labels, groups)
    else:
        classifier.fit(rows, labels)
    return [], None
