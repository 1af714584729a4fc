"""Scanning of a dataset's directories and tables, before labels and splits are resolved."""

import os
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import SettingError
from .cells import is_oversized, read_head, read_text
from .directories import ImageDirectory, filter_usable, iter_image_directories
from .image_matching import ImageMatcher
from .masks import remove_masks
from .options import File, LayoutOptions
from .tables import Table, read_table
from .tree import Directory, scan_directory


@dataclass
class DatasetScan:
    tree: Directory
    options: LayoutOptions
    entries: list[ImageDirectory]
    # The split of each image's enclosing split directory, or "".
    splits: dict[Path, str]
    # The tables that refer to images.
    tables: list[Table]
    # The tables specified by the options "table", "train_list" and "test_list", by option.
    explicit_tables: dict[str, Table]
    # Unused tables and other data files.
    unused_files: list[Path]
    masks: list[Path]
    # Tables that were skipped because of their size.
    oversized: list[Path]

    def get_relative_path(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.tree.path)).as_posix()


def scan_dataset(root: Path, options: LayoutOptions) -> DatasetScan:
    """Scan `root`, or its parent directory if it is a table, and parse the tables."""
    root.stat()
    tree = scan_directory(root if root.is_dir() else root.parent)
    errors = [error for node in tree.walk() for error in node.unreadable]
    if errors and not tree.image_count:
        path, reason = errors[0]
        raise ValueError(f"{tree.path}: found no images, and cannot read {path}: {reason}")
    masks = remove_masks(tree)
    entries = list(iter_image_directories(tree))
    splits = {image: entry.split for entry in entries for image in entry.directory.images}
    files = {"table": options.table, "train_list": options.train_list}
    files["test_list"] = options.test_list
    explicit_paths = {
        option: _resolve_file(tree.path, file) for option, file in files.items() if file
    }
    if not root.is_dir():
        explicit_paths["table"] = root
    table_paths = [table for directory in tree.walk() for table in directory.tables]
    # Skip per-image .txt annotations, and sample submissions, whose labels are dummy values.
    stems = {image.stem for image in splits} if table_paths else set()
    table_paths = [
        path
        for path in table_paths
        if not (path.suffix == ".txt" and path.stem in stems)
        and "submission" not in path.name.lower()
    ]
    paths = dict.fromkeys(
        [*explicit_paths.values(), *(filter(os.path.isfile, table_paths) if root.is_dir() else ())]
    )
    matcher = ImageMatcher(tree if paths else Directory(tree.path))
    has_class_directories = len({entry.levels for entry in filter_usable(entries)}) > 1
    columns = (options.label_column, options.split_column, options.group_column)
    is_table_expected = not has_class_directories or any(c is not None for c in columns)

    def parse_table(path: Path, text: str) -> Table | None:
        is_expected = is_table_expected or path in explicit_paths.values()
        return read_table(path, text, matcher, splits, options.file_column, is_expected=is_expected)

    # An oversized table is an error only if the labels or the split could depend on it.
    is_source_explicit = "table" in explicit_paths or options.class_level is not None
    oversized = [
        path
        for path in paths
        if path not in explicit_paths.values()
        and is_oversized(path)
        and (is_source_explicit or not parse_table(path, read_head(path)))
    ]
    parsed = {path: parse_table(path, read_text(path)) for path in paths if path not in oversized}
    tables = {
        path: table for path, table in parsed.items() if table and not _is_prediction_output(table)
    }
    for option, path in explicit_paths.items():
        if path not in tables:
            problem = (
                f"{path}: no row assigns a label or a split to an image under {tree.path}. If the "
                "images are elsewhere, pass a directory that contains both; if the table is the "
                "output of `predict`, remove its probability column"
            )
            raise ValueError(problem) if path == root else SettingError(option, problem)
    for option in ("label_column", "split_column", "group_column"):
        column = getattr(options, option)
        if column is not None and all(
            table.find_column(column) is None for table in tables.values()
        ):
            titles = {repr(t.get_title(c)): None for t in tables.values() for c in t.columns}
            available = ", ".join(titles) or "none"
            raise SettingError(
                option, f"{column!r} is not in any table; available columns: {available}"
            )
    unused_files = [path for path in table_paths if path not in tables]
    unused_files += [path for directory in tree.walk() for path in directory.data_files]
    explicit_tables = {option: tables[path] for option, path in explicit_paths.items()}
    return DatasetScan(
        tree,
        options,
        entries,
        splits,
        list(tables.values()),
        explicit_tables,
        unused_files,
        masks,
        oversized,
    )


def _resolve_file(root: Path, file: File) -> Path:
    """Resolve `file` relative to `root` if it exists there, or else to the working directory."""
    path = Path(file).expanduser()
    path = root / path if (root / path).exists() else path
    relative = (
        Path(os.path.relpath(path, root))
        if path.absolute().drive == root.absolute().drive
        else path
    )
    return path if ".." in relative.parts else root / relative


def _is_prediction_output(table: Table) -> bool:
    return {"path", "probability"} <= set(table.header.cells) or "skipped" in table.header.cells
