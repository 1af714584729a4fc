"""Matching of a raster's ground resolution and band names to those of a model's training tiles."""

import warnings

from .. import _core
from .._base.errors import DataWarning, SettingError
from ..images.large import LargeImage
from ..model.scene_classifier import SceneClassifier

MAX_WINDOW = 8192
# A smaller relative difference in pixel size, such as a projection's distortion, is ignored.
_PIXEL_SIZE_TOLERANCE = 0.03
_RGB = ("red", "green", "blue")


def match_window(model: SceneClassifier, image: LargeImage) -> int:
    """Return the window side, in pixels of `image`, that covers a training tile's ground area."""
    if (tile_size := model.tile_size_) is None:
        raise SettingError(
            "window", "must be given: this model does not record its training image size"
        )
    tile_pixel_size, pixel_size = model.pixel_size_, image.metadata.pixel_size
    if not tile_pixel_size or not pixel_size:
        return tile_size
    ratio = tile_pixel_size / pixel_size
    if abs(ratio - 1) <= _PIXEL_SIZE_TOLERANCE:
        return tile_size
    if not _core.MIN_SIDE <= (window := round(tile_size * ratio)) <= MAX_WINDOW:
        raise SettingError(
            "window",
            f"cannot be matched: the model's tiles have {tile_size} pixels of "
            f"{tile_pixel_size:.3g} m, and {image.name} has pixels of {pixel_size:.3g} m, which "
            f"gives a window of {window}, outside {_core.MIN_SIDE} to {MAX_WINDOW}. Resample the "
            "raster, or set the window",
        )
    return window


def match_bands(model: SceneClassifier, image: LargeImage) -> list[int] | None:
    """Return the 1-based bands of `image` with the model's band names, or None for file order."""
    expected, names = model.band_names_, image.metadata.band_names
    if names is None or names == expected:
        return None
    if expected is None:
        if names != _RGB and set(names) == set(_RGB):
            message = (
                f"{image.name} has the bands {', '.join(names)}, and the model records no band "
                "names, so they are used in that order. If the training tiles were red, green, "
                "blue, pass --bands (bands=)"
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        return None
    colors = [color.name.lower() for color in getattr(image.content, "colorinterp", ())]
    # `names` omits alpha bands. Descriptions such as "B4" can accompany a colour interpretation.
    numbers = [number for number, color in enumerate(colors, 1) if color != "alpha"]
    for number_by_name in (
        dict(zip(names, numbers or range(1, len(names) + 1), strict=False)),
        {color: number for number, color in enumerate(colors, 1)},
    ):
        if number_by_name.keys() >= set(expected):
            return [number_by_name[name] for name in expected]
    raise SettingError(
        "bands",
        f"must be given: the model's bands are {', '.join(expected)}, and those of {image.name} "
        f"are {', '.join(names)}",
    )
