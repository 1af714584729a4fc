"""Conversion of the `layout` parameter to (rows, columns, weight) grids."""

from collections.abc import Sequence
from typing import Any

from .._base.checks import check_integer, check_number
from .._base.errors import SettingError

type Layout = int | Sequence[Sequence[float]] | None

_MAX_PYRAMID_LEVELS = 6


def parse_layout(layout: Any) -> list[tuple[int, int, float]]:
    if layout is None:
        return [(1, 1, 1.0)]
    if not isinstance(layout, list | tuple):
        # Lazebnik's weights: each level has half the weight of the next finer level, except that
        # levels 0 and 1 have equal weights.
        level_count = check_integer("layout", layout, 1, _MAX_PYRAMID_LEVELS)
        weights = [2.0 ** (max(level, 1) - level_count) for level in range(level_count)]
        return [(2**level, 2**level, weight) for level, weight in enumerate(weights)]
    if not all(isinstance(grid, list | tuple) and len(grid) in (2, 3) for grid in layout):
        raise SettingError(
            "layout",
            "must be a number of pyramid levels, or a list of (rows, columns) or "
            f"(rows, columns, weight) such as [(1, 1), (3, 1)]; got {layout!r}",
        )
    return [
        (
            check_integer("layout", rows),
            check_integer("layout", columns),
            check_number("layout", weight[0]) if weight else 1.0,
        )
        for rows, columns, *weight in layout
    ]
