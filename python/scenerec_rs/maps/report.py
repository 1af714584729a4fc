"""A map's figures as text tables, and as a self-contained HTML page."""

import base64
from collections.abc import Callable
from functools import partial

from ..analysis.thumbnails import fill_template
from .assessment import Assessment
from .estimators import Estimate
from .formatting import format_area
from .mapping import RasterMap

MAPPED_AREA_NOTE = (
    "Mapped areas include the map's errors; --reference estimates error-adjusted areas."
)
CONFUSION_CAPTION = "Percent of the area (rows: mapped class; columns: reference class)"
_MAX_MATRIX_CLASSES = 30

type Table = list[list[str]]


def make_area_table(result: RasterMap) -> Table:
    total = sum(result.areas.values())
    rows = (
        [
            str(label),
            str(value),
            format_area(area, result.unit, total),
            f"{area / (total or 1):.1%}",
        ]
        for value, (label, area) in enumerate(result.areas.items(), 1)
    )
    return [["Class", "value", "mapped area", "share"], *rows]


def make_estimate_table(assessment: Assessment) -> Table:
    total = sum(row.mapped_area for row in assessment.classes.values())
    format_value = partial(format_area, unit=assessment.unit, total=total)
    rows = (
        [
            label,
            _format_estimate(row.users_accuracy),
            _format_estimate(row.producers_accuracy),
            _format_estimate(row.area, format_value),
        ]
        for label, row in assessment.classes.items()
    )
    return [["Class", "user's accuracy", "producer's accuracy", "error-adjusted area"], *rows]


def make_confusion_table(assessment: Assessment) -> Table:
    """Empty if the matrix is too large to read."""
    if len(assessment.classes) > _MAX_MATRIX_CLASSES:
        return []
    rows = enumerate(zip(assessment.classes, assessment.confusion, strict=True), 1)
    body = [
        [f"{n} {name}", *(f"{100 * p:.1f}" if p else "." for p in ps)] for n, (name, ps) in rows
    ]
    return [["", *(str(n + 1) for n in range(len(body)))], *body]


def _format_estimate(
    estimate: Estimate | None, format_value: Callable[[float], str] = "{:.2f}".format
) -> str:
    if estimate is None:
        return "-"
    low, high = (format_value(bound).split()[0] for bound in (estimate.low, estimate.high))
    return f"{format_value(estimate.value)} ({low} to {high})"


def render_map_report(result: RasterMap, assessment: Assessment | None) -> str:
    return fill_template(
        "map.html",
        result=result,
        assessment=assessment,
        preview=base64.b64encode(result.files.preview.read_bytes()).decode(),
        areas=make_area_table(result),
        mapped_area_note=MAPPED_AREA_NOTE,
        estimates=assessment and make_estimate_table(assessment),
        confusion=assessment and make_confusion_table(assessment),
        confusion_caption=CONFUSION_CAPTION,
    )
