"""Resolution of a dataset's labels, predefined split, groups and excluded files."""

import unicodedata
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from .._base.errors import DataWarning, SettingError
from .._base.text import format_count
from .columns import find_group_column
from .directories import get_names_at_level
from .labelling import resolve_labels
from .names import EVALUATION_SPLITS, format_examples
from .options import File, LayoutError, LayoutOptions
from .predefined_split import SplitImages, find_predefined_split, find_unused_splits
from .records import Dataset, Grouping, Split, format_exclusion
from .scanning import DatasetScan, scan_dataset


def read_dataset(root: File, options: LayoutOptions) -> Dataset:
    """Read a dataset. Without a predefined labelled test set, all images are training images.

    In that case, `split_source` is the reason why an apparent split is not used, or "".
    """
    scan = scan_dataset(Path(root).expanduser(), options)
    labels, class_source = resolve_labels(scan)
    labels = _normalize_labels(root, labels)
    split_images, split_source = find_predefined_split(scan)
    members = {
        split: [image for image in labels if image in split_images.get(split, ())]
        for split in ("train", *EVALUATION_SPLITS)
    }
    train, test = members["train"], members["test"] or members["val"]
    if not train:
        train, test = list(labels), []
    if test and not members["test"]:
        split_source += " (the validation set)"
    if not test:
        unused = find_unused_splits(scan)
        split_source = f"the split in {format_examples(unused)} could not be read" if unused else ""
        if any(split_images.get(split) and not members[split] for split in EVALUATION_SPLITS):
            split_source = "its test images have no labels"
    groups, group_source = _read_groups(scan, train + test, labels)

    def make_split(images: list[Path]) -> Split:
        image_groups = None if groups is None else [groups[image] for image in images]
        return Split(list(map(str, images)), [labels[image] for image in images], image_groups)

    if groups and (shared := {groups[i] for i in train} & {groups[i] for i in test}):
        message = (
            f"{root}: the training and test sets share {format_count(len(shared), 'group')}, "
            f"such as {min(shared)}"
        )
        warnings.warn(message, DataWarning, stacklevel=3)
    data = Dataset(make_split(train), make_split(test), class_source, split_source)
    if groups:
        count = len({groups[image] for image in train + test})
        data = replace(data, grouping=Grouping(group_source, len(train + test), count, []))
    return replace(data, left_out=_count_exclusions(scan, labels, split_images, {*train, *test}))


def _normalize_labels(root: File, labels: dict[Path, str]) -> dict[Path, str]:
    composed = {
        label: unicodedata.normalize("NFC", label) for label in dict.fromkeys(labels.values())
    }
    spellings: dict[str, str] = {}
    for label in composed.values():
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise LayoutError(
                f"{root}: the classes {first!r} and {label!r} differ only in letter case; "
                "use one spelling if they are one class, or rename one"
            )
    return {image: composed[label] for image, label in labels.items()}


def _read_groups(
    scan: DatasetScan, images: list[Path], labels: dict[Path, str]
) -> tuple[dict[Path, str] | None, str]:
    """Return each image's group, and a description of the group source."""
    options, groups = scan.options, {}
    if options.group_level is not None:
        option, source = "group_level", f"the directories at level {options.group_level}"
        groups = get_names_at_level(scan.entries, options.group_level)
    else:
        option, source = "group_column", ""
        for table in scan.tables:
            if (column := find_group_column(table, options)) is not None:
                groups.update(zip(table.images, table.get_values(column), strict=True))
                source = f"the column {table.get_title(column)!r}"
    if getattr(options, option) is None:
        label_group_pairs = {
            (labels[image], groups[image]) for image in images if groups.get(image)
        }
        # A column with one value per class contains classes or superclasses, not groups.
        is_complete = all(groups.get(image) for image in images)
        if not label_group_pairs or (
            is_complete and len(label_group_pairs) == len(dict(label_group_pairs))
        ):
            return None, ""
        groups = {image: groups.get(image) or str(image) for image in images}
    if ungrouped := [image for image in images if not groups.get(image)]:
        count = format_count(len(ungrouped), "image")
        raise SettingError(option, f"assigns no group to {count}, such as {ungrouped[0]}")
    return groups, source


def _count_exclusions(
    scan: DatasetScan, labels: dict[Path, str], split_images: SplitImages, used: set[Path]
) -> dict[str, int]:
    """Count the excluded items by reason, and issue one warning per reason."""
    reasons: dict[str, list[object]] = defaultdict(list)
    for image in dict.fromkeys([*scan.splits, *labels]):
        if image in used:
            continue
        if image in labels and image in split_images.get("val", ()):
            reason = "validation images, as there is a test set"
        elif image in labels or (
            len(split_images) > 1 and not scan.splits[image] and not scan.tables
        ):
            reason = "images in neither the training nor the test set"
        else:
            reason = "images with no label"
        reasons[reason].append(image)
    for directory in scan.tree.walk():
        reasons["raw files or map overviews"] += directory.sidecars
        reasons["unreadable directories"] += [f"{p} ({cause})" for p, cause in directory.unreadable]
    reasons["segmentation masks"] += [mask for mask in scan.masks if mask not in labels]
    reasons["tables over the size limit"] += scan.oversized
    for table in scan.tables:
        reasons["rows that name no image"] += [
            f"{table.path}, line {r.line}" for r in table.unmatched_rows
        ]
    for reason, items in reasons.items():
        if items:
            examples = " and ".join(dict.fromkeys([str(items[0]), str(items[-1])]))
            message = f"excluded {format_exclusion(reason, len(items))}, such as {examples}"
            warnings.warn(message, DataWarning, stacklevel=4)
    return {reason: len(items) for reason, items in reasons.items() if items}
