"""A comment that identifies a PNG, JPEG, PDF or SVG file as an unmodified output.

Image editors preserve comments, so the comment includes a checksum of the rest of the file.
"""

import os
import zlib
from pathlib import Path

from .files import write_atomically
from .outputs import OutputKind

_MAX_FILE_SIZE = 256 << 20
_PNG_HEADER_SIZE = 33


def make_marked_kind(name: str) -> OutputKind:
    """The kind of the files that `write_marked` writes with this `name`."""
    return OutputKind(f"a scenerec {name}", lambda path: _has_marker(path, name))


def write_marked(path: str | os.PathLike[str], data: bytes, name: str) -> None:
    with write_atomically(path) as file:
        file.write(add_marker(data, name))


def add_marker(data: bytes, name: str) -> bytes:
    offset, marker = _build_marker(data, name)
    return data[:offset] + marker + data[offset:]


def _has_marker(path: Path, name: str) -> bool:
    if path.stat().st_size > _MAX_FILE_SIZE:
        return False
    data = path.read_bytes()
    offset, marker = _build_marker(data, name)
    start = min(offset, len(data) - len(marker))
    return add_marker(data[:start] + data[start + len(marker) :], name) == data


def _build_marker(data: bytes, name: str) -> tuple[int, bytes]:
    """The insertion offset, and the comment in the syntax of the format of `data`."""
    text = f"scenerec {name} {zlib.crc32(data):08x}".encode()
    if data.startswith(b"\x89PNG"):
        chunk = b"tEXtComment\0" + text
        checksum = zlib.crc32(chunk).to_bytes(4)
        return _PNG_HEADER_SIZE, (len(chunk) - 4).to_bytes(4) + chunk + checksum
    if data.startswith(b"\xff\xd8"):
        # The JFIF segment must remain the first.
        return 4 + int.from_bytes(data[4:6]), b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text
    return len(data), (b"%% %b\n" if data.startswith(b"%PDF") else b"<!-- %b -->\n") % text
