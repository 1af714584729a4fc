"""Listing a command's input files, and protecting them from its outputs."""

import argparse
import glob
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from .. import datasets
from .._base.errors import DataWarning
from .._base.files import get_file_identity, make_input_guard
from .._base.text import format_count
from ..datasets.names import make_natural_sort_key
from ..datasets.tree import IMAGE_SUFFIXES, TABLE_SUFFIXES, Directory, scan_directory
from .flags import DATASET_OPTIONS

_SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")


def get_dataset_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in DATASET_OPTIONS}


def expand_image_paths(
    arguments: Iterable[str], on_unreadable: Callable[[Path, str], None]
) -> list[str]:
    """Expand PATH arguments to files. `on_unreadable` receives a directory and a reason."""
    paths = []
    for path in expand_patterns(arguments):
        paths += _list_images(path, on_unreadable) if os.path.isdir(path) else [path]
    if not paths:
        raise ValueError("found no images outside the unreadable directories")
    return paths


def expand_patterns(arguments: Iterable[str]) -> list[str]:
    return list(chain.from_iterable(map(_expand_pattern, arguments)))


def deduplicate_paths(paths: list[str]) -> list[str]:
    """Keep one path per file, in order: the first that is not a symbolic link, if any."""
    by_identity: dict[object, str] = {}
    for path in sorted(paths, key=os.path.islink):
        by_identity.setdefault(get_file_identity(path) or os.path.realpath(path), path)
    selected_paths = set(by_identity.values())
    return [path for path in dict.fromkeys(paths) if path in selected_paths]


def _list_images(directory: str, on_unreadable: Callable[[Path, str], None]) -> list[str]:
    try:
        tree = scan_directory(Path(directory))
    except OSError as error:
        on_unreadable(Path(directory), error.strerror or str(error))
        return []
    unreadable = [entry for node in tree.walk() for entry in node.unreadable]
    for path, reason in unreadable:
        on_unreadable(path, reason)
    if sidecars := [path for node in tree.walk() for path in node.sidecars]:
        count = format_count(
            len(sidecars), "raw file or map overview", "raw files or map overviews"
        )
        message = f"ignored {count}, such as {sidecars[0]}"
        warnings.warn(message, DataWarning, stacklevel=2)
    paths = list(map(str, tree.list_images()))
    if not paths and not unreadable:
        raise ValueError(f"{directory}: found no images")
    return paths


def _expand_pattern(argument: str) -> list[str]:
    """Expand wildcards, which Windows shells pass through unchanged."""
    if os.path.lexists(argument):
        return [argument]
    matches = sorted(glob.glob(argument), key=make_natural_sort_key)
    # Brackets alone more likely belong to a missing file's name, such as "photo[1].jpg".
    if not matches and {"*", "?"} & set(argument):
        raise ValueError(f"{argument}: no file matches this pattern")
    return matches or [argument]


def protect_inputs(
    options: argparse.Namespace, targets: list[Path], extra_inputs: Iterable[str | None] = ()
) -> None:
    """Reject `targets` that would overwrite an input or be read as dataset files later."""
    if any(target.exists() for target in targets):
        guard = make_input_guard(*targets)
        for source in chain(_list_input_files(options), extra_inputs):
            guard(source)
    scannable = [t for t in targets if t.suffix.lower() in (*IMAGE_SUFFIXES, *TABLE_SUFFIXES)]
    if scannable and "data" in options:
        directories = {
            directory.path.resolve()
            for directory in _walk_directories(Path(options.data).expanduser())
        }
        for target in scannable:
            if not directories.isdisjoint(target.resolve().parents):
                raise ValueError(
                    f"{target} would be read as part of the dataset; write it elsewhere"
                )


def _list_input_files(options: argparse.Namespace) -> Iterator[str | Path]:
    yield from (
        getattr(options, name) for name in ("model", "image", "backbone") if name in options
    )
    if "paths" in options:
        # The command reports unreadable directories when it lists its inputs.
        yield from expand_image_paths(options.paths, lambda *_: None)
    if labels := getattr(options, "labels", None):
        yield from (options.data, labels)
        yield from (Path(labels).with_suffix(suffix) for suffix in _SHAPEFILE_SIDECARS)
    elif "data" in options:
        root = Path(options.data).expanduser()
        yield root
        for directory in _walk_directories(root):
            yield from directory.images + directory.tables + directory.sidecars
        for file in filter(None, (options.table, options.train_list, options.test_list)):
            yield from (Path(file).expanduser(), (root if root.is_dir() else root.parent) / file)
        # A table can name images anywhere. The command repeats this read, with warnings.
        with warnings.catch_warnings(action="ignore"):
            data = datasets.read_dataset(
                root, datasets.LayoutOptions(**get_dataset_options(options))
            )
        yield from data.train.paths + data.test.paths


def _walk_directories(root: Path) -> Iterable[Directory]:
    return scan_directory(root).walk() if root.is_dir() else ()
