"""Matching of table cells to image files."""

import os
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from .names import fold_case
from .tree import Directory, is_file_name

_MAX_PATH_LENGTH = 4096


class ImageMatcher:
    """Finds images by any suffix of their path components, with or without the extension."""

    def __init__(self, tree: Directory) -> None:
        self._root = tree.path
        self._images_by_suffix: dict[str, list[Path]] = defaultdict(list)
        for image in tree.list_images():
            components = fold_case(str(image)).split(os.sep)
            for suffix in {components.pop(), fold_case(image.stem)}:
                self._images_by_suffix[suffix].append(image)
                for component in reversed(components):
                    suffix = f"{component}/{suffix}"
                    self._images_by_suffix[suffix].append(image)
        self.image_counts = {directory.path: len(directory.images) for directory in tree.walk()}
        # A directory with only tables, such as data/, cannot be the directory of a row's image.
        paths = [d.path for d in tree.walk() if d.image_count or not (d.tables or d.data_files)]
        paths += [path for directory in tree.walk() for path, _ in directory.unreadable]
        self._directory_names = {fold_case(path.name) for path in paths if path != tree.path}

    def is_path_suffix(self, text: str) -> bool:
        return (
            fold_case(text).replace("\\", "/").removeprefix("./").lstrip("/")
            in self._images_by_suffix
        )

    def __call__(self, cell: str, directory: Path) -> list[Path]:
        """Return the images that match the longest suffix of `cell`. `directory` is the table's."""
        if len(cell) > _MAX_PATH_LENGTH:
            return []
        cell = cell.replace("\\", "/")
        _, matches = self._match_suffix(cell)
        if len(matches) == 1 and cell.count("/") == 0:
            return matches
        if (matches or is_file_name(cell)) and os.path.isfile(
            resolved := resolve_cell_path(directory, cell)
        ):
            return [resolved]
        name = cell.rpartition("/")[2]
        return [image for image in matches if name in (image.name, image.stem)] or matches

    def match_column(self, cells: list[str], directory: Path) -> list[list[Path]]:
        """Return each cell's images, excluding same-named files in other directories.

        A cell's unmatched prefix is assumed to come from another machine, unless it names a
        directory of the dataset, or other cells refer to the image's directory by its actual name.
        """
        matches = {cell: self(cell, directory) for cell in dict.fromkeys(cells)}
        named_directories: set[Path] = set()
        partial_matches = []
        for cell, images in matches.items():
            path = cell.replace("\\", "/")
            if images and "/" in path:
                components, _ = self._match_suffix(path)
                prefix, depth = components[:-1], components[-1].count("/")
                named_directories.update(p for image in images for p in image.parents[:depth])
                if prefix and images != [resolve_cell_path(directory, cell)]:
                    partial_matches.append((cell, prefix, depth))
        for cell, prefix, depth in partial_matches:
            is_relative = not re.fullmatch(r"|~|\.\.|.*:", prefix[0])
            names = {prefix[-1], *(prefix if is_relative else ())} & self._directory_names
            matches[cell] = [
                image
                for image in matches[cell]
                if prefix[-1] in ("", ".", "..")
                or not self._is_name_collision(image, depth, names, named_directories, is_relative)
            ]
        return [matches[cell] for cell in cells]

    def _is_name_collision(
        self,
        image: Path,
        depth: int,
        names: set[str],
        named_directories: set[Path],
        is_relative: bool,
    ) -> bool:
        if not names <= set(map(fold_case, image.parts)):
            return True
        unmatched = image.parents[min(depth, len(image.parents) - 1)]
        return unmatched in named_directories and (is_relative or self._root in unmatched.parents)

    def _match_suffix(self, cell: str) -> tuple[list[str], list[Path]]:
        """Return the unmatched components plus the longest indexed suffix, and its images."""
        # Annotation tools export URLs such as /files/?d=my%20photo.jpg.
        for path in (cell.rpartition("?d=")[2], unquote(cell).rpartition("?d=")[2]):
            components = fold_case(path).split("/")
            for index in range(len(components)):
                if images := self._images_by_suffix.get(suffix := "/".join(components[index:])):
                    return [*components[:index], suffix], images
        return [cell], []


def resolve_cell_path(directory: Path, cell: str) -> Path:
    """Resolve `cell` as a path relative to the table's `directory`."""
    return Path(os.path.normpath(directory / cell.replace("\\", "/")))
