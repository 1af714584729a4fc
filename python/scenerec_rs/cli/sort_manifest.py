"""The record of the files that `--sort-into` created, which are the only ones it may remove."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .._base.files import add_path_to_errors, lock_output, write_atomically

MANIFEST_NAME = ".scenerec-manifest.jsonl"


class Entry(NamedTuple):
    source_name: str
    # The SHA-256 digest of a copy, or the target of a symbolic link.
    identity: str


class Manifest:
    """One JSON line for each file. The last line for a path applies."""

    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / MANIFEST_NAME
        self.entries: dict[Path, Entry] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            # A killed run can leave a truncated line.
            with suppress(ValueError, TypeError):
                relative_path, *fields = json.loads(line)
                self.entries[root / relative_path] = Entry(*fields)

    def add_entry(self, path: Path, entry: Entry) -> None:
        """Call before creating the file, so that an interruption leaves no file unrecorded."""
        self.entries[path] = entry
        with add_path_to_errors(self.path), self.path.open("ab") as file:
            file.write(self._format_line(path))

    def compact_entries(self) -> None:
        """Drop the entries of absent files: a file created there later must not be removed."""
        self.entries = {path: e for path, e in self.entries.items() if os.path.lexists(path)}
        with write_atomically(self.path) as file:
            file.writelines(map(self._format_line, self.entries))

    def _format_line(self, path: Path) -> bytes:
        fields = [path.relative_to(self.root).as_posix(), *self.entries[path]]
        return json.dumps(fields).encode() + b"\n"


@contextmanager
def open_manifest(root: Path) -> Iterator[Manifest]:
    """Lock `root` against concurrent sorting, and yield its manifest."""
    with lock_output(root / MANIFEST_NAME):
        manifest = Manifest(root)
        manifest.compact_entries()
        try:
            yield manifest
        finally:
            manifest.compact_entries()
