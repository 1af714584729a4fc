"""Conversion of decoded images to PIL images for display."""

import numpy as np
from PIL import Image

from .. import _core
from .reading import DecodedImage


def to_pil_image(image: DecodedImage, working_size: _core.WorkingSize | None) -> Image.Image:
    """An RGB image at `working_size`, or at full size if None. Uses at most the first 3 bands."""
    pixels, size = (
        image.pixels,
        working_size.of(*image.full_size) if working_size else image.full_size,
    )
    if pixels.shape[2] not in (1, 3):
        pixels = pixels[:, :, :3] if pixels.shape[2] > 3 else pixels[:, :, :1]
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    pil_image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    return pil_image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2).convert("RGB")
