"""The tiny-image baseline, whose features are downsampled pixels.

Torralba, Fergus and Freeman, "80 million tiny images", 2008.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from .. import _core
from .._base.checks import Floats, check_integer
from ..engine.loop import OnError
from ..images.decode_options import DecodeOptions
from ..images.inputs import as_image_sequence
from ..images.reading import DecodedImage, load_pixels
from ..storage.registry import register
from .base import ImageEncoder, MaskedRegion
from .sampling import learn_levels


@register("TinyImage")
@dataclass(eq=False, repr=False)
class TinyImage(ImageEncoder):
    """Encode an image as its greyscale centre square, downsampled, with zero mean and unit norm.

    Parameters
    ----------
    size : int
        Side length in pixels, at least 2. The output has shape (n_images, size * size).
    n_jobs : int or None
        Number of threads; -1 uses all cores.
    """

    size: int = 16
    _: KW_ONLY
    n_jobs: int | None = -1

    def check_settings(self) -> None:
        check_integer("size", self.size, 2, _core.MAX_CELL)

    def fit(self, X: Any, y: Any = None, *, on_error: OnError = "raise") -> Self:
        """Learn the intensity range of the images. An unfitted encoder computes it per image.

        Parameters
        ----------
        X : image or iterable of images
            Paths, binary files, bytes, PIL images or arrays.
        y : None
            Ignored.
        on_error : {"raise", "skip"} or callable
            Ignored: unreadable images do not contribute to the range.

        Returns
        -------
        self : TinyImage
            The fitted encoder.
        """
        self.check_settings()
        self.levels_ = learn_levels(as_image_sequence(X), self.n_jobs)
        return self

    def get_decode_options(self) -> DecodeOptions:
        # The size limit only enables reduced-scale decoding of large JPEG files.
        return DecodeOptions(_core.WorkingSize(None, max(4 * int(self.size), 160)), False)

    def get_compiled(self) -> _CompiledTinyImage:
        self.check_settings()
        return _CompiledTinyImage(
            int(self.size), replace(self.get_decode_options(), levels=self.levels_)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class _CompiledTinyImage:
    def __init__(self, side: int, decode_options: DecodeOptions) -> None:
        self.side, self.length, self.decode_options = side, side * side, decode_options
        self.writer = _core.RowWriter.tiny(side)

    def load(self, image: Any) -> DecodedImage:
        return load_pixels(image, self.decode_options)

    def encode(self, image: DecodedImage, out: Floats, workers: _core.Workers) -> bool:
        out[:], is_blank = _core.compute_tiny_image(image.pixels, self.side, None, workers)
        return is_blank

    def encode_occluded(
        self, image: DecodedImage, regions: Sequence[MaskedRegion], workers: _core.Workers
    ) -> Floats:
        return np.array(
            [
                _core.compute_tiny_image(image.pixels, self.side, region, workers)[0]
                for region in regions
            ]
        )
