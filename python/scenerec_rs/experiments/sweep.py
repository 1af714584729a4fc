"""Evaluate a model over several values of one setting."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base import progress
from .._base.checks import check_integer
from .._base.markers import make_marked_kind, write_marked
from .scoring import FOLD_COUNT, ModelScorer
from .settings import build_model

_PLOT_NAME = "plot"
PLOT = make_marked_kind(_PLOT_NAME)


@dataclass
class Sweep:
    setting: str
    values: list[Any]
    # Mean per-class accuracy, indexed by [value][seed].
    scores: list[list[float]]
    scored_on: str
    # As `scores`, excluding duplicates of training images. None if none or all are duplicates.
    scores_without_duplicates: list[list[float]] | None = None

    def to_records(self) -> list[dict[str, Any]]:
        """Return one record per value. "spread" is the standard deviation over seeds."""
        deduplicated = self.scores_without_duplicates
        return [
            {
                "value": value,
                "mean": float(np.mean(scores)),
                "spread": float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0,
                "scores": scores,
                "without_duplicates": float(np.mean(deduplicated[index])) if deduplicated else None,
            }
            for index, (value, scores) in enumerate(zip(self.values, self.scores, strict=True))
        ]

    def draw(self, axes: Any, label: str | None = None) -> None:
        is_numeric = all(type(value) in (int, float) and value > 0 for value in self.values)
        names = [f"{value:g}" if is_numeric else str(value) for value in self.values]
        xs = self.values if is_numeric else list(range(len(names)))
        points = sorted(
            (x, row["mean"], row["spread"]) for x, row in zip(xs, self.to_records(), strict=True)
        )
        axes.errorbar(*zip(*points, strict=True), marker="o", capsize=3, label=label)
        if is_numeric and max(xs) >= 8 * min(xs):
            axes.set_xscale("log")
        axes.set_xticks(xs, names, parse_math=False)
        axes.minorticks_off()
        axes.set(xlabel=self.setting, ylabel=f"mean per-class accuracy\n({self.scored_on})")
        axes.grid(alpha=0.3)

    def plot(self, path: str | os.PathLike[str]) -> None:
        figure = create_figure(6, 4)
        axes = figure.subplots()
        self.draw(axes, "all test images")
        if self.scores_without_duplicates:
            replace(self, scores=self.scores_without_duplicates).draw(
                axes, "without duplicates of training images"
            )
            axes.legend()
        save_figure(figure, path)


def create_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=110, layout="constrained")


def save_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=os.path.splitext(path)[1][1:] or "png")
    write_marked(path, buffer.getvalue(), _PLOT_NAME)


def run_sweep(
    scorer: ModelScorer,
    method: str,
    fixed: Mapping[str, Any],
    setting: str,
    values: Sequence[Any],
    seeds: range,
) -> Sweep:
    check_integer("the number of seeds", len(seeds), 1, 1000)
    models = [
        build_model(method, {**fixed, setting: value}, n_jobs=scorer.runner.n_jobs)
        for value in values
    ]
    for model in models:
        model.clone_components()
    scores: list[list[float]] = [[] for _ in values]
    deduplicated: list[list[float]] = [[] for _ in values]
    with progress.track_task(f"Sweeping {setting}", len(values) * len(seeds)) as advance:
        # The seed is the outer loop, so that consecutive runs reuse cached pipeline stages.
        for seed in seeds:
            for index, model in enumerate(models):
                score, deduplicated_score = scorer.score(model.set_params(random_state=seed))
                scores[index].append(score)
                deduplicated[index] += [] if deduplicated_score is None else [deduplicated_score]
                advance(1)
    scored_on = f"{FOLD_COUNT}-fold cross-validation" if scorer.test is None else "test set"
    return Sweep(
        setting, list(values), scores, scored_on, deduplicated if all(deduplicated) else None
    )
