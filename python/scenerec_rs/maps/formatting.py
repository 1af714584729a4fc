"""Areas as text."""

import math

from .areas import SQUARE_METRES

_SIGNIFICANT_DIGITS, _MIN_TOTAL_FOR_KM2 = 3, 1e6


def format_area(area: float, unit: str, total: float) -> str:
    """Round `area` to three significant digits, in a unit that is selected by `total`."""
    if unit == SQUARE_METRES and total >= _MIN_TOTAL_FOR_KM2:
        area, unit = area / 1e6, "km²"
    rounded = float(f"{area:.{_SIGNIFICANT_DIGITS}g}")
    decimal_count = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(rounded)) if rounded else 0
    return f"{rounded:,.{max(decimal_count, 0)}f} {unit}"
