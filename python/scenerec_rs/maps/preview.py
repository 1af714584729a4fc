"""A preview image of the class map, overlaid on the raster."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress, cycle, islice, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageOps

from .._base.errors import SettingError
from ..analysis.drawing import Color, add_legend, truncate_label
from ..images.pil_conversion import to_pil_image
from ..images.reading import DecodedImage
from .areas import AreaAccumulator
from .conversion import Conversion, get_nodata_mask
from .formatting import format_area
from .grid import Axis

_SIDE, _OPACITY = 1024, 0.5
# Perceptual weights of squared differences in red, green and blue.
_CHANNEL_WEIGHTS = (3, 4, 2)


def make_class_colors(count: int) -> list[Color]:
    """Greedily select colours with maximal distance from earlier ones and from grey.

    Colours repeat if `count` exceeds the number of candidates. See Glasbey, van der Heijden, Toh
    and Gray, "Colour displays for categorical images", 2007.
    """
    candidates = np.array([rgb for rgb in product(range(30, 256, 40), repeat=3) if len({*rgb}) > 1])
    min_distances, colors = np.minimum(np.ptp(candidates, axis=1) ** 2 * 9, 1 << 17), []
    for _ in range(min(count, len(candidates))):
        red, green, blue = best = candidates[min_distances.argmax()].tolist()
        colors.append((red, green, blue))
        min_distances = np.minimum(min_distances, (candidates - best) ** 2 @ _CHANNEL_WEIGHTS)
    return list(islice(cycle(colors), count))


def resolve_class_colors(labels: Sequence[Any], colors: Mapping[Any, Any] | None) -> list[Color]:
    """Return the colour of each label: its entry in `colors`, or else its default."""
    if not isinstance(colors, Mapping | None):
        raise SettingError("colors", f"must be a dict of labels to colours, got {colors!r}")
    # Labels from the command line are strings, even if the classes are numeric.
    color_by_name = dict(zip(map(str, labels), make_class_colors(len(labels)), strict=True))
    for label, color in (colors or {}).items():
        if str(label) not in color_by_name:
            classes = truncate_label(", ".join(color_by_name), 200)
            raise SettingError("colors", f"has the unknown class {label!r}; expected {classes}")
        color_by_name[str(label)] = _parse_color(label, color)
    return list(color_by_name.values())


def _parse_color(label: Any, color: Any) -> Color:
    with suppress(TypeError, ValueError):
        values = ImageColor.getrgb(color)[:3] if isinstance(color, str) else color
        red, green, blue = bytes(list(values))
        return red, green, blue
    expected = "a CSS colour such as 'navy' or '#228b22', or 3 integers from 0 to 255"
    raise SettingError("colors", f"has {color!r} for class {label!r}; expected {expected}")


class Preview:
    def __init__(self, y_axis: Axis, x_axis: Axis) -> None:
        scale = _SIDE / max(y_axis.length, x_axis.length)
        self.ys, self.xs = (
            axis.sample_indices(max(1, round(scale * axis.length))) for axis in (y_axis, x_axis)
        )
        self.classes = np.zeros((len(self.ys), len(self.xs)), np.uint16)

    def add_rows(self, rows: range, classes: NDArray[np.uint16]) -> None:
        """Sample the preview's pixels from `classes`, the full-width map rows `rows`."""
        is_in_rows = (self.ys >= rows.start) & (self.ys < rows.stop)
        self.classes[is_in_rows] = classes[self.ys[is_in_rows] - rows.start][:, self.xs]

    def render_image(
        self,
        overview: NDArray[Any],
        conversion: Conversion,
        names: Sequence[str],
        colors: Sequence[Color],
        areas: AreaAccumulator,
    ) -> Image.Image:
        total = sum(areas.class_areas)
        labels = [
            f"{value} {truncate_label(name, 32)}: {format_area(area, areas.unit, total)}"
            for value, (name, area) in enumerate(zip(names, areas.class_areas, strict=True), 1)
        ]
        legend = list(compress(zip(colors, labels, strict=True), areas.class_areas))
        masked, size = conversion.select_bands(overview), (len(self.xs), len(self.ys))
        pixels = conversion.convert_pixels(masked.filled(0))
        grey = to_pil_image(DecodedImage(pixels, size), None).convert("L")
        nodata_mask = Image.fromarray(get_nodata_mask(masked)).resize(size)
        background = ImageOps.autocontrast(grey, 1, mask=ImageOps.invert(nodata_mask)).convert(
            "RGB"
        )
        overlay = Image.fromarray(np.array([(255, 255, 255), *colors], np.uint8)[self.classes])
        image = Image.blend(background, overlay, _OPACITY)
        image.paste("white", mask=nodata_mask)
        return add_legend(image, legend or [((255, 255, 255), "no data")])
