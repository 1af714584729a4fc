"""Compare our 15-Scene accuracies with published ones, as Markdown tables and a plot."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .._base import progress
from .._base.checks import check_integer
from .._base.files import write_atomically
from .._base.outputs import OutputKind, read_prefix
from ..datasets import Dataset, Split
from ..engine.loop import Runner
from .references import (
    COURSE_METHODS,
    COURSE_SWEEPS,
    L1,
    PYRAMID,
    CourseSweep,
    Method,
    Settings,
    lacks_distance,
)
from .scoring import ModelScorer
from .settings import build_model
from .sweep import PLOT, Sweep, create_figure, run_sweep, save_figure

TRAIN_PER_CLASS = 100
_PYRAMID_SPLITS = 10

_INTRODUCTION = """# Reproduced figures

Written by `scenerec reproduce`, on {classes} classes with {train} training images. Figures are mean
per-class accuracies, as mean ± standard deviation. "Stated" uses the source's settings, and
hard-assignment histograms for those that it omits. "Tuned" uses the method's vocabulary size,
assignment and classifier, and selects the other settings by cross-validation on the training set.

## Methods

The references come from two university course reports that used VLFeat; "none" marks a method whose
training failed there. Like the reports, we test on the first {per_class} test images per class;
seeds: {seeds}. The pyramid is from Lazebnik, Schmid and Ponce (2006) and follows their protocol:
{splits} random splits of the full dataset, testing on every image outside the training split.

The source of the 5-NN rows specifies no metric, so "stated" uses Euclidean distance and the next
column uses L1 (`--kernel intersection`). These rows use step 10 and bin size 16, except for rank
votes, where the report's code has bin size 3.
"""
_METHOD_COLUMNS = ["method", "reference", "stated", "stated, with L1", "tuned"]
_SWEEPS_INTRODUCTION = """## Sweeps

All use the stated settings. † marks a reference for which the report changed the bin size, step and
k to unspecified values; we use the same values as in the other rows.

![The sweeps](sweeps.png)
"""
# Maps a column title to the sweep that fills the column.
Curves = dict[str, Sweep]

_PAGE_PREFIX = _INTRODUCTION.partition(",")[0].encode()
OUTPUT_KINDS = {
    "README.md": OutputKind(
        "a page from `scenerec reproduce`", lambda path: read_prefix(path).startswith(_PAGE_PREFIX)
    ),
    "sweeps.png": PLOT,
}


def reproduce(data: Dataset, output_directory: Path, seed_count: int, runner: Runner) -> str:
    """Write README.md and sweeps.png into `output_directory`, and return the Markdown."""
    check_integer("the number of seeds", seed_count, 1, 1000)
    output_directory.mkdir(parents=True, exist_ok=True)
    scorer = ModelScorer(data.train, _limit_per_class(data.test), runner)
    rows = []
    with progress.track_task("Reproducing", len(COURSE_METHODS) + 1) as advance:
        for method in COURSE_METHODS:
            rows.append(_evaluate_method(method, ((scorer, seed) for seed in range(seed_count))))
            advance(1)
        splits = range(_PYRAMID_SPLITS)
        runs = (
            (ModelScorer(*_reshuffle_splits(data.train, data.test, seed), runner), seed)
            for seed in splits
        )
        rows.append(_evaluate_method(PYRAMID, runs))
    sweeps = [_run_sweeps(course, scorer, range(seed_count)) for course in COURSE_SWEEPS]
    sizes = {"classes": len(data.classes), "train": len(data.train), "per_class": TRAIN_PER_CLASS}
    text = "\n".join(
        [
            _INTRODUCTION.format(seeds=seed_count, splits=_PYRAMID_SPLITS, **sizes),
            _format_table(_METHOD_COLUMNS, rows),
            _SWEEPS_INTRODUCTION,
            *_format_sweep_tables(sweeps),
        ]
    )
    _plot_sweeps(sweeps, output_directory / "sweeps.png")
    with write_atomically(output_directory / "README.md") as file:
        file.write(text.encode())
    return text


def _limit_per_class(split: Split) -> Split:
    subset, counts = Split([], []), Counter[str]()
    for path, label in zip(split.paths, split.labels, strict=True):
        counts[label] += 1
        if counts[label] <= TRAIN_PER_CLASS:
            subset.paths.append(path)
            subset.labels.append(label)
    return subset


def _reshuffle_splits(train: Split, test: Split, seed: int) -> tuple[Split, Split]:
    """Randomly reassign images to `train` and `test`, preserving the per-class counts."""
    paths, labels = np.array(train.paths + test.paths), np.array(train.labels + test.labels)
    random = np.random.default_rng(seed)
    for label in np.unique(labels):
        paths[labels == label] = random.permutation(paths[labels == label])
    shuffled, count = paths.tolist(), len(train)
    return Split(shuffled[:count], train.labels), Split(shuffled[count:], test.labels)


def _evaluate_method(method: Method, runs: Iterable[tuple[ModelScorer, int]]) -> list[str]:
    def compute_score(scorer: ModelScorer, settings: Settings, seed: int) -> float:
        return scorer.score(
            build_model(method.method, settings, random_state=seed, n_jobs=scorer.runner.n_jobs)
        )[0]

    with_l1 = method.stated | L1 if lacks_distance(method.stated) else None
    columns = [method.stated, with_l1, method.tuned]
    scores: list[list[float]] = [[] for _ in columns]
    for scorer, seed in runs:
        for settings, column_scores in zip(columns, scores, strict=True):
            if settings is not None:
                column_scores.append(compute_score(scorer, settings, seed))
    cells = (
        _format_scores(column_scores, method.reference) if column_scores else ""
        for column_scores in scores
    )
    return [method.title, str(method.reference or "none"), *cells]


def _run_sweeps(course: CourseSweep, scorer: ModelScorer, seeds: range) -> Curves:
    variants = {"Euclidean": {}, "L1": L1} if lacks_distance(course.fixed) else {"ours": {}}
    values = list(course.references)
    return {
        title: run_sweep(scorer, "bow", course.fixed | extra, course.setting, values, seeds)
        for title, extra in variants.items()
    }


def _format_scores(scores: list[float], reference: float | None) -> str:
    mean = float(np.mean(scores))
    deviation = f" ± {np.std(scores, ddof=1):.3f}" if len(scores) > 1 else ""
    shortfall = f", **short by {reference - mean:.3f}**" if reference and mean < reference else ""
    return f"{mean:.3f}{deviation}{shortfall}"


def _format_sweep_tables(sweeps: list[Curves]) -> Iterable[str]:
    for course, curves in zip(COURSE_SWEEPS, sweeps, strict=True):
        rows = [
            [
                f"{value:g}",
                f"{reference or 'none'}{' †' if value in course.unstated else ''}",
                *(_format_scores(curve.scores[index], reference) for curve in curves.values()),
            ]
            for index, (value, reference) in enumerate(course.references.items())
        ]
        yield _format_table([course.title, "reference", *curves], rows)


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _plot_sweeps(sweeps: list[Curves], path: Path) -> None:
    figure = create_figure(10, 7)
    for axes, course, curves in zip(figure.subplots(2, 2).flat, COURSE_SWEEPS, sweeps, strict=True):
        for title, curve in curves.items():
            curve.draw(axes, title)
        if published := {value: score for value, score in course.references.items() if score}:
            axes.plot(list(published), list(published.values()), "ks--", label="reference")
        if unstated := {value: published[value] for value in published if value in course.unstated}:
            label = "reference, settings unstated"
            axes.plot(list(unstated), list(unstated.values()), "ks", mfc="white", label=label)
        axes.set_title(course.title)
        axes.legend()
    save_figure(figure, path)
