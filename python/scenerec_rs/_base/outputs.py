"""Overwrite protection: without `force`, only an earlier output of the same kind is replaced."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .files import resolve_output_path


class OutputKind(NamedTuple):
    """`matches` tests whether this package wrote a file as this kind. It may raise if not."""

    description: str
    matches: Callable[[Path], bool]


def check_output(
    path: str | os.PathLike[str], kind: OutputKind, force: bool, force_option: str = "--force"
) -> None:
    """Raise unless `path` is absent, empty or an earlier output of `kind`, or `force` is set."""
    target = resolve_output_path(path)
    if force or not target.exists() or target.stat().st_size == 0 or is_output(Path(path), kind):
        return
    raise ValueError(
        f"{os.fspath(path)} is an existing file that is not recognised as {kind.description}; "
        f"choose another output name, or pass {force_option} to replace it"
    )


def is_output(path: Path, kind: OutputKind) -> bool:
    try:
        return kind.matches(path)
    # The file is arbitrary, and the exception types depend on the parser.
    except Exception:
        return False


def read_prefix(path: Path, size: int = 1024) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
