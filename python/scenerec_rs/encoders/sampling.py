"""Seeded, size-limited sampling of an image collection's intensity range and descriptors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import ImageError
from ..engine.jobs import Apply
from ..engine.loop import Runner, ignore_error, make_no_valid_images_error, resolve_error_handler
from ..images.levels import LEVEL_SAMPLE_SIZE, Levels
from ..images.reading import summarize_image
from .channels import ImageDescriber, Precomputed, Sample

_MAX_SAMPLES = 1_000_000


class SampleBudget(NamedTuple):
    """Target descriptor counts, used when `samples_per_image` is None."""

    total: int
    min_per_image: int


def learn_levels(images: Sequence[Any], n_jobs: int | None) -> Levels:
    indices = np.sort(np.random.default_rng(0).permutation(len(images))[:LEVEL_SAMPLE_SIZE])
    job = Apply("Scanning the images", summarize_image, lambda summary, *_: summary)
    summaries = Runner(n_jobs, ignore_error).iter_values(job, images, indices.tolist())
    return Levels.learn([summary for summary in summaries if summary])


def draw_samples(
    images: Sequence[Any],
    source: ImageDescriber | Precomputed,
    per_image: int | None,
    budget: SampleBudget,
    seed: int,
    runner: Runner,
) -> list[Sample]:
    """Return one sample per channel, from a random subset of `images` if all exceed the limit."""
    max_total = _MAX_SAMPLES if per_image else budget.total
    count_per_image = per_image or max(budget.min_per_image, max_total // max(1, len(images)))
    random = np.random.default_rng(seed)
    indices = np.sort(
        random.permutation(len(images))[: max(1, max_total // count_per_image)]
    ).tolist()
    seeds = random.integers(2**63, size=len(images))
    job = Apply(
        "Sampling descriptors",
        source.load,
        lambda image, index, workers: source.sample(
            image, count_per_image, int(seeds[index]), workers
        ),
    )
    handle_error, errors = resolve_error_handler(runner.on_error), []

    def record_error(error: ImageError) -> None:
        errors.append(error)
        handle_error(error)

    local_runner = replace(runner, on_error=record_error, executor=None)
    image_samples = [
        samples for samples in local_runner.iter_values(job, images, indices) if samples
    ]
    if not image_samples:
        raise make_no_valid_images_error("images to learn a vocabulary from", errors)
    widths = sorted({samples[0].descriptors.shape[1] for samples in image_samples})
    if len(widths) > 1:
        raise ValueError(f"descriptor arrays must have the same column count, got {widths}")
    channels = zip(*image_samples, strict=True)
    return [Sample(*map(np.concatenate, zip(*samples, strict=True))) for samples in channels]
