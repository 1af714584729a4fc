"""Detection of a table's split, label and group columns."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

from .._base.errors import DataWarning
from .names import (
    find_split_names,
    format_examples,
    parse_exact_split,
    parse_split_name,
    split_words,
)
from .options import LayoutError, LayoutOptions
from .tables import Table

_LABEL_WORDS = {"label", "labels", "class", "category", "scene", "target"}
_ANNOTATION_TOOL_WORDS = {"choice", "tag", "tags", "classes"}
_SPLIT_WORDS = {"split", "set", "subset", "partition"}
_NOTE_WORDS = {"note", "notes", "comment", "comments", "remark", "remarks", "description"}
_GROUP_HEADINGS = (["group"], ["groups"], ["group", "id"])
_BOOLEANS = {"1": True, "1.0": True, "true": True, "yes": True}
_BOOLEANS |= {"0": False, "0.0": False, "false": False, "no": False}
# A column of more than this many values, all distinct, holds IDs or free text and not labels.
_MAX_ALL_DISTINCT_COUNT = 4
# Independent boolean columns have exactly one true value in at most about half of the rows.
_MIN_ONE_HOT_FRACTION = 0.8


class TableLabels(NamedTuple):
    table: Table
    by_image: dict[Path, str]
    # None for one-hot encoded labels.
    column: int | None
    # Whether a heading or an option identifies the column as labels.
    is_declared: bool


class NoLabelColumnError(LayoutError):
    """The table refers to images, but has no identifiable label column."""


def find_split_column(table: Table, options: LayoutOptions) -> int | None:
    if options.split_column is not None:
        return table.find_column(options.split_column)
    reserved = (table.find_column(options.label_column), table.find_column(options.group_column))
    excluded = {
        *reserved,
        *_find_columns_by_heading(table, _LABEL_WORDS),
        *_find_class_columns(table),
    }
    available = [column for column in table.columns if column not in excluded]
    boolean_columns = [
        c for c in available if set(map(str.lower, table.get_values(c))) <= _BOOLEANS.keys()
    ]
    matches = []
    for column in available:
        splits = list(filter(None, map(parse_exact_split, table.get_values(column))))
        words = split_words(table.header.get_cell(column))
        # In a one-hot encoding, a column headed "train" is a class.
        is_boolean = column in boolean_columns and (
            words[:1] == ["is"] or boolean_columns == [column]
        )
        if (is_boolean and any(map(parse_exact_split, words))) or (
            2 * len(splits) > len(table.rows) and len(set(splits)) > 1
        ):
            matches.append(column)
    if len(matches) > 1 and not (options.train_list or options.test_list):
        raise LayoutError(
            f"{table.path}: several columns define a split",
            *(
                ({"split_column": table.get_title(column)}, "to use that column")
                for column in matches
            ),
        )
    return next(
        iter(
            matches or [c for c in _find_columns_by_heading(table, _SPLIT_WORDS) if c in available]
        ),
        None,
    )


def find_group_column(table: Table, options: LayoutOptions) -> int | None:
    if options.group_column is not None:
        return table.find_column(options.group_column)
    matches = (c for c in table.columns if split_words(table.header.get_cell(c)) in _GROUP_HEADINGS)
    reserved = {table.find_column(options.label_column), find_split_column(table, options)}
    reserved.update(_find_class_columns(table))
    return next((column for column in matches if column not in reserved), None)


def read_splits(table: Table, column: int) -> list[str]:
    """Return each row's split. In a boolean column such as `is_valid`, true is the named split."""
    named_split = next(iter(find_split_names(table.header.get_cell(column))), "")
    split_by_boolean = {True: named_split, False: "test" if named_split == "train" else "train"}
    split_by_value: dict[str, str] = {}
    for row, value in zip(table.rows, table.get_values(column), strict=True):
        if value not in split_by_value:
            boolean = _BOOLEANS.get(value.lower()) if named_split else None
            split_by_value[value] = (
                parse_split_name(value) if boolean is None else split_by_boolean[boolean]
            )
        if not split_by_value[value]:
            raise table.make_error(row, f"has the split {value!r}; it must be train, test or val")
    return [split_by_value[value] for value in table.get_values(column)]


def read_labels(table: Table, options: LayoutOptions, classes: set[str]) -> TableLabels | None:
    """Return the table's labels, if any. `classes` are the class directory names."""
    reserved = (find_split_column(table, options), table.find_column(options.group_column))
    available = [column for column in table.columns if column not in reserved]
    if options.label_column is not None:
        selected = table.find_column(options.label_column)
        return None if selected is None else _read_column_labels(table, selected, is_declared=True)
    candidates = {*available, *_find_empty_columns(table)} - set(_find_class_columns(table))
    label_columns = _find_columns_by_heading(table, _LABEL_WORDS, sorted(candidates))
    label_columns = label_columns or _find_columns_by_heading(
        table, _ANNOTATION_TOOL_WORDS, sorted(candidates)
    )
    empty = [column for column in label_columns if column not in available]
    label_columns = [column for column in label_columns if column in available]
    if empty and not any(
        table.header.get_cell(c).lower() in ("label", "labels") for c in label_columns
    ):
        if not available:
            return None
        raise _make_empty_column_error(table, empty[0], available)
    if len(label_columns) != 1 and _is_one_hot(table, available):
        return _read_one_hot_labels(table, available)
    class_name_columns = [
        c for c in label_columns or available if set(table.get_values(c)) <= classes
    ]
    others = [c for c in available if not _is_id_column(table, c)]
    if classes or len(others) > 1:
        group = find_group_column(table, options)
        others = [column for column in others if column != group]
    columns = class_name_columns[:1] or label_columns or others
    is_only_notes = (
        len(columns) == 1 and not class_name_columns and _is_note_column(table, columns[0])
    )
    if is_only_notes and (empty := _find_empty_columns(table)):
        raise _make_empty_column_error(table, empty[0], columns)
    if len(columns) > 1:
        raise (LayoutError if label_columns else NoLabelColumnError)(
            f"{table.path}: cannot determine which of the columns "
            f"{', '.join(repr(table.get_title(c)) for c in columns)} contains the labels",
            *(
                (
                    {"label_column": table.get_title(c)},
                    f"for {format_examples(sorted(set(table.get_values(c))))}",
                )
                for c in sorted(columns, key=lambda c: len(set(table.get_values(c))) < 2)[:6]
            ),
        )
    return (
        _read_column_labels(table, columns[0], is_declared=bool(label_columns)) if columns else None
    )


def _find_empty_columns(table: Table) -> list[int]:
    non_empty = {*table.columns, table.file_column}
    return [c for c, heading in enumerate(table.header.cells) if heading and c not in non_empty]


def _is_note_column(table: Table, column: int) -> bool:
    return not _NOTE_WORDS.isdisjoint(split_words(table.header.get_cell(column)))


def _make_empty_column_error(
    table: Table, column: int, alternatives: list[int]
) -> NoLabelColumnError:
    return NoLabelColumnError(
        f"{table.path}: the column {table.get_title(column)!r} is empty; fill in the labels",
        *(
            (
                {"label_column": table.get_title(c)},
                f"for {format_examples(sorted(set(table.get_values(c))))} instead",
            )
            for c in alternatives[:6]
        ),
    )


def check_labels(labels: TableLabels, options: LayoutOptions) -> None:
    """Validate the labels of a table that was selected as a label source."""
    table, column = labels.table, labels.column
    if column is None:
        return
    values = set(table.get_values(column))
    for row in table.unmatched_rows:
        if row.get_cell(column) and row.get_cell(column) in values:
            name = row.get_cell(table.file_column)
            raise ValueError(f"{table.path}, line {row.line}: no image is named {name!r}")
    first_labels: dict[Path, str] = {}
    for row, image in zip(table.rows, table.images, strict=True):
        if not row.get_cell(column):
            raise table.make_error(row, "has no label; add one or remove the row")
        if "\n" in row.get_cell(column):
            raise table.make_error(
                row, "has a label that spans several lines; check for an unclosed quote"
            )
        if labels.by_image[image] != first_labels.setdefault(image, labels.by_image[image]) or (
            _normalize_integer(row.get_cell(column)) != _normalize_integer(labels.by_image[image])
        ):
            raise table.make_error(row, "is listed twice with different labels")
    if options.label_column is None and (example := _find_multi_tag_label(values)):
        problem = f"{table.path}: images appear to have several labels, such as {example!r}"
        # Multi-word class names, such as "red apple", can resemble tag lists.
        is_plural = table.header.get_cell(column).lower().endswith(("tags", "labels", "classes"))
        tags = [tag.strip() for label in values for tag in re.split("[;|]", label)]
        if is_plural or (re.search("[;|]", example) and len(set(tags)) < len(tags)):
            suggestion = "to treat each combination as a class"
            raise LayoutError(problem, ({"label_column": table.get_title(column)}, suggestion))
        warnings.warn(f"{problem}; each combination is a class", DataWarning, stacklevel=2)


def _find_multi_tag_label(labels: set[str]) -> str | None:
    """Return a label that appears to be a list of tags, if there is one."""
    tags = {label: set(re.findall(r"[^\s;|,]+", label)) for label in sorted(labels)}
    has_recurring_tags = len(set().union(*tags.values())) <= len(labels) > _MAX_ALL_DISTINCT_COUNT
    combined = (label for label, label_tags in tags.items() if len(label_tags) > 1)
    return next((c for c in combined if has_recurring_tags or tags[c] <= labels or ";" in c), None)


def _read_column_labels(table: Table, column: int, *, is_declared: bool) -> TableLabels:
    values = table.get_values(column)
    if all(re.fullmatch(r"-?\d+", _normalize_integer(value)) for value in set(values)):
        values = list(map(_normalize_integer, values))
    labels: dict[Path, str] = {}
    for image, value in zip(table.images, values, strict=True):
        labels.setdefault(image, value)
    return TableLabels(table, labels, column, is_declared)


def _normalize_integer(label: str) -> str:
    """Convert an integer label that was exported as a float: "12.0" becomes "12"."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def _find_boolean_columns(table: Table, columns: list[int]) -> list[int]:
    named = (column for column in columns if table.header.get_cell(column))
    return [c for c in named if set(map(str.lower, table.get_values(c))) <= _BOOLEANS.keys()]


def _find_class_columns(table: Table) -> list[int]:
    """Return the columns of a one-hot encoding, whose headings are always class names."""
    headings = {column: split_words(table.header.get_cell(column)) for column in table.columns}
    boolean_columns = [
        column
        for column in _find_boolean_columns(table, table.columns)
        if not (headings[column][:1] == ["is"] and any(map(parse_exact_split, headings[column])))
    ]
    # `label` beside one other flag is a binary label, even if the two are complementary.
    if len(boolean_columns) < 2 or (
        len(boolean_columns) == 2 and ["label"] in map(headings.get, boolean_columns)
    ):
        return []
    one_hot_count = sum(
        sum(_BOOLEANS[row.get_cell(c).lower()] for c in boolean_columns) == 1 for row in table.rows
    )
    return boolean_columns if one_hot_count >= _MIN_ONE_HOT_FRACTION * len(table.rows) else []


def _is_one_hot(table: Table, columns: list[int]) -> bool:
    boolean_columns = set(_find_boolean_columns(table, columns))
    return len(boolean_columns) > 1 and all(
        _is_id_column(table, c) for c in columns if c not in boolean_columns
    )


def _read_one_hot_labels(table: Table, columns: list[int]) -> TableLabels:
    labels: dict[Path, str] = {}
    boolean_columns = _find_boolean_columns(table, columns)
    for row, image in zip(table.rows, table.images, strict=True):
        names = [
            table.header.get_cell(c) for c in boolean_columns if _BOOLEANS[row.get_cell(c).lower()]
        ]
        if len(names) != 1:
            problem = f"has several labels ({format_examples(names)})" if names else "has no label"
            raise NoLabelColumnError(
                str(
                    table.make_error(row, f"{problem}, but exactly one one-hot column must be true")
                ),
                (
                    {"label_column": table.get_title(boolean_columns[0])},
                    "to use that column as the label",
                ),
            )
        if labels.setdefault(image, names[0]) != names[0]:
            raise table.make_error(row, "is listed twice with different labels")
    return TableLabels(table, labels, None, is_declared=True)


def _is_id_column(table: Table, column: int) -> bool:
    is_unique = len(set(table.get_values(column))) == len(table.rows) > _MAX_ALL_DISTINCT_COUNT
    return is_unique or table.header.get_cell(column).lower() == "id"


def _find_columns_by_heading(
    table: Table, words: set[str], columns: list[int] | None = None
) -> list[int]:
    """Return the columns whose heading ends in one of `words`, ignoring suffixes such as "id".

    For the label words, "Scene label" and "class_id" match and "label_confidence" does not.
    """

    def get_last_noun(column: int) -> str:
        heading = split_words(table.header.get_cell(column))
        nouns = [word for word in heading if word not in ("id", "name", "index", "idx", "type")]
        return nouns[-1] if nouns else ""

    columns = table.columns if columns is None else columns
    exact = [column for column in columns if table.header.get_cell(column).lower() in words]
    return exact or [column for column in columns if get_last_noun(column) in words]
