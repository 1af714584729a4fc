"""Reliability of accuracy estimates and predictions: python benches/trust.py DATA [SECTION...]

The sections are leaks, duplicates, ood and labels.
"""

import csv
import io
import sys
import warnings
from pathlib import Path

import numpy as np
import scenerec_rs as sr
from dataset_names import SCENE_DATASETS, subsample
from edits import open_image
from markdown_table import print_table
from scenerec_rs.datasets.splitting import make_test_mask
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

SEEDS = range(5)


def compute_test_accuracy(images, groups, seed):
    """Split and train as `scenerec run` does, and return the test accuracy."""
    is_test = make_test_mask(images.labels, groups, fraction=0.25, seed=seed)
    train, test = images.where(~is_test), images.where(is_test)
    train_groups = np.flatnonzero(~is_test) if groups is None else np.array(groups)[~is_test]
    model = sr.SceneClassifier(random_state=seed).fit(train.paths, train.labels, train_groups)
    return balanced_accuracy_score(test.labels, model.predict(test.paths))


def report_leaks(root):
    with open(root / "tile-parts.csv", newline="") as file:
        part_ids = {str(root / "tiles" / row["file"]): row["part"] for row in csv.DictReader(file)}
    rows = []
    for name in ("tiles", "sun8/train", "ucmerced/train"):
        images = sr.load_dataset(root / name, test_fraction=0).train
        data = sr.load_dataset(root / name)
        duplicate_groups = {
            p: g
            for s in (data.train, data.test)
            for p, g in zip(s.paths, s.groups or s.paths, strict=True)
        }
        row = [name, f"{data.grouping.groups} of {len(images)}"]
        for grouping in (None, duplicate_groups, part_ids if name == "tiles" else {}):
            groups = [grouping[path] for path in images.paths] if grouping else None
            scores = [
                compute_test_accuracy(images, groups, seed) for seed in SEEDS if grouping != {}
            ]
            row.append(f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}" if scores else "")
        rows.append(row)
    print_table(
        "Held-out accuracy, by the grouping used for the split",
        ["set", "groups", "single images", "near-duplicates", "physical parts"],
        rows,
    )


def make_duplicate(path, kind, random):
    image, file = open_image(path), io.BytesIO()
    width, height = image.size
    if kind == "halved":
        image = image.resize((width // 2, height // 2))
    if kind == "cropped":
        x, y = random.uniform(0, 0.3, 2)
        image = image.crop((x * width, y * height, (x + 0.7) * width, (y + 0.7) * height))
    image.save(file, "JPEG", quality=40 if kind == "recompressed" else 85)
    return file.getvalue()


def report_duplicates(models):
    rows, kinds, random = [], ("halved", "recompressed", "cropped"), np.random.default_rng(0)
    for name, (data, model) in models.items():
        subset, row = subsample(data.train, 150), [name]
        for kind in kinds:
            images = [make_duplicate(path, kind, random) for path in subset.paths]
            row.append(len(sr.evaluate(model, images, subset.labels).duplicates) / len(subset))
        flagged = sr.evaluate(model, data.test.paths, data.test.labels).duplicates
        rows.append([*row, len(flagged) / len(data.test)])
    print_table_with_mean(
        "Fraction detected as duplicates of training images",
        ["set", *kinds, "test images flagged"],
        rows,
    )


def compute_calibration_error(probabilities, targets):
    """Return the expected calibration error over 10 bins of the maximum probability."""
    confidences = probabilities.max(axis=1)
    residuals = confidences - (probabilities.argmax(axis=1) == targets)
    return np.abs(np.bincount((10 * confidences).astype(int).clip(0, 9), residuals)).sum() / len(
        targets
    )


def report_ood(models, root):
    objects, rows = sr.load_dataset(root / "objects20").test.paths, []
    for name, (data, model) in models.items():
        in_distribution, ood = model.familiarity(data.test.paths), model.familiarity(objects)
        targets = np.searchsorted(model.classes_, data.test.labels)
        rows.append(
            [
                name,
                roc_auc_score(
                    [1] * len(in_distribution) + [0] * len(ood), np.r_[in_distribution, ood]
                ),
                np.mean(in_distribution < 0.05),
                np.mean(ood < 0.05),
                np.mean(model.predict_proba(objects).max(axis=1) > 0.9),
                compute_calibration_error(model.predict_proba(data.test.paths), targets),
            ]
        )
    titles = ["AUC", "in-distribution < 0.05", "OOD < 0.05", "OOD with probability > 0.9"]
    print_table_with_mean("Familiarity", ["set", *titles, "calibration error"], rows)


def report_label_issues(root):
    train = sr.load_dataset(root / "sun8").train
    classes, targets = np.unique(train.labels, return_inverse=True)
    for seed in range(3):
        random, noisy = np.random.default_rng(seed), targets.copy()
        changed = random.permutation(len(train))[: round(0.03 * len(train))]
        noisy[changed] = (noisy[changed] + random.integers(1, len(classes), len(changed))) % len(
            classes
        )
        issues = sr.SceneClassifier().fit(train.paths, noisy).suspects_[: 2 * len(changed)]
        detected_count = np.isin(changed, [issue.image for issue in issues]).sum()
        print(
            f"seed {seed}: {detected_count} of {len(changed)} changed labels in top {len(issues)}"
        )


def print_table_with_mean(caption, titles, rows):
    rows = [*rows, ["mean", *np.mean([row[1:] for row in rows], axis=0)]]
    print_table(
        caption, titles, [[name, *(f"{value:.3f}" for value in values)] for name, *values in rows]
    )


def main(root, sections):
    warnings.simplefilter("ignore")
    if {"duplicates", "ood"} & sections:
        datasets = {name: sr.load_dataset(root / name) for name in SCENE_DATASETS}
        models = {
            name: (data, sr.SceneClassifier().fit(data.train.paths, data.train.labels))
            for name, data in datasets.items()
        }
    if "duplicates" in sections:
        report_duplicates(models)
    if "ood" in sections:
        report_ood(models, root)
    if "labels" in sections:
        report_label_issues(root)
    if "leaks" in sections:
        report_leaks(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]), set(sys.argv[2:]) or {"leaks", "duplicates", "ood", "labels"})
