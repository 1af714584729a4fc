"""Transparent images, whose copies may have been flattened on any background."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..images.reading import read_raw

# Signatures are of the image on white. One of these is near enough to any other background.
BACKGROUNDS = ((0, 0, 0), (128, 128, 128))
_OPAQUE_SUFFIXES = (".jpg", ".jpeg", ".bmp")


def read_rgba(source: Any) -> NDArray[np.uint8] | None:
    """The pixels of an 8-bit image with transparent areas. None for any other image."""
    is_path = isinstance(source, str | os.PathLike)
    if is_path and os.fsdecode(source).lower().endswith(_OPAQUE_SUFFIXES):
        return None
    try:
        raw = read_raw(source)
    except OSError, ValueError:
        return None
    is_rgba = raw.has_alpha and raw.values.dtype == np.uint8 and raw.values.shape[2] == 4
    return np.ascontiguousarray(raw.values) if is_rgba and raw.values[:, :, 3].min() < 255 else None


def flatten_rgba(rgba: NDArray[np.uint8], background: tuple[int, ...]) -> NDArray[np.uint8]:
    image = Image.fromarray(rgba)
    canvas = Image.new("RGB", image.size, background)
    canvas.paste(image, mask=image)
    return np.asarray(canvas)


@dataclass(frozen=True)
class FlattenedImage:
    """A transparent image on `background`, which is decoded only when it is read."""

    source: Any
    background: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.uint8]:
        if (rgba := read_rgba(self.source)) is None:
            raise ValueError("is no longer transparent")
        return flatten_rgba(rgba, self.background)
