"""Results as text, CSV and JSON."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .escaping import escape_controls

if TYPE_CHECKING:
    from ..analysis.evaluation import Evaluation

_MAX_MATRIX_CLASSES, _MAX_LABEL_ISSUES = 30, 5
_SIGNED_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def format_csv_row(cells: Iterable[object]) -> str:
    """Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    row = ["'" + text if _is_formula(text) else text for text in map(str, cells)]
    buffer = io.StringIO()
    csv.writer(buffer).writerow(row)
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def _is_formula(text: str) -> bool:
    has_prefix = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return has_prefix and not _SIGNED_NUMBER.fullmatch(text)


def print_line(text: str) -> None:
    print(escape_controls(text))


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def print_table(rows: Sequence[Sequence[object]], padding: int = 2) -> None:
    """The first column is left-aligned, the others right-aligned. Cells are literal text."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(justify="right" if index else "left") for index in range(len(rows[0])))
    table = Table.grid(*columns, padding=(0, padding))
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    # An unbounded width disables wrapping and truncation. The buffer leaves BrokenPipeError to
    # `main`; rich would call sys.exit.
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, force_terminal=False, force_jupyter=False).print(table)
    sys.stdout.write(buffer.getvalue())


def print_evaluation(evaluation: Evaluation) -> None:
    classes, summary = evaluation.classes, evaluation.summary()
    if len(classes) <= _MAX_MATRIX_CLASSES:
        print("Confusion matrix (rows: true class; columns: predicted class)")
        rows = enumerate(zip(classes, summary["confusion"], strict=True), 1)
        body = [[f"{n:2} {name}", *(count or "." for count in row)] for n, (name, row) in rows]
        print_table([["", *range(1, len(classes) + 1)], *body], padding=1)
    else:
        print("There are too many classes for a confusion matrix here; see --report or --json.")
    print()
    class_rows = (
        [name, _format_ratio(row["precision"]), _format_ratio(row["recall"]), row["images"]]
        for name, row in summary["classes"].items()
    )
    print_table([["Class", "precision", "recall", "images"], *class_rows])
    groups = f"  (groups: {summary['groups']})" if summary["groups"] < summary["images"] else ""
    print(f"\n{'Test images':25}{summary['images']}{groups}")
    deduplicated = summary["without_duplicates"] if summary["duplicates"] else None
    for title, key in (
        ("Accuracy", "accuracy"),
        ("Mean per-class accuracy", "mean_class_accuracy"),
    ):
        low, high = summary[f"{key}_interval"]
        suffix = f"; without duplicates {deduplicated[key]:.4f}" if deduplicated else ""
        print(f"{title:25}{summary[key]:.4f}  (95% interval {low:.3f} to {high:.3f}){suffix}")
    if summary["duplicates"]:
        note = "exact or near-duplicates" if deduplicated else "all, so this is training accuracy"
        print(f"{'Also in training':25}{len(summary['duplicates'])}  ({note})")
    if summary["unfamiliar"]:
        print(f"{'Unfamiliar':25}{summary['unfamiliar']}  (about 5% is expected)")
    if backbone := summary["backbone"]:
        print_line(f"{'Reached the backbone':25}{backbone['share']:.1%}  ({backbone['name']})")
    if summary["skipped"]:
        print(f"{'Skipped files':25}{len(summary['skipped'])}")
    if evaluation.grouping_warning:
        print_line(evaluation.grouping_warning)
    if issues := [issue for issue in summary["suspects"] if issue["path"]][:_MAX_LABEL_ISSUES]:
        print("\nTraining images most likely mislabelled")
        for issue in issues:
            prediction = f"{issue['suggested']} ({issue['probability']:.2f})"
            print_line(f"  {issue['path']}: labelled {issue['label']}, predicted {prediction}")


def _format_ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
