"""Dense SIFT of one image."""

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.checks import Floats, check_choice, check_integer, check_number, make_workers
from ..images.reading import ImageLike, load_pixels

WINDOWS = ("flat", "gaussian")


def dense_sift(
    image: ImageLike,
    step: int = 4,
    bin_size: int = 4,
    window: str = "flat",
    *,
    contrast_threshold: float = 0.0,
    n_jobs: int | None = -1,
) -> tuple[Floats, NDArray[np.uint8]]:
    """Compute VLFeat-compatible SIFT descriptors on a regular grid of the full-size image.

    Parameters
    ----------
    image : path, binary file, bytes, PIL image or array
        The input image, which is converted to greyscale.
    step : int
        Grid spacing in pixels.
    bin_size : int
        Side length in pixels of each of a descriptor's 4x4 spatial bins.
    window : {"flat", "gaussian"}
        Spatial weighting window. "flat" is VLFeat's `fast` option.
    contrast_threshold : float
        Descriptors with a lower mean gradient magnitude, for intensities in 0..1, are set to zero.
    n_jobs : int or None
        Number of threads; -1 uses all cores.

    Returns
    -------
    frames : float32 array of shape (n, 2)
        Descriptor centres as (x, y); x varies fastest. n is 0 if no descriptor fits in the image.
    descriptors : uint8 array of shape (n, 128)
        One descriptor per frame.
    """
    return _core.dense_sift(
        load_pixels(image)[0],
        check_integer("step", step),
        check_integer("bin_size", bin_size),
        check_choice("window", window, WINDOWS),
        check_number("contrast_threshold", contrast_threshold, allow_zero=True),
        make_workers(n_jobs),
    )
