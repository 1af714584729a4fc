"""Accuracy loss under single edits, and accuracy on classes that differ in one property."""

import tempfile
from functools import partial
from pathlib import Path

import edits
import numpy as np
import pairs
from dataset_names import SCENE_DATASETS
from markdown_table import print_header, print_row
from trials import Trial

_EDITS = {
    "the five edits": edits.apply_mixed_edit,
    "gamma 0.7 or 1.4": edits.adjust_gamma,
    "sharpened": edits.sharpen,
    "enlarged to twice the size": edits.enlarge,
}
_UPRIGHT_CLASSES = ("Coast", "Highway", "OpenCountry", "Street")


def print_report(trials, implementations, seeds):
    if included := {name: trials[name] for name in SCENE_DATASETS if name in trials}:
        _print_edit_table(included, implementations)
    _print_pair_table(trials, implementations, seeds)


def _print_edit_table(trials, implementations):
    def print_edit_row(names, title, edit):
        unedited, edited = (
            np.mean(
                [trials[name].compute_accuracies(implementations, variant) for name in names],
                axis=0,
            )
            for variant in (None, edit)
        )
        cells = (
            (f"{new:.3f}", f"{new - old:+.3f}") for old, new in zip(unedited, edited, strict=True)
        )
        dataset_title = f"`{names[0]}`" if len(names) == 1 else f"mean of {len(names)}"
        print_row(dataset_title, title, *(cell for pair in cells for cell in pair))

    titles = (title for implementation in implementations for title in (implementation, "change"))
    print_header("Accuracy after editing every test image:", "set", "edit", *titles)
    if "scene15" in trials:
        for pixels in range(1, 9):
            print_edit_row(["scene15"], f"cropped by {pixels}", partial(edits.crop, pixels=pixels))
    if "ucmerced" in trials:
        print_edit_row(["ucmerced"], "rotated by 90 degrees", edits.rotate_90)
    for title, edit in _EDITS.items():
        for name in trials:
            print_edit_row([name], title, edit)
        if len(trials) > 1:
            print_edit_row(list(trials), f"**{title}**", edit)


def _print_pair_table(trials, implementations, seeds):
    def print_pair_row(title, ideal_accuracy, write):
        with tempfile.TemporaryDirectory() as directory:
            scores = Trial(*write(Path(directory)), seeds).compute_accuracies(implementations)
        print_row(title, ideal_accuracy, *(f"{score:.3f}" for score in scores))

    print_header(
        "Accuracy on two classes that differ in one property:", "classes", "ideal", *implementations
    )
    for name in ("scene15", "ucmerced"):
        if name in trials:
            write = partial(pairs.write_quality_dataset, pairs.load_photos(trials[name]))
            print_pair_row(f"`{name}` at JPEG quality 75, and at 95", "0.5", write)
    letters = pairs.draw_letters()
    print_pair_row(
        "a drawn F, and its horizontal flip",
        "1",
        partial(pairs.write_edit_dataset, letters, edits.flip),
    )
    print_pair_row(
        "a drawn F, and its 90-degree rotation",
        "1",
        partial(pairs.write_edit_dataset, letters, edits.rotate_90),
    )
    if "scene15" in trials:
        write = partial(
            pairs.write_edit_dataset,
            pairs.load_photos(trials["scene15"], _UPRIGHT_CLASSES),
            edits.rotate_90,
        )
        print_pair_row("outdoor scenes of `scene15`, and their 90-degree rotation", "1", write)
