"""The record of the files that `--move-to` moved, from which `restore` moves them back."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from .._base.files import add_path_to_errors, sync_directory
from ..datasets.tree import MOVE_MANIFEST_NAME


class MoveEntry(NamedTuple):
    # Relative to the manifest's directory, so that the directory can be renamed.
    path: str
    source: str
    duplicate_of: str
    sha256: str


class MoveManifest:
    """One JSON object per line, append-only. The last line for a path applies."""

    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / MOVE_MANIFEST_NAME
        self.entries: dict[Path, MoveEntry] = {}
        self.invalid_line_numbers: list[int] = []
        content = self.path.read_bytes() if self.path.exists() else b""
        # A full disk can leave a truncated last line.
        self._separator = b"\n" if content and not content.endswith(b"\n") else b""
        for number, line in enumerate(content.splitlines(), 1):
            try:
                entry = _parse_entry(line)
                self.entries[root / entry.path] = entry
            except ValueError, TypeError:
                self.invalid_line_numbers.append(number)

    def add_entry(self, entry: MoveEntry) -> None:
        """Call before the move, so that an interruption leaves no moved file unrecorded."""
        with add_path_to_errors(self.path), self.path.open("ab") as file:
            file.write(self._separator + json.dumps(entry._asdict()).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        if not self.entries:
            sync_directory(self.root)
        self.entries[self.root / entry.path], self._separator = entry, b""


def _parse_entry(line: bytes) -> MoveEntry:
    entry = MoveEntry(**json.loads(line))
    path = Path(entry.path)
    if path.anchor or ".." in path.parts or not Path(entry.source).is_absolute():
        raise ValueError(f"expected a relative path and an absolute source, got {entry}")
    return entry


def find_moved_files(paths: list[str]) -> set[str]:
    """Return the `paths` that resolve to a file that a move manifest lists."""
    real_paths = {path: Path(os.path.realpath(path)) for path in paths}
    directories = {real_path.parent for real_path in real_paths.values()}
    moved_paths = {
        moved_path
        for root in directories.union(*(directory.parents for directory in directories))
        if os.path.isfile(root / MOVE_MANIFEST_NAME)
        for moved_path in MoveManifest(root).entries
    }
    return {path for path, real_path in real_paths.items() if real_path in moved_paths}
