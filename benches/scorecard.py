"""Accuracy on each dataset, unedited and edited, and the time from files to labels."""

import edits
import numpy as np
from dataset_names import SCENE_DATASETS
from markdown_table import print_header, print_row
from scipy.stats import gmean


def compute_metrics(trials, implementations):
    """Return, per implementation: mean accuracy unedited and edited, and geometric mean ms."""
    unedited = np.mean([trial.compute_accuracies(implementations) for trial in trials], axis=0)
    edited = np.mean(
        [trial.compute_accuracies(implementations, edits.apply_mixed_edit) for trial in trials],
        axis=0,
    )
    latency = gmean([trial.measure_milliseconds(implementations) for trial in trials], axis=0)
    return np.column_stack([unedited, edited, latency])


def _format_cells(trials, implementations):
    for unedited, edited, latency in compute_metrics(trials, implementations):
        yield from (f"{unedited:.3f}", f"{edited:.3f}", f"{latency:.2f}")


def print_report(trials, implementations):
    print_header(
        "Mean per-class accuracy, and ms per image from files to labels (their mean is geometric):",
        "set",
        *(
            title
            for implementation in implementations
            for title in (implementation, "edited", "ms")
        ),
    )
    included = [name for name in trials if name in SCENE_DATASETS]
    for name in included:
        print_row(f"`{name}`", *_format_cells([trials[name]], implementations))
    if len(included) > 1:
        title = (
            "mean of the five"
            if len(included) == len(SCENE_DATASETS)
            else f"mean of these {len(included)}"
        )
        means = _format_cells([trials[name] for name in included], implementations)
        print_row(*(f"**{cell}**" for cell in (title, *means)))
    for name in trials:
        if name not in SCENE_DATASETS:
            print_row(f"`{name}`", *_format_cells([trials[name]], implementations))
