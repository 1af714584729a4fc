"""The early-exit cascade: stages of increasing cost, each with an exit margin."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from .._base.checks import Floats, as_floats, resolve_thread_count
from .._base.named_arrays import Arrays, add_prefix, select_prefix
from .._base.threads import map_in_threads
from ..classifiers.calibration import OutOfFold, Scores, Targets
from ..classifiers.disk_rows import Rows, RowView
from ..classifiers.quantized_rows import QuantizedRows
from ..classifiers.svm import Svm
from ..encoders.base import Encode, ImageEncoder
from ..encoders.channels import Channels
from ..storage.byte_weights import round_to_bytes

# Maximum fraction of out-of-fold images that may exit with an error that the full model avoids.
_MAX_EXIT_ERROR_RATE = 0.001
# Minimum odds of the top class against the runner-up for an exit: first stage, later stages.
_MIN_FIRST_ODDS, _MIN_LATER_ODDS = 12.0, 4.0
_STAGE_KEYS = ("first", "end", "coef", "intercept", "lead")
# Each solver holds several Gram matrices.
_MAX_SOLVER_THREADS = 3


class Stage(NamedTuple):
    """A linear model of `channels[first:end]`, with scores on the full classifier's scale.

    `lead` is the exit margin. The field names are keys in model files, and the core reads them.
    """

    first: int
    end: int
    coef: Floats
    intercept: Floats
    lead: float


def select_rows(rows: Rows, indices: Targets) -> Rows:
    return rows.select(indices) if isinstance(rows, QuantizedRows) else RowView(rows, indices)


def select_channels(rows: Rows, channels: Channels, selected: range) -> Rows:
    if isinstance(rows, QuantizedRows):
        return rows.select(channels=selected)
    return RowView(rows, np.arange(rows.shape[0]), channels.get_column_slice(selected))


def fit_stages(
    full: Svm, channels: Channels, rows: Rows, labels: NDArray[Any], groups: Targets
) -> tuple[list[Stage], OutOfFold]:
    """Fit `full` to all channels, and one model per earlier stage.

    Return the stages at which any image exits, and the cascade's out-of-fold scores.
    """
    is_streamed = full.uses_streaming(*rows.shape)
    # A streamed stage costs nearly as much as the full model, so only the first is fitted.
    ranges = [*channels.stages[: 1 if is_streamed else None], range(len(channels.spans))]
    models = [*(clone(full) for _ in ranges[1:]), full]
    if isinstance(rows, QuantizedRows) and not is_streamed:
        jobs = list(zip(models, ranges, _accumulate_grams(rows, ranges), strict=True))[::-1]
        thread_count = min(resolve_thread_count(full.n_jobs), _MAX_SOLVER_THREADS)

        def fit_stage(job: tuple[Svm, range, Floats], _: object) -> None:
            job[0].fit_gram(rows.select(channels=job[1]), job[2], labels, groups)

        list(
            map_in_threads(
                fit_stage, jobs, thread_count if full.uses_least_squares(*rows.shape) else 1
            )
        )
    else:
        for model, selected in zip(models, ranges, strict=True):
            model.fit_rows(select_channels(rows, channels, selected), labels, groups)
    targets, stages, stage_scores = np.searchsorted(full.classes_, labels), [], []
    for index, (model, selected) in enumerate(zip(models[:-1], ranges, strict=False)):
        min_odds = _MIN_LATER_ODDS if index else _MIN_FIRST_ODDS
        if margin := _compute_exit_margin(model, full, targets, min_odds):
            gain = model.inverse_temperature_ / full.inverse_temperature_
            model.coef_ *= np.float32(gain)
            coef, intercept = round_to_bytes(model.coef_), np.asarray(gain * model.intercept_, "f")
            stages.append(
                Stage(
                    selected.start,
                    selected.stop,
                    coef,
                    intercept,
                    margin / full.inverse_temperature_,
                )
            )
            stage_scores.append(gain * model.out_of_fold_.scores)
    test_indices, scores = full.out_of_fold_
    return stages, OutOfFold(test_indices, apply_exits(stages, stage_scores, scores))


def apply_exits(
    stages: Sequence[Stage], stage_scores: Sequence[Scores], final_scores: Scores
) -> Scores:
    """Return each image's scores at the first stage where it exits, else `final_scores`."""
    for stage, scores in zip(stages[::-1], stage_scores[::-1], strict=True):
        final_scores = np.where(
            (compute_margins(scores) >= stage.lead)[:, None], scores, final_scores
        )
    return final_scores


def _accumulate_grams(rows: QuantizedRows, ranges: Sequence[range]) -> Iterator[Floats]:
    """Yield each range's Gram matrix. The ranges are nested, so the sums are incremental."""
    gram, previous = np.zeros((rows.shape[0],) * 2, np.float32), range(0)
    for selected in ranges:
        for channel in (index for index in selected if index not in previous):
            gram += rows.select(channels=range(channel, channel + 1)).compute_gram()
        previous = selected
        yield gram.copy()


def compute_margins(scores: Scores) -> Scores:
    return np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]


def _compute_exit_margin(model: Svm, full: Svm, targets: Targets, min_odds: float) -> float | None:
    """Return the exit margin in log odds, or None if no out-of-fold image exceeds it."""
    # Both models have the same out-of-fold rows, which depend only on labels and groups.
    logits = model.inverse_temperature_ * model.out_of_fold_.scores
    targets = targets[full.out_of_fold_.rows]
    margins = compute_margins(logits)
    is_new_error = (logits.argmax(1) != targets) & (full.out_of_fold_.scores.argmax(1) == targets)
    disallowed_margins = np.sort(margins[is_new_error])[::-1][
        round(_MAX_EXIT_ERROR_RATE * len(margins)) :
    ]
    margin = float(max([np.log(min_odds), *disallowed_margins[:1]]))
    return margin if (margins > margin).any() else None


def to_arrays(stages: Sequence[Stage]) -> Arrays:
    arrays: Arrays = {}
    for index, stage in enumerate(stages):
        arrays |= add_prefix(
            str(index), dict(zip(_STAGE_KEYS, map(np.asarray, stage), strict=True))
        )
    return arrays


def from_arrays(arrays: Arrays) -> list[Stage]:
    stages = []
    for index in range(len(arrays) // len(_STAGE_KEYS)):
        first, end, coef, intercept, margin = map(
            select_prefix(str(index), arrays).__getitem__, _STAGE_KEYS
        )
        stages.append(Stage(int(first), int(end), coef, intercept, float(margin)))
    return stages


def make_final_stage(encoder: ImageEncoder, full: Svm) -> Stage:
    """Return the full classifier as a stage with exit margin 0, at which every image exits."""
    return Stage(0, len(_get_channels(encoder).spans), full.coef_, full.intercept_.astype("f"), 0.0)


def _get_channels(encoder: ImageEncoder) -> Channels:
    if not isinstance(compiled := encoder.get_compiled(), Channels):
        raise ValueError("cascade stages require an encoder with channels")
    return compiled


class ScoreImages(Encode):
    """Job whose output row is the exit stage's class scores, then the `ood_columns` features."""

    title = "Classifying"

    def __init__(self, encoder: ImageEncoder, stages: Sequence[Stage], ood_columns: slice) -> None:
        super().__init__(encoder)
        self.arguments, compiled = (encoder, stages, ood_columns), _get_channels(encoder)
        validated_stages = [
            stage._replace(
                coef=as_floats("coef", stage.coef, 2),
                intercept=as_floats("intercept", stage.intercept, 1),
            )
            for stage in stages
        ]
        self.width = len(validated_stages[0].intercept) + ood_columns.stop - ood_columns.start
        channel = sum(span.stop <= ood_columns.start for span in compiled.spans)
        start = compiled.spans[channel].start
        channel_columns = channel, ood_columns.start - start, ood_columns.stop - start
        self.cascade = compiled.encoder.cascade(validated_stages, channel_columns)
        self.writer = self.cascade.make_writer()

    def __reduce__(self) -> Any:
        return ScoreImages, self.arguments
