"""Copying or linking files into a directory for each label, each file under one label only."""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._base.errors import ImageError
from .._base.files import (
    add_path_to_errors,
    compute_digest,
    get_hidden_path,
    make_temporary_sibling,
)
from .sort_manifest import Entry, Manifest, open_manifest

OOD_DIRECTORY_NAME = "_unfamiliar"
_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$')
_WINDOWS_DEVICE_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 120
_NUMBER_SUFFIX = re.compile(r"( \(\d+\))+$")
# Each label directory has one temporary file, named after this.
_TEMPORARY_NAME = "scenerec"


def _truncate_name(name: str) -> str:
    return os.fsencode(name)[:_MAX_NAME_BYTES].decode(errors="ignore")


def make_numbered_name(path: Path, number: int) -> str:
    return f"{_truncate_name(path.stem)} ({number}){path.suffix}"


def make_directory_names(labels: Iterable[object]) -> dict[object, str]:
    """Map each label to a portable directory name that is unique ignoring case.

    The key None is for out-of-distribution images.
    """
    names: dict[object, str] = {None: OOD_DIRECTORY_NAME}
    used_names = {OOD_DIRECTORY_NAME}
    for label in labels:
        name = base = _UNSAFE_CHARACTERS.sub("_", _truncate_name(str(label))) or "_"
        if _WINDOWS_DEVICE_NAMES.match(base):
            name = base = f"_{base}"
        number = 1
        while name.casefold() in used_names:
            name = f"{base} ({(number := number + 1)})"
        names[label] = name
        used_names.add(name.casefold())
    return names


@contextmanager
def open_sorter(root: str, labels: Iterable[object], link: bool) -> Iterator[Sorter]:
    root_path, names = Path(root).resolve(), make_directory_names(labels)
    for directory in (root_path / name for name in names.values()):
        if directory.is_symlink() or (directory.exists() and not directory.is_dir()):
            raise ValueError(
                f"{directory} is a link or a file, but --sort-into requires a directory"
            )
    root_path.mkdir(parents=True, exist_ok=True)
    with open_manifest(root_path) as manifest:
        yield Sorter(manifest, names, link)


class Sorter:
    def __init__(self, manifest: Manifest, names: dict[object, str], link: bool) -> None:
        self.root, self.manifest, self.names, self.link = manifest.root, manifest, names, link
        self.added_count = self.existing_count = self.removed_count = 0
        self._last_numbers = Counter[Path]()
        # The files in all label directories, including another model's, by (name key, size).
        self._files = defaultdict[tuple[str, int], set[Path]](set)
        self._digests: dict[Path, str] = {}
        for directory in self.root.iterdir():
            if not directory.name.startswith(".") and not directory.is_symlink():
                # Regular files and unreadable directories have no entries to index.
                with suppress(OSError):
                    self._index_directory(directory)

    def is_sorted_file(self, path: str) -> bool:
        directory = Path(path).parent.resolve()
        is_label_directory = directory.parent == self.root and directory.name in self.names.values()
        return is_label_directory or directory / Path(path).name in self.manifest.entries

    def add_file(self, path: str, label: object) -> None:
        """Raises ImageError if the file is under another label, where it is not removable."""
        source = Path(path).parent.resolve() / Path(path).name
        directory, digest = self.root / self.names[label], compute_digest(source)
        is_present, obsolete = False, []
        for match in self._find_matches(source, digest):
            is_source = match in (source, source.resolve())
            is_removable = not is_source and self._matches_manifest(match)
            if directory.exists() and match.parent.samefile(directory):
                # Without --link, a link must become a copy: the user may delete the original.
                if self.link or is_source or not match.is_symlink():
                    is_present = True
                elif is_removable:
                    obsolete.append(match)
            elif is_removable:
                obsolete.append(match)
            # An input directory may be beside the label directories.
            elif not is_source or self.is_sorted_file(str(match)):
                reason = f"not sorted into {directory.name}, because it exists as {match}"
                raise ImageError(path, f"{reason}, which is an input or is not in the manifest")
        # Removal comes first, so that an interruption never leaves the file under two labels.
        for match in obsolete:
            match.unlink()
            self.removed_count += 1
            with suppress(OSError):
                match.parent.rmdir()
        if is_present:
            self.existing_count += 1
        else:
            self._create_file(source, directory, digest)
            self.added_count += 1

    def _index_directory(self, directory: Path) -> None:
        paths = list(directory.iterdir())
        if (temporary := get_hidden_path(directory / _TEMPORARY_NAME, "partial")) in paths:
            temporary.unlink()
        for path in filter(os.path.isfile, paths):
            entry = self.manifest.entries.get(path)
            name_key = _get_name_key(entry.source_name if entry else path.name)
            self._files[name_key, path.stat().st_size].add(path)

    def _find_matches(self, source: Path, digest: str) -> Iterator[Path]:
        """The sorted files with the content of `source`, and its name with or without a number."""
        for path in sorted(self._files[_get_name_key(source.name), source.stat().st_size]):
            entry = self.manifest.entries.get(path)
            if entry is None or entry.source_name == source.name or path == source:
                # The file may have been removed, or be unreadable.
                with suppress(OSError):
                    if path.exists() and self._get_digest(path) == digest:
                        yield path

    def _get_digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = compute_digest(path)
        return self._digests[path]

    def _matches_manifest(self, path: Path) -> bool:
        """Whether `path` is in the manifest and is unmodified."""
        entry = self.manifest.entries.get(path)
        # Windows adds a prefix to the target of a link.
        identity = (
            os.readlink(path).removeprefix("\\\\?\\") if path.is_symlink() else compute_digest(path)
        )
        return entry is not None and entry.identity == identity

    def _create_file(self, source: Path, directory: Path, digest: str) -> None:
        directory.mkdir(exist_ok=True)
        target = unnumbered = directory / source.name
        while os.path.lexists(target):
            number = self._last_numbers[unnumbered] = max(self._last_numbers[unnumbered], 1) + 1
            target = directory / make_numbered_name(source, number)
        identity = str(source.resolve()) if self.link else digest
        self.manifest.add_entry(target, Entry(source.name, identity))
        if self.link:
            target.symlink_to(identity)
        else:
            _copy_atomically(source, target)
        self._digests[target] = digest
        self._files[_get_name_key(source.name), source.stat().st_size].add(target)


def _get_name_key(name: str) -> str:
    """Equal for a file name and its numbered variants."""
    stem, suffix = os.path.splitext(name)
    return _truncate_name(_NUMBER_SUFFIX.sub("", stem)) + suffix


def _copy_atomically(source: Path, target: Path) -> None:
    with (
        add_path_to_errors(target),
        make_temporary_sibling(target.with_name(_TEMPORARY_NAME)) as temporary,
    ):
        shutil.copy2(source, temporary)
        try:
            # Unlike a rename, this fails if another program has just created `target`.
            os.link(temporary, target)
        except OSError:
            if os.path.lexists(target):
                raise
            # The file system has no hard links.
            temporary.rename(target)
