"""Moving a file without overwriting, such that a complete version exists at every instant."""

import errno
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .files import add_path_to_errors, compute_digest, make_temporary_sibling, sync_directory


def read_file_version(path: Path) -> tuple[int, ...] | None:
    """Changes if `path` is replaced or written to. Omits ctime, which a new hard link changes."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return None


def create_directories(directory: Path) -> None:
    """Like `mkdir -p`, but syncs each new directory entry."""
    if not directory.is_dir():
        if directory.parent != directory:
            create_directories(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def move_file(
    source: Path, target: Path, digest: str, check_precondition: Callable[[], None] = lambda: None
) -> None:
    """Move `source`, whose SHA-256 is `digest`. Raises FileExistsError if `target` exists.

    `check_precondition` runs immediately before `source` is unlinked. Any exception up to that
    point, including KeyboardInterrupt, rolls the move back.
    """
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    create_directories(target.parent)
    source_version = target_version = read_file_version(source)
    with add_path_to_errors(target), make_temporary_sibling(target, "scenerec-move") as temporary:
        try:
            if not _try_link(source, target):
                _copy_and_verify(source, temporary, digest)
                target_version = read_file_version(temporary)
                if not _try_link(temporary, target):
                    _rename_exclusively(temporary, target)
            sync_directory(target.parent)
            check_precondition()
            if read_file_version(source) != source_version:
                raise OSError(errno.EBUSY, "changed during the move", str(source))
            source.unlink()
        except BaseException:
            # Remove only the file that this call created, and only while `source` is intact.
            with suppress(OSError):
                versions = read_file_version(source), read_file_version(target)
                if source_version and versions == (source_version, target_version):
                    target.unlink()
            raise


def _try_link(source: Path, target: Path) -> bool:
    """Unlike a rename, a link fails if another process has just created `target`."""
    try:
        os.link(source, target)
    except FileExistsError as error:
        error.filename = str(target)
        raise
    except OSError:
        # The paths are on different file systems, or on one without hard links.
        return False
    return True


def _copy_and_verify(source: Path, target: Path, digest: str) -> None:
    with source.open("rb") as source_file, target.open("xb") as target_file:
        shutil.copyfileobj(source_file, target_file)
        target_file.flush()
        # FAT and some network file systems reject permission bits.
        with suppress(OSError):
            shutil.copystat(source, target)
        os.fsync(target_file.fileno())
    if compute_digest(target) != digest:
        raise OSError(errno.EIO, f"its copy does not have the SHA-256 {digest}", str(source))


def _rename_exclusively(source: Path, target: Path) -> None:
    """Reserve `target` with O_EXCL, so that the rename replaces only that empty file."""
    target.touch(exist_ok=False)
    try:
        source.replace(target)
    except BaseException:
        if source.exists():
            target.unlink()
        raise
