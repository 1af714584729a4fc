"""File output: atomic writes, one writer per path, and protection of input files."""

import errno
import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MAX_NAME_BYTES = 200
# Output path -> ID of the thread in this process that holds its lock.
_lock_owners: dict[Path, int] = {}


def resolve_output_path(path: str | os.PathLike[str]) -> Path:
    """Resolve the symlinks in `path`. Raises if it is not a writable file path."""
    target = Path(os.path.realpath(path))
    if os.path.exists(path) and not target.is_file():
        raise ValueError(f"{os.fspath(path)} exists and is not a regular file")
    if not os.path.basename(path):
        raise ValueError(f"{os.fspath(path)} is a directory path; expected a file name")
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its directory does not exist", os.fspath(path))
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "its directory is not writable", os.fspath(path))
    return target


def make_input_guard(*outputs: str | os.PathLike[str]) -> Callable[[object], None]:
    """Return a function that raises if its source is the same file (inode) as one of `outputs`.

    A source is a path, or a file object or PIL image with a file name. Other types are ignored.
    """
    existing = {identity: path for path in outputs if (identity := get_file_identity(path))}

    def check_source(source: object) -> None:
        if existing and (output := existing.get(get_file_identity(source) or "")):
            raise ValueError(f"{os.fspath(output)} is an input too; choose another output path")

    return check_source


def get_file_identity(source: object) -> tuple[int, int] | str | None:
    """Return a key that is equal for all names of one file, or None if there is no such file."""
    if not isinstance(source, str | os.PathLike):
        source = getattr(source, "filename", None) or getattr(source, "name", None)
    if isinstance(source, str | bytes | os.PathLike):
        # The reader reports a missing file.
        with suppress(OSError, ValueError):
            status = os.stat(source)
            # Some network file systems report inode 0 for every file.
            if status.st_ino == 0:
                return os.path.normcase(os.path.realpath(os.fsdecode(source)))
            return status.st_dev, status.st_ino
    return None


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, where the platform and file system support it."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:
        # Windows cannot open a directory.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def get_hidden_path(target: Path, suffix: str) -> Path:
    """`.NAME.suffix` beside `target`. Deterministic, so stale files can be removed."""
    name = os.fsencode(target.name)
    stem = target.name if len(name) <= _MAX_NAME_BYTES else hashlib.sha256(name).hexdigest()
    return target.with_name(f".{stem}.{suffix}")


@contextmanager
def lock_output(path: str | os.PathLike[str], *, blocking: bool = False) -> Iterator[None]:
    """Hold an exclusive, non-reentrant lock on `path`. Unless `blocking`, raise if it is locked."""
    # Imported lazily: filelock imports asyncio, which slows the startup of every command.
    from filelock import FileLock, Timeout

    target = resolve_output_path(path)
    lock_path = get_hidden_path(target, "lock")
    lock = FileLock(lock_path)
    try:
        try:
            lock.acquire(blocking=blocking)
        except Timeout:
            problem = "another run is writing it; wait for that run, or choose another file"
            raise OSError(errno.EBUSY, problem, os.fspath(path)) from None
        _lock_owners[target] = threading.get_ident()
        yield
    finally:
        if lock.is_locked:
            _lock_owners.pop(target, None)
            # Unlink before the release: filelock rejects a lock acquired on an unlinked file.
            # Windows cannot remove an open file, and there filelock removes it on release.
            with suppress(OSError):
                lock_path.unlink()
            lock.release()


def check_space(directory: Path, required_bytes: int, remedy: str) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        sizes = f"need {required_bytes / 1e6:,.0f} MB, but only {free_bytes / 1e6:,.0f} MB are free"
        raise OSError(errno.ENOSPC, f"the features {sizes}; {remedy}", str(directory))


def publish(file: BinaryIO, target: Path) -> None:
    """Sync and close `file`, then rename it atomically to `target`."""
    file.flush()
    os.fsync(file.fileno())
    file.close()
    if target.exists():
        shutil.copymode(target, file.name)
    os.replace(file.name, target)


@contextmanager
def add_path_to_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Set `path` as the `filename` of an `OSError` that has none, such as ENOSPC."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


@contextmanager
def make_temporary_sibling(target: Path, suffix: str = "partial") -> Iterator[Path]:
    """Yield a hidden path, unlinked on entry and exit. Requires the lock on `target`."""
    temporary = get_hidden_path(target, suffix)
    try:
        temporary.unlink(missing_ok=True)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. Takes the lock unless this thread holds it."""
    target = resolve_output_path(path)
    with ExitStack() as stack:
        if _lock_owners.get(target) != threading.get_ident():
            stack.enter_context(lock_output(path, blocking=True))
        with (
            make_temporary_sibling(target) as temporary,
            add_path_to_errors(path),
            temporary.open("xb") as file,
        ):
            yield file
            publish(file, target)


def publish_all(replacements: Mapping[Path, Path | None]) -> None:
    """Replace each key with its value, or remove it if that is None. Rolls back on any failure."""
    with ExitStack() as cleanup, ExitStack() as rollback:
        backups = {
            path: cleanup.enter_context(make_temporary_sibling(path, "old"))
            for path in replacements
        }
        for target, source in replacements.items():
            with add_path_to_errors(target):
                backup = _create_backup(target, backups[target])
                rollback.callback(_restore_backup, target, backup)
                if source is None:
                    target.unlink(missing_ok=True)
                    continue
                try:
                    with source.open("r+b") as file:
                        publish(file, target)
                except OSError as error:
                    error.filename = os.fspath(target)
                    raise
        rollback.pop_all()


def _create_backup(target: Path, backup: Path) -> Path | None:
    if not os.path.lexists(target):
        return None
    # Windows cannot remove a hard link to a file that another program has open.
    if os.name == "posix":
        with suppress(OSError):
            os.link(target, backup, follow_symlinks=False)
            return backup
    shutil.copy2(target, backup, follow_symlinks=False)
    return backup


def _restore_backup(target: Path, backup: Path | None) -> None:
    # If replacing `target` failed, this fails too, and `target` is unchanged.
    with suppress(OSError):
        if backup is None:
            target.unlink()
        else:
            os.replace(backup, target)
