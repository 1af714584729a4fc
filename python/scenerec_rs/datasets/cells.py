"""Decoding and parsing of CSV, text and JSON Lines files."""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

MAX_TABLE_BYTES = 256 * 2**20
_HEAD_BYTES = 2**16


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def is_oversized(path: Path) -> bool:
    return path.stat().st_size > MAX_TABLE_BYTES


def read_text(path: Path) -> str:
    if is_oversized(path):
        raise ValueError(
            f"{path}: has {path.stat().st_size:,} bytes, over the limit of "
            f"{MAX_TABLE_BYTES // 2**20} MiB for a table; remove unused columns or rows"
        )
    try:
        return _decode_text(path.read_bytes(), "strict")
    except UnicodeDecodeError as error:
        # A .txt file may be documentation, so it need not be decodable.
        if path.suffix.lower() == ".txt":
            return ""
        raise ValueError(f"{path}: is not text; save it as UTF-8") from error


def read_head(path: Path) -> str:
    """Return the complete lines within the first `_HEAD_BYTES` of the file."""
    with path.open("rb") as file:
        return _decode_text(file.read(_HEAD_BYTES), "replace").rpartition("\n")[0]


def _decode_text(data: bytes, errors: str) -> str:
    import chardet

    # UTF-7 and HZ are 7-bit encodings, so they could be detected in valid UTF-8.
    detection = chardet.detect(
        data, max_bytes=len(data) + 1, prefer_superset=True, exclude_encodings=["utf-7", "hz"]
    )
    return io.TextIOWrapper(io.BytesIO(data), detection["encoding"] or "utf-8", errors).read()


def parse_rows(path: Path, text: str, delimiter: str) -> list[Row]:
    """Return the non-empty rows, with whitespace stripped from every cell."""
    is_json = path.suffix.lower() == ".jsonl"
    rows = _parse_json_lines(path, text) if is_json else parse_csv(text, delimiter)
    # A no-break space would create a second class with a visually identical name.
    normalized = (
        Row(line, [cell.replace("\0", "").replace("\xa0", " ").strip() for cell in cells])
        for line, cells in rows
    )
    return [row for row in normalized if any(row.cells)]


def parse_csv(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        return [Row(reader.line_num, cells) for cells in reader]
    finally:
        csv.field_size_limit(limit)


def _parse_json_lines(path: Path, text: str) -> list[Row]:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records[number] = dict(json.loads(line).items()) if line.strip() else {}
        except (ValueError, AttributeError) as error:
            raise ValueError(f"{path}, line {number}: is not a JSON object") from error
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [
        Row(line, [_format_cell(record.get(key)) for key in keys])
        for line, record in records.items()
    ]
    return [Row(0, keys), *rows]


def _format_cell(value: object) -> str:
    if isinstance(value, list):
        return ";".join(map(_format_cell, value))
    return "" if value is None else str(value)
