"""The `predict` command."""

import json
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.checks import check_integer, check_number
from .._base.errors import DataWarning, ImageError
from .._base.text import format_count
from ..classifiers.familiarity import OOD_THRESHOLD
from ..model.scene_classifier import NO_FAMILIARITY, SceneClassifier
from .session import Session
from .sorting import Sorter, open_sorter

# With fewer calibration images, even the lowest-ranked one has a familiarity of at least 0.05.
_MIN_CALIBRATION_IMAGES = 20


def predict_images(session: Session) -> None:
    options = session.options
    model, paths = session.load_model(), session.list_images()
    top_k = min(check_integer("--top-k", options.top_k), len(model.classes_))
    threshold = _resolve_ood_threshold(options.min_familiarity, model)
    if options.link and options.sort_into is None:
        raise ValueError("--link requires --sort-into")
    if options.sort_into is None:
        _print_predictions(session, model, paths, top_k, threshold, None)
        return
    with open_sorter(options.sort_into, model.classes_.tolist(), options.link) as sorter:
        # The inputs may include the output directory, with files from an earlier run.
        unsorted_paths = [path for path in paths if not sorter.is_sorted_file(path)]
        if 0 < len(unsorted_paths) < len(paths):
            ignored = format_count(len(paths) - len(unsorted_paths), "file")
            session.print_notice(f"Ignored {ignored} already sorted.")
            paths = unsorted_paths
        _print_predictions(session, model, paths, top_k, threshold, sorter)
    verb = "Linked" if options.link else "Copied"
    summary = f"{verb} {format_count(sorter.added_count, 'file')} into {options.sort_into}"
    if sorter.existing_count:
        summary += f"; {sorter.existing_count:,} already present"
    if sorter.removed_count:
        summary += f"; {sorter.removed_count:,} from an earlier run removed"
    session.print_notice(f"{summary}.")


def _print_predictions(
    session: Session,
    model: SceneClassifier,
    paths: list[str],
    top_k: int,
    ood_threshold: float,
    sorter: Sorter | None,
) -> None:
    options = session.options
    ood_count = 0
    if not options.json:
        suffixes = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
        columns = (name + suffix for suffix in suffixes for name in ("label", "probability"))
        session.print_csv_row(["path", *columns, "familiarity"])
    for index, record in enumerate(_generate_records(session, model, paths, top_k)):
        is_ood = record["familiarity"] is not None and record["familiarity"] < ood_threshold
        ood_count += is_ood
        if sorter and not record["error"]:
            try:
                sorter.add_file(record["path"], None if is_ood else record["label"])
            except ImageError as error:
                session.record_skip(error)
        if is_ood and options.min_familiarity is not None:
            record["label"] = None
        if options.json:
            sys.stdout.write((",\n" if index else "[\n") + json.dumps(record))
        else:
            session.print_csv_row(_get_csv_cells(record, top_k))
    if options.json:
        print("\n]")
    if ood_count:
        session.print_notice(f"Unfamiliar, under {ood_threshold:g}: {ood_count} of {len(paths)}.")


def _resolve_ood_threshold(min_familiarity: float | None, model: SceneClassifier) -> float:
    """The familiarity below which an image counts as out of distribution (OOD)."""
    if min_familiarity is None:
        return OOD_THRESHOLD
    if check_number("--min-familiarity", min_familiarity, allow_zero=True) > 1:
        raise ValueError(f"--min-familiarity must be from 0 to 1, got {min_familiarity:g}")
    if model.familiarity_ is None:
        raise ValueError(f"--min-familiarity: {NO_FAMILIARITY}")
    if (image_count := len(model.familiarity_.full.levels)) < _MIN_CALIBRATION_IMAGES:
        message = (
            f"familiarity is calibrated on only {format_count(image_count, 'training image')}, "
            "so --min-familiarity accepts most out-of-distribution images"
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return min_familiarity


def _get_csv_cells(record: dict[str, Any], top_k: int) -> list[object]:
    cells: list[object] = []
    for candidate in record["top"]:
        cells += ["" if record["label"] is None else candidate["label"], candidate["probability"]]
    familiarity = "" if record["familiarity"] is None else record["familiarity"]
    return [record["path"], *(cells or [""] * 2 * top_k), familiarity]


def _generate_records(
    session: Session, model: SceneClassifier, paths: list[str], top_k: int
) -> Iterator[dict[str, Any]]:
    """One JSON record per path, in input order."""
    classes = model.classes_.tolist()
    batches = model.compute_predictions(paths, session.executor)
    for batch, _, _, probabilities, familiarity, *_ in batches:
        skip_reasons = {error.index: error.reason for error in batch.errors}
        for offset, (index, row) in enumerate(zip(batch.indices, probabilities, strict=True)):
            ranking = np.argsort(-row, kind="stable")[: 0 if index in skip_reasons else top_k]
            top = [{"label": classes[i], "probability": round(float(row[i]), 4)} for i in ranking]
            score = None if familiarity is None or not top else round(float(familiarity[offset]), 4)
            yield {
                "path": paths[index],
                **(top[0] if top else {"label": None, "probability": None}),
                "familiarity": score,
                "top": top,
                "error": skip_reasons.get(index),
            }
