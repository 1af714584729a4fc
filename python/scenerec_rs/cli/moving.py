"""`duplicates --move-to` and the `restore` command."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._base.errors import ImageError
from .._base.files import compute_digest, get_file_identity, lock_output
from .._base.moving import create_directories, move_file, read_file_version
from .._base.text import format_count
from ..datasets.tree import MOVE_MANIFEST_NAME, is_recycle_bin, scan_directory
from ..search.comparison import is_redundant
from .move_manifest import MoveEntry, MoveManifest
from .output import print_line
from .session import Session
from .sorting import make_numbered_name

# Errors that every later move would repeat.
_FATAL_ERRNOS = errno.ENOSPC, errno.EDQUOT


def check_destination(session: Session, input_paths: list[str]) -> None:
    """Fail before the comparison if `--move-to` is not a usable directory."""
    name = session.options.move_to
    root = Path(os.path.realpath(name))
    ancestor = next(filter(os.path.lexists, (root, *root.parents)), root)
    if not name or not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise ValueError(f"--move-to {name!r} is not a writable directory, and cannot be created")
    if ancestor != root:
        return
    paths_by_directory = {Path(os.path.realpath(path)).parent: path for path in input_paths}
    for directory, path in paths_by_directory.items():
        if any(_is_same_file(root, parent) for parent in (directory, *directory.parents)):
            raise ValueError(f"--move-to {name} contains the input {path}; choose a new directory")
    if not (root / MOVE_MANIFEST_NAME).exists() and scan_directory(root).image_count:
        session.print_notice(
            f"warning: --move-to {name} contains other images; scans of its parent directories "
            f"will skip them too, until `scenerec restore` removes {MOVE_MANIFEST_NAME}"
        )


def move_duplicates(
    session: Session, pairs: list[tuple[str, str]], roots: list[str], input_paths: list[str]
) -> None:
    """Move the first path of each (duplicate, original) pair.

    Each keeps its path relative to the common ancestor of `roots`. A file is not moved if a
    symbolic link in a directory of `input_paths` points to it.
    """
    name, moved_count = session.options.move_to, 0
    if not pairs:
        session.print_notice("Moved 0 files.")
        return
    root, base = Path(os.path.realpath(name)), _find_common_ancestor(roots)
    links = {get_file_identity(link): link for link in _list_symbolic_links(input_paths)}
    create_directories(root)
    with lock_output(root / MOVE_MANIFEST_NAME):
        manifest = MoveManifest(root)
        try:
            for path, original_path in pairs:
                with _skip_on_error(session, path, "not moved", manifest):
                    if (identity := get_file_identity(path)) and identity in links:
                        link = path if os.path.islink(path) else links[identity]
                        problem = "it is" if link == path else f"it is the target of {link},"
                        raise ValueError(f"{problem} a symbolic link")
                    _move_duplicate(manifest, path, original_path, _get_relative_path(path, base))
                    moved_count += 1
        finally:
            hint = "; `scenerec restore` moves them back" if moved_count else ""
            session.print_notice(f"Moved {format_count(moved_count, 'file')} to {name}{hint}.")


def _move_duplicate(
    manifest: MoveManifest, path: str, original_path: str, relative_path: Path
) -> None:
    source, original = Path(path).parent.resolve() / Path(path).name, Path(original_path).resolve()
    if source.is_symlink():
        raise ValueError("it is a symbolic link")
    if any(is_recycle_bin(p.name) and p not in source.parents for p in original.parents):
        raise ValueError(f"its original {original_path} is in a recycle bin or snapshot")
    versions = read_file_version(source), read_file_version(original)

    def check_versions() -> None:
        if (read_file_version(source), read_file_version(original)) != versions:
            raise ValueError(f"it or its original {original_path} changed during the move")

    digest = compute_digest(source)
    if not is_redundant(path, original_path):
        raise ValueError(f"a second comparison did not confirm that it duplicates {original_path}")
    target, number = manifest.root / relative_path, 1
    _check_no_symbolic_link(target.parent)
    while os.path.lexists(target):
        target = target.with_name(make_numbered_name(source, number := number + 1))
    entry_path = target.relative_to(manifest.root).as_posix()
    manifest.add_entry(MoveEntry(entry_path, str(source), str(original), digest))
    move_file(source, target, digest, check_versions)


def restore_files(session: Session) -> None:
    name, restored_count = session.options.directory, 0
    root = Path(os.path.realpath(name))
    if not (root / MOVE_MANIFEST_NAME).is_file():
        raise ValueError(
            f"{name} has no {MOVE_MANIFEST_NAME}; expected a directory from `duplicates --move-to`"
        )
    with lock_output(root / MOVE_MANIFEST_NAME):
        manifest = MoveManifest(root)
        for number in manifest.invalid_line_numbers:
            session.print_notice(f"warning: {manifest.path}: ignored the invalid line {number}")
        for path, entry in manifest.entries.items():
            # Otherwise the file is already restored, or its move was rolled back.
            if os.path.lexists(path) or not os.path.lexists(entry.source):
                with _skip_on_error(session, str(path), "not restored", manifest):
                    _restore_file(path, entry)
                    restored_count += 1
            with suppress(OSError):
                for directory in Path(entry.path).parents[:-1]:
                    (root / directory).rmdir()
        if not session.skipped_paths and not manifest.invalid_line_numbers:
            manifest.path.unlink()
    print_line(f"Restored {format_count(restored_count, 'file')}.")


def _restore_file(path: Path, entry: MoveEntry) -> None:
    _check_no_symbolic_link(path)
    if compute_digest(path) != entry.sha256:
        raise ValueError(f"its content changed after it was moved from {entry.source}")
    move_file(path, Path(entry.source), entry.sha256)


@contextmanager
def _skip_on_error(
    session: Session, path: str, prefix: str, manifest: MoveManifest
) -> Iterator[None]:
    """Report an error that affects only `path` as a skipped file."""
    try:
        yield
    except OSError as error:
        if error.errno in _FATAL_ERRNOS or error.filename == str(manifest.path):
            raise
        reason = f"{error.filename}: {error.strerror}" if error.filename else error
        session.record_skip(ImageError(path, f"{prefix}: {reason}"))
    except ValueError as error:
        session.record_skip(ImageError(path, f"{prefix}: {error}"))


def _check_no_symbolic_link(path: Path) -> None:
    if path.resolve() != path:
        raise ValueError(f"the path {path} contains a symbolic link")


def _is_same_file(first: Path, second: Path) -> bool:
    identity = get_file_identity(first)
    return identity is not None and identity == get_file_identity(second)


def _list_symbolic_links(paths: Iterable[str]) -> Iterator[str]:
    """The links in the directories of `paths`. An index does not list links to its files."""
    for directory in sorted({os.path.dirname(path) or os.curdir for path in paths}):
        with suppress(OSError), os.scandir(directory) as entries:
            yield from (entry.path for entry in entries if entry.is_symlink())


def _find_common_ancestor(paths: list[str]) -> str | None:
    """Return None if `paths` are on different Windows drives."""
    directories = (p if os.path.isdir(p) else os.path.dirname(p) for p in paths)
    with suppress(ValueError):
        return os.path.commonpath(map(os.path.abspath, directories))
    return None


def _get_relative_path(path: str, base: str | None) -> Path:
    absolute_path = Path(os.path.abspath(path))
    if base is None:
        return Path(absolute_path.drive.strip("\\?:."), *absolute_path.parts[1:])
    return absolute_path.relative_to(base)
