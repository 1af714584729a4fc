"""Matching of table rows to images. Rows above the first match are titles and the header."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import DataWarning, SettingError
from .cells import Row, parse_csv, parse_rows
from .image_matching import ImageMatcher, resolve_cell_path
from .names import find_split_names, parse_exact_split, parse_split_name, split_words
from .options import Column, LayoutError
from .tree import is_file_name

_FILE_WORDS = {"file", "filename", "fname", "path", "filepath", "image", "img", "photo", "picture"}
_ID_WORDS = {"id", "index", "name", "no", "number"}
# In order of preference.
_DELIMITERS = ",\t;| "
_SAMPLE_ROW_COUNT = 200
_MIN_KEY_MATCH_FRACTION = 0.9


@dataclass(eq=False)
class Table:
    path: Path
    header: Row
    rows: list[Row]
    # One per row. Missing files are included, and are reported when they are decoded.
    images: list[Path]
    # The non-empty columns, excluding `file_column`.
    columns: list[int]
    # Rows below the header that match no image.
    unmatched_rows: list[Row]
    file_column: int

    def get_values(self, column: int) -> list[str]:
        return [row.get_cell(column) for row in self.rows]

    def get_title(self, column: int) -> Column:
        """Return the option value for `column`: its heading if unique, or its 1-based index."""
        heading = self.header.get_cell(column)
        return heading if heading and self.header.cells.count(heading) == 1 else column + 1

    def find_column(self, column_option: Column | None) -> int | None:
        column = None if column_option is None else _find_column_index([self.header], column_option)
        return column if column in self.columns else None

    def make_error(self, row: Row, problem: str) -> ValueError:
        return ValueError(
            f"{self.path}, line {row.line}: {row.get_cell(self.file_column)} {problem}"
        )


def read_table(
    path: Path,
    text: str,
    matcher: ImageMatcher,
    splits: dict[Path, str],
    file_column: Column | None,
    *,
    is_expected: bool,
) -> Table | None:
    """Parse a table, or return None if it does not refer to the images.

    `splits` maps each image to the split of its directory. `is_expected` is False if class
    directories can label the images and no option specifies a table.
    """
    rows = _parse_table(path, text, matcher)
    column = _find_file_column(path, rows, matcher, file_column, is_expected=is_expected)
    if column is None:
        return None
    cells = [row.get_cell(column) for row in rows]
    matches = _drop_foreign_matches(path, cells, matcher.match_column(cells, path.parent), splits)
    image_indices = [
        i for i, row in enumerate(rows) if matches[i] or is_file_name(row.get_cell(column))
    ]
    if not image_indices or (path.suffix.lower() == ".txt" and 2 * len(image_indices) < len(rows)):
        return None
    # Ignore, for example, a numbered class list when images are numbered within each class.
    is_ambiguous = all(
        len(matches[i]) > 1 and rows[i].get_cell(column).isdecimal() for i in image_indices
    )
    if is_ambiguous and path.suffix.lower() == ".txt" and not parse_split_name(path.stem):
        return None
    data, image_index_set = [rows[index] for index in image_indices], set(image_indices)
    columns = sorted({i for row in data for i, cell in enumerate(row.cells) if cell} - {column})
    # A title row has one non-empty cell, and a header has several.
    above = [(i, row) for i, row in enumerate(rows[: image_indices[0]]) if row.get_cell(column)]
    headers = [(i, row) for i, row in above if not columns or any(map(row.get_cell, columns))]
    # Several comment lines are documentation, not a header.
    if sum(row.cells[0].startswith("#") for row in rows[: image_indices[0]]) > 1:
        headers = [(i, row) for i, row in headers if not row.cells[0].startswith("#")]
    # Rows of unmatched IDs before the first match share values with the data; a header does not.
    values = {(i, row.get_cell(i)) for row in data for i in columns if row.get_cell(i)}
    headings = [
        candidate for candidate in headers if values.isdisjoint(enumerate(candidate[1].cells))
    ]
    start, header = (headings or headers[:1] or [(-1, Row(0, []))])[-1]
    unmatched_rows = [row for i, row in enumerate(rows) if i > start and i not in image_index_set]
    unmatched_rows = [row for row in unmatched_rows if not row.cells[0].startswith("#")]
    table = Table(path, header, data, [], columns, unmatched_rows, column)
    for row, index in zip(data, image_indices, strict=True):
        _check_cells(table, row, matcher)
        missing = [] if matches[index] else [resolve_cell_path(path.parent, row.get_cell(column))]
        table.images.append(_resolve_image(table, row, matches[index] or missing, splits))
    return table


def _sample_rows[T](rows: list[T]) -> list[T]:
    return rows[:_SAMPLE_ROW_COUNT] + rows[_SAMPLE_ROW_COUNT :: len(rows) // _SAMPLE_ROW_COUNT + 1]


def _parse_table(path: Path, text: str, matcher: ImageMatcher) -> list[Row]:
    lines = [line.strip() for line in text.replace("\0", "").split("\n")]
    sample = _sample_rows(list(filter(None, lines)))
    # A plain list of paths has one column, even if the names contain delimiters.
    if 2 * sum(map(matcher.is_path_suffix, sample)) > len(sample):
        return [Row(number, [line]) for number, line in enumerate(lines, 1) if line]
    del lines
    # Select the delimiter that isolates image names, so other cells can contain any character.
    scores = {
        delimiter: _score_delimiter(delimiter, sample, matcher, path.parent)
        for delimiter in _DELIMITERS
    }
    min_score = max(scores.values()) / 2
    return parse_rows(path, text, next((d for d in _DELIMITERS if scores[d] > min_score), ","))


def _score_delimiter(
    delimiter: str, lines: list[str], matcher: ImageMatcher, directory: Path
) -> int:
    """Return the total weight of the distinct image names that `delimiter` isolates."""

    def get_weight(cell: str) -> int:
        if not matcher(cell, directory):
            return 0
        # Unsplit cells that end in a path match by suffix, and numbers can match by chance.
        if re.search(r"[,\t;|]", cell) and not matcher.is_path_suffix(cell):
            return 1
        return 2 if cell.isdecimal() else 4

    rows = (row.cells for line in lines for row in parse_csv(line, delimiter) if row.cells[1:])
    names = {max((get_weight(cell), cell) for cell in map(str.strip, cells)) for cells in rows}
    return sum(weight for weight, _ in names)


def _drop_foreign_matches(
    path: Path, cells: list[str], matches: list[list[Path]], splits: dict[Path, str]
) -> list[list[Path]]:
    """In a table of one directory or split, a bare name never matches a file of another."""
    opposite_split = {"train": "test", "test": "train"}.get(" ".join(find_split_names(path.stem)))
    local_images = {
        image
        for image in set().union(*matches)
        if image.is_relative_to(path.parent) and splits.get(image, "") != opposite_split
    }
    is_local = [not local_images.isdisjoint(images) for images in matches]
    if 2 * sum(is_local) <= sum(map(bool, matches)):
        return matches
    return [
        images if local or "/" in cell or "\\" in cell else []
        for cell, images, local in zip(cells, matches, is_local, strict=True)
    ]


def _check_cells(table: Table, row: Row, matcher: ImageMatcher) -> None:
    width = len(table.header.cells)
    if width and any(row.cells[width:]):
        raise table.make_error(
            row,
            f"has {len(row.cells)} cells, but the header has {width}; "
            "quote cells that contain the delimiter",
        )
    for rest in (cell.partition("\n")[2] for cell in row.cells if "\n" in cell):
        if any(map(matcher.is_path_suffix, re.split(r"[,;|\t\n]", rest))):
            raise table.make_error(
                row, "has a cell that spans later rows; check for an unclosed quote"
            )


def _resolve_image(table: Table, row: Row, matches: list[Path], splits: dict[Path, str]) -> Path:
    if len(matches) > 1:
        matches = [image for image in matches if table.path.parent in image.parents] or matches
        # Disambiguate same-named files by the table's name, or by the row's split or class.
        hints = {parse_split_name(name) for name in (table.path.stem, *row.cells)} - {""}
        matches = [
            p for p in matches if (splits.get(p) or parse_split_name(p.parent.name)) in hints
        ] or matches
        matches = [image for image in matches if image.parent.name in row.cells] or matches
    if len(matches) > 1:
        raise table.make_error(
            row, f"could be {matches[0]} or {matches[1]}; specify its directory and extension"
        )
    return matches[0]


def _find_column_index(rows: list[Row], column_option: Column) -> int | None:
    for row in rows:
        for headings in (row.cells, [cell.lower() for cell in row.cells]):
            if isinstance(column_option, str) and column_option in headings:
                return headings.index(column_option)
    return int(column_option) - 1 if str(column_option).isdecimal() and int(column_option) else None


def _is_image_key(
    path: Path, rows: list[Row], column: int, matches: dict[int, list[Path]], matcher: ImageMatcher
) -> bool:
    """Whether a column identifies images. Any column of integers can match numbered files.

    `matches` has the images of each matching row, by its index in the sample of `rows`.
    """
    sample = _sample_rows(rows)
    cells = [row.get_cell(column) for row in sample]
    is_number = [bool(re.fullmatch(r"[\d/]+", cell)) for cell in cells]
    if not all(is_number[index] for index in matches):
        return True
    first_index = is_number.index(True)
    words = set(split_words(cells[first_index - 1])) if first_index else set()
    if words & _FILE_WORDS and words <= _FILE_WORDS | _ID_WORDS:
        return True
    if len(matches) < _MIN_KEY_MATCH_FRACTION * sum(is_number):
        return False
    if parse_split_name(path.stem) or all(
        any(map(parse_exact_split, sample[i].cells)) for i in matches
    ):
        return True
    images = {image for row_images in matches.values() for image in row_images}
    image_count = sum(matcher.image_counts.get(d, 0) for d in {image.parent for image in images})
    is_unique = all(len(row_images) == 1 for row_images in matches.values())
    is_distinct = len(images) >= _MIN_KEY_MATCH_FRACTION * len(matches)
    if is_unique and is_distinct and 2 * len(rows) > image_count:
        return True
    if words == {"id"}:
        warnings.warn(
            f"{path}: column {column + 1} does not match the image numbers one to one "
            "and is ignored; specify it as the file column to use it",
            DataWarning,
            stacklevel=2,
        )
    return False


def _find_file_column(
    path: Path,
    rows: list[Row],
    matcher: ImageMatcher,
    column_option: Column | None,
    *,
    is_expected: bool,
) -> int | None:
    sample = _sample_rows(rows)
    matches: dict[int, dict[int, list[Path]]] = {}
    for index, row in enumerate(sample):
        for column, cell in enumerate(row.cells):
            if images := matcher(cell, path.parent):
                matches.setdefault(column, {})[index] = images
    if (
        column_option is not None
        and (selected := _find_column_index(rows[:_SAMPLE_ROW_COUNT], column_option)) is not None
    ):
        if matches and selected not in matches:
            raise SettingError("file_column", f"{column_option!r} matches no image in {path}")
        return selected if matches else None
    if not is_expected:
        matches = {
            c: by_row
            for c, by_row in matches.items()
            if _is_image_key(path, rows, c, by_row, matcher)
        }
    # With numbered images, integer labels also match, but have fewer distinct values.
    distinct_counts = {
        c: len({sample[i].get_cell(c) for i in images}) for c, images in matches.items()
    }
    max_distinct_count = max(distinct_counts.values(), default=0)
    columns = [
        c
        for c, n in distinct_counts.items()
        if n == max_distinct_count or n > max(0.9 * len(matches[c]), max_distinct_count / 2)
    ]

    def get_heading(column: int) -> str:
        first = min(matches[column])
        return sample[first - 1].get_cell(column) if first else ""

    def rank_column(column: int) -> tuple[bool, bool, bool]:
        words = set(split_words(get_heading(column)))
        cell = sample[min(matches[column])].get_cell(column)
        return is_file_name(cell), bool(words & _FILE_WORDS), words == {"id"}

    if not columns:
        return None
    best = max(columns, key=lambda column: (rank_column(column), distinct_counts[column]))
    for other in (c for c in columns if c != best and rank_column(c) == rank_column(best)):
        if any(matches[best].get(i, images) != images for i, images in matches[other].items()):
            pair = sorted([best, other])
            raise LayoutError(
                f"{path}: cannot determine which of the columns {pair[0] + 1} and {pair[1] + 1} "
                "contains the image names",
                *(
                    (
                        {"file_column": c + 1},
                        f"for names such as {sample[min(matches[c])].get_cell(c)}",
                    )
                    for c in pair
                ),
            )
    return best
