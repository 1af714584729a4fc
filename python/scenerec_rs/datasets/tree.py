"""Recursive directory listing, with entries classified by type and naturally sorted."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .._base.errors import DataWarning
from ..images.reading import is_image_file
from .names import make_natural_sort_key


def _parse_suffixes(extensions: str) -> frozenset[str]:
    return frozenset(f".{extension}" for extension in extensions.split())


IMAGE_SUFFIXES = _parse_suffixes(
    "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tga tif tiff webp"
)
TABLE_SUFFIXES = _parse_suffixes("csv jsonl tsv txt")
# Camera raw files and raster overviews open as TIFFs, but duplicate a sibling image.
_SIDECAR_SUFFIXES = _parse_suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf "
    "srw thm x3f aux msk ovr rrd"
)
_DATA_SUFFIXES = _parse_suffixes("json lst mat npy npz parquet pkl xls xlsx")
_IGNORED_NAMES = frozenset({
    "__macosx", "__pycache__", "thumbs.db", "@eadir", "@__thumb", "@tmp", "@transcode",
    "lost+found", "system volume information", "temporary items",
})  # fmt: skip
# RECYCLER is case-sensitive, because "recycler" is a plausible class name.
_RECYCLE_BIN_PATTERN = re.compile(
    r"[#@.]recycle|[$@]recycle\.bin|(?-i:RECYCLER)|\.trash(es|-.*)?|network trash folder|@sharebin"
    r"|[#~.]snapshots?|@recently-snapshot|@sharesnap",
    re.IGNORECASE,
)
# Marks the destination of `duplicates --move-to`, which scans skip.
MOVE_MANIFEST_NAME = ".scenerec-moved.jsonl"


@dataclass(eq=False)
class Directory:
    path: Path
    subdirectories: list[Directory] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    sidecars: list[Path] = field(default_factory=list)
    # Data files that are not parsed, but may define a split.
    data_files: list[Path] = field(default_factory=list)
    # Subdirectories that could not be listed, each with the operating system's reason.
    unreadable: list[tuple[Path, str]] = field(default_factory=list)
    # The number of images, including those in subdirectories.
    image_count: int = 0

    @property
    def name(self) -> str:
        return self.path.name

    def walk(self) -> Iterator[Directory]:
        yield self
        for directory in self.subdirectories:
            yield from directory.walk()

    def list_images(self) -> list[Path]:
        return [image for directory in self.walk() for image in directory.images]


def is_recycle_bin(name: str) -> bool:
    """Whether a directory called `name` holds deleted files or snapshots, which expire."""
    return _RECYCLE_BIN_PATTERN.fullmatch(name) is not None


def scan_directory(path: Path, ancestors: tuple[Path, ...] = ()) -> Directory:
    """List a directory tree. Raises OSError only if `path` itself is unreadable."""
    directory, ancestors = Directory(path), (*(ancestors or path.resolve().parents), path.resolve())
    with os.scandir(path) as iterator:
        entries = sorted(iterator, key=lambda entry: make_natural_sort_key(entry.name))
    for entry in entries:
        child, name = path / entry.name, entry.name.lower()
        suffix = os.path.splitext(name)[1]
        if name.startswith(".") or name in _IGNORED_NAMES or is_recycle_bin(entry.name):
            continue
        # `DirEntry.is_dir` raises on a self-referential symlink.
        if os.path.isdir(child) if entry.is_symlink() else entry.is_dir():
            # A symlink to an ancestor would recurse infinitely.
            if child.resolve() not in ancestors and not os.path.isfile(child / MOVE_MANIFEST_NAME):
                try:
                    directory.subdirectories.append(scan_directory(child, ancestors))
                except OSError as error:
                    directory.unreadable.append((child, error.strerror or str(error)))
        elif suffix in TABLE_SUFFIXES:
            directory.tables.append(child)
        elif suffix in _SIDECAR_SUFFIXES:
            directory.sidecars.append(child)
        elif suffix in _DATA_SUFFIXES:
            directory.data_files.append(child)
        elif suffix in IMAGE_SUFFIXES or is_image_file(child):
            directory.images.append(child)
    directory.image_count = len(directory.images) + sum(
        subdirectory.image_count for subdirectory in directory.subdirectories
    )
    return directory


def list_image_files(directory: Path) -> list[Path]:
    """Return the images under `directory`, recursively, in natural order."""
    tree = scan_directory(directory)
    for path, reason in (error for node in tree.walk() for error in node.unreadable):
        warnings.warn(f"excluded the directory {path}: {reason}", DataWarning, stacklevel=2)
    return tree.list_images()


def is_file_name(text: str) -> bool:
    return os.path.splitext(text)[1].lower() in IMAGE_SUFFIXES
