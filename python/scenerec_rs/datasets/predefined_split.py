"""Detection of a dataset's predefined split."""

import re
from pathlib import Path

from .cells import read_text
from .columns import find_split_column, read_splits
from .names import (
    EVALUATION_SPLITS,
    find_split_names,
    format_examples,
    parse_split_name,
    split_words,
)
from .options import LayoutError
from .scanning import DatasetScan
from .tables import Table

# Maps "train", "test" and "val" to their images.
SplitImages = dict[str, set[Path]]


def find_predefined_split(scan: DatasetScan) -> tuple[SplitImages, str]:
    """Return the split from the highest-priority source, and a description of that source."""
    lists = {
        split: scan.explicit_tables[f"{split}_list"]
        for split in ("train", "test")
        if f"{split}_list" in scan.explicit_tables
    }
    if lists:
        return _read_split_lists(scan, lists)
    directory_splits: SplitImages = {}
    for image, split in scan.splits.items():
        if split in ("train", *EVALUATION_SPLITS):
            directory_splits.setdefault(split, set()).add(image)
    split_images, source = _read_split_columns(scan)
    if len(split_images) < 2:
        split_images, source = _read_indexed_split(scan)
    if not split_images and (
        lists := _find_split_lists(scan, is_required=len(directory_splits) < 2)
    ):
        split_images, source = _read_split_lists(scan, lists)
        # List files that agree with the split directories are redundant.
        if len(directory_splits) > 1 and all(
            images <= directory_splits.get(split, set()) for split, images in split_images.items()
        ):
            split_images = {}
    if len(split_images) < 2 <= len(directory_splits) or not split_images:
        return directory_splits, "the directories"
    # A split directory that no table mentions keeps its split.
    listed = set().union(*split_images.values())
    unlisted = {
        split: rest for split, images in directory_splits.items() if (rest := images - listed)
    }
    return unlisted | split_images, source


def find_unused_splits(scan: DatasetScan) -> list[str]:
    """Return the files and columns whose names suggest a split."""
    files = [
        scan.get_relative_path(path) for path in scan.unused_files if _suggests_split(path.stem)
    ]
    return files + [
        f"column {table.get_title(column)!r} of {scan.get_relative_path(table.path)}"
        for table in scan.tables
        for column in table.columns
        if _suggests_split(table.header.get_cell(column))
        and column != table.find_column(scan.options.group_column)
    ]


def _suggests_split(name: str) -> bool:
    words = {"split", "splits", "fold", "folds", "kfold", "partition", "setid"}
    has_split_word = not words.isdisjoint(split_words(name))
    return has_split_word or any(split in EVALUATION_SPLITS for split in find_split_names(name))


def _read_split_columns(scan: DatasetScan) -> tuple[SplitImages, str]:
    split_images: SplitImages = {}
    sources, seen = [], dict[Path, tuple[str, Table]]()
    selected = scan.explicit_tables.get("table")
    has_split_column = selected and find_split_column(selected, scan.options) is not None
    for table in [selected] if selected and has_split_column else scan.tables:
        if (column := find_split_column(table, scan.options)) is None:
            continue
        sources.append(
            f"column {table.get_title(column)!r} of {scan.get_relative_path(table.path)}"
        )
        for row, image, split in zip(
            table.rows, table.images, read_splits(table, column), strict=True
        ):
            first_split, first_table = seen.setdefault(image, (split, table))
            if first_split != split and first_table is table:
                raise table.make_error(row, "is listed twice with different splits")
            if first_split != split:
                raise LayoutError(
                    f"{scan.tree.path}: several tables define conflicting splits",
                    *(
                        ({"table": scan.get_relative_path(t.path)}, "to use that table")
                        for t in (first_table, table)
                    ),
                )
            split_images.setdefault(split, set()).add(image)
    return split_images, format_examples(sources)


def _read_indexed_split(scan: DatasetScan) -> tuple[SplitImages, str]:
    """Read the CUB format: a table of image IDs, and train_test_split.txt with 1 for training."""
    for path in scan.unused_files:
        if path.suffix.lower() == ".txt" and find_split_names(path.stem) == ["train", "test"]:
            is_train_by_id = dict(re.findall(r"(?m)^ *([^\s,;|]+)[ \t,;|]+(\w+)", read_text(path)))
            for table in scan.tables if set(is_train_by_id.values()) == {"0", "1"} else ():
                if table.file_column and sorted(table.get_values(0)) == sorted(is_train_by_id):
                    split_images: SplitImages = {"train": set(), "test": set()}
                    for key, image in zip(table.get_values(0), table.images, strict=True):
                        split_images["train" if is_train_by_id[key] == "1" else "test"].add(image)
                    return split_images, scan.get_relative_path(path)
    return {}, ""


def _find_split_lists(scan: DatasetScan, *, is_required: bool) -> dict[str, Table]:
    """Return the tables whose file name or parent directory names a split, by split."""
    tables_by_split: dict[str, list[Table]] = {}
    for table in scan.tables:
        names = (
            table.path.stem,
            "" if table.path.parent == scan.tree.path else table.path.parent.name,
        )
        if len(find_split_names(names[0])) < 2 and (
            split := parse_split_name(names[0]) or parse_split_name(names[1])
        ):
            candidates = tables_by_split.setdefault(split, [])
            if all(set(table.images) != set(other.images) for other in candidates):
                candidates.append(table)
    tables_by_split.pop("unlabelled", None)
    if all(len(tables) == 1 for tables in tables_by_split.values()):
        return {split: tables[0] for split, tables in tables_by_split.items()}
    test_tables = tables_by_split.get("test") or tables_by_split.get("val")
    if not test_tables or not is_required:
        return {}
    table_paths = [
        scan.get_relative_path(table.path)
        for tables in tables_by_split.values()
        for table in tables
    ]
    suggestion: dict[str, object] = {"test_list": scan.get_relative_path(test_tables[0].path)}
    if disjoint_tables := [
        t
        for t in tables_by_split.get("train", [])
        if set(t.images).isdisjoint(test_tables[0].images)
    ]:
        suggestion = {"train_list": scan.get_relative_path(disjoint_tables[0].path), **suggestion}
    elif "train" in tables_by_split:
        suggestion = {
            "train_list": scan.get_relative_path(tables_by_split["train"][0].path),
            **suggestion,
        }
    raise LayoutError(
        f"{scan.tree.path}: found several lists for one split ({', '.join(table_paths[:12])})",
        (suggestion, "to use the first, or specify other lists"),
    )


def _read_split_lists(scan: DatasetScan, lists: dict[str, Table]) -> tuple[SplitImages, str]:
    split_images = {split: set(table.images) for split, table in lists.items()}
    if "train" not in split_images:
        listed = (image for table in scan.tables for image in table.images)
        candidates = {
            image
            for image in (*scan.splits, *listed)
            if scan.splits.get(image) not in EVALUATION_SPLITS
        }
        split_images["train"] = candidates.difference(*split_images.values())
    return split_images, " and ".join(
        scan.get_relative_path(table.path) for table in lists.values()
    )
