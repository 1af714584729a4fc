"""Selection of the label source: directory names or tables."""

import re
import warnings
from pathlib import Path

from .._base.errors import DataWarning
from .cells import read_text
from .columns import NoLabelColumnError, TableLabels, check_labels, read_labels
from .directories import (
    EXPECTED_LAYOUTS,
    ImageDirectory,
    filter_usable,
    get_names_at_level,
    infer_directory_labels,
    iter_image_directories,
)
from .names import EVALUATION_SPLITS, format_examples, parse_split_name
from .options import LEAF, LayoutError
from .scanning import DatasetScan
from .tree import is_file_name


def resolve_labels(scan: DatasetScan) -> tuple[dict[Path, str], str]:
    """Return each labelled image's class, and a description of the label source."""
    root, level = scan.tree.path, scan.options.class_level
    entries = filter_usable(scan.entries)
    layout_error, directory_labels = None, {}
    try:
        if not entries:
            raise LayoutError(f"{root}: found no images for training; {EXPECTED_LAYOUTS}")
        directory_labels = (
            infer_directory_labels(root, scan.entries)
            if level is None
            else _read_labels_at_level(scan, entries, level)
        )
    except LayoutError as error:
        layout_error = error
    # A single directory, such as images/, is a class only if there is no other label source.
    class_labels = (
        directory_labels if level is not None or len(set(directory_labels.values())) > 1 else {}
    )
    table_labels = _collect_table_labels(scan, class_labels)
    labels: dict[Path, str] = {}
    for candidate in table_labels:
        check_labels(candidate, scan.options)
        for image, label in candidate.by_image.items():
            if labels.setdefault(image, label) != label:
                name = scan.get_relative_path(image)
                raise LayoutError(
                    f"{root}: several tables have conflicting labels for {name}",
                    *(
                        ({"table": scan.get_relative_path(other.table.path)}, "to use that table")
                        for other in table_labels
                        if image in other.by_image
                    ),
                )
    source = format_examples([_describe_source(scan, candidate) for candidate in table_labels])
    # An explicit table outside every split is not merged with the directory labels.
    selected = scan.explicit_tables.get("table")
    is_standalone = (
        selected
        and not parse_split_name(scan.get_relative_path(selected.path))
        and not any(map(scan.splits.get, labels))
    )
    if labels and (
        is_standalone or not class_labels or any(image in class_labels for image in labels)
    ):
        return labels, source
    if not class_labels:
        _check_unused_tables(scan, entries)
    if layout_error:
        raise layout_error
    _warn_about_empty_classes(scan, directory_labels)
    names = "directory names" if level is None else f"directory names at level {level}"
    names = "leaf directory names" if level == LEAF else names
    return directory_labels | labels, f"{names} and {source}" if labels else names


def _read_labels_at_level(
    scan: DatasetScan, entries: list[ImageDirectory], level: int | str
) -> dict[Path, str]:
    labels = get_names_at_level(entries, level)
    if not labels and level in (1, LEAF):
        # Without subdirectories, train/ and test/ can only be classes.
        scan.entries = [
            ImageDirectory(
                entry.directory, "", entry.directory.path.relative_to(scan.tree.path).parts
            )
            for entry in iter_image_directories(scan.tree)
        ]
        scan.splits = dict.fromkeys(scan.splits, "")
        labels = get_names_at_level(scan.entries, level)
    if not labels:
        raise LayoutError(f"{scan.tree.path}: found no image directories at level {level}")
    # A test set in one directory that is not a training class, such as val/images/, is unlabelled.
    train_classes = {
        name for image, name in labels.items() if scan.splits[image] not in EVALUATION_SPLITS
    }
    for split in EVALUATION_SPLITS:
        names = {name for image, name in labels.items() if scan.splits[image] == split}
        if train_classes and len(names) == 1 and not names <= train_classes:
            labels = {image: name for image, name in labels.items() if scan.splits[image] != split}
    return labels


def _collect_table_labels(
    scan: DatasetScan, directory_labels: dict[Path, str]
) -> list[TableLabels]:
    """Return the table labels to use, given the labels from class directories, if any."""
    options, explicit_tables = scan.options, scan.explicit_tables
    classes = set(directory_labels.values())
    candidates: list[TableLabels] = []
    errors, tables = [], scan.tables
    if selected := explicit_tables.get("table"):
        # The table of one split is combined with the tables of the other splits.
        images = set(selected.images)
        others = [
            t
            for t in tables
            if parse_split_name(scan.get_relative_path(t.path)) and images.isdisjoint(t.images)
        ]
        tables = [selected, *others]
    for table in tables:
        if options.class_level is not None and any(
            image in directory_labels for image in table.images
        ):
            continue
        try:
            candidates += filter(None, [read_labels(table, options, classes)])
        except NoLabelColumnError as error:
            errors.append((table, error))
    if declared := [candidate for candidate in candidates if candidate.is_declared]:
        # If any labels are declared, undeclared columns count only if they use the same classes.
        declared_classes = {
            label for candidate in declared for label in candidate.by_image.values()
        }
        candidates = [
            candidate
            for candidate in candidates
            if candidate.is_declared
            or (
                set(candidate.by_image.values()) <= declared_classes
                and parse_split_name(candidate.table.path.stem)
            )
        ]
    for table, column_error in errors:
        if table is explicit_tables.get("table") or not (directory_labels or declared):
            raise column_error
        if table.header.cells and not declared:
            message = (
                f"using directory names as labels. {column_error.problem}; "
                "specify the label column to use the table instead"
            )
            warnings.warn(message, DataWarning, stacklevel=2)
    if not directory_labels or options.label_column is not None or "table" in explicit_tables:
        return candidates
    return _reconcile_with_directories(scan, candidates, directory_labels)


def _reconcile_with_directories(
    scan: DatasetScan, table_labels: list[TableLabels], directory_labels: dict[Path, str]
) -> list[TableLabels]:
    """Check `table_labels` against `directory_labels`, and return those to use.

    A table overrides the directories only if its labels are declared and use other class names.
    """
    classes, accepted = set(directory_labels.values()), []
    table_images = {image for candidate in table_labels for image in candidate.by_image}
    covered_count = len(table_images & directory_labels.keys())
    for candidate in table_labels:
        labels = set(candidate.by_image.values())
        pairs = {
            (directory_labels[i], label): i
            for i, label in candidate.by_image.items()
            if i in directory_labels
        }
        if not pairs:
            accepted += [candidate] if candidate.is_declared or labels <= classes else []
        elif candidate.is_declared or 2 * covered_count >= len(directory_labels):
            conflicts = [
                i for (name, label), i in pairs.items() if name in labels and name != label
            ]
            if not candidate.is_declared:
                names, values = dict(pairs.keys()), {label: name for name, label in pairs}
                conflicts += [i for (n, v), i in pairs.items() if names[n] != v or values[v] != n]
            if conflicts:
                image = conflicts[0]
                entry = next(e for e in scan.entries if e.directory.path == image.parent)
                level = entry.levels.index(directory_labels[image]) + 1
                raise LayoutError(
                    f"{candidate.table.path} labels {image} as {candidate.by_image[image]!r}, "
                    "which conflicts with its directory name",
                    ({"table": scan.get_relative_path(candidate.table.path)}, "to use the table"),
                    ({"class_level": level}, "to use the directories"),
                )
            accepted.append(candidate)
    return accepted


def _describe_source(scan: DatasetScan, labels: TableLabels) -> str:
    table, column = labels.table, labels.column
    location = "the header" if column is None else f"column {table.get_title(column)!r}"
    return f"{location} of {scan.get_relative_path(table.path)}"


def _check_unused_tables(scan: DatasetScan, entries: list[ImageDirectory]) -> None:
    """Without class directories, raise an error for a table that gives no image a label."""
    paths = [table.path for table in scan.tables] + scan.unused_files
    table_paths = [path for path in paths if path.suffix.lower() in (".csv", ".tsv", ".jsonl")]
    if not table_paths or len({entry.levels for entry in entries}) != 1:
        return
    text = read_text(table_paths[0]).strip()
    cells = (match[0].strip() for match in re.finditer(r'[^,;|\t"\n]+', text))
    example = next(filter(is_file_name, cells), text.rpartition("\n")[2][:80])
    sample = f"it has {example!r}" if text else "it is empty"
    table_name = scan.get_relative_path(table_paths[0])
    image_name = scan.get_relative_path(entries[0].directory.images[0])
    raise LayoutError(
        f"{scan.tree.path}: found {table_name}, but no row assigns a label to an image: {sample}, "
        f"and the directory has {image_name!r}"
    )


def _warn_about_empty_classes(scan: DatasetScan, labels: dict[Path, str]) -> None:
    classes = set(labels.values())
    mask_directories = {parent for mask in scan.masks for parent in mask.parents}
    for parent in scan.tree.walk():
        if any(
            directory.image_count and directory.name in classes
            for directory in parent.subdirectories
        ):
            for directory in parent.subdirectories:
                if not directory.image_count and directory.path not in mask_directories:
                    message = f"{directory.path} has no images and is excluded"
                    warnings.warn(message, DataWarning, stacklevel=2)
