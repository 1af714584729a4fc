"""The size, colour mode and intensity range that a consumer requires from the decoder."""

from dataclasses import dataclass, replace
from functools import cached_property

from .. import _core
from .levels import STANDARD_BANDS, Levels
from .raw import Size

_LARGE_SIDE = 15_000


@dataclass(frozen=True)
class DecodeOptions:
    working: _core.WorkingSize | None = None
    color: bool = True
    levels: Levels | None = None
    # Decode at full size, and compute the fine-detail statistics before any downscaling.
    fine_detail: bool = False

    @cached_property
    def jpeg_reader(self) -> _core.JpegReader | None:
        """The core's JPEG reader, or None if `levels` requires other bands than grey or RGB."""
        if self.levels and self.levels.bands != STANDARD_BANDS:
            return None
        return _core.JpegReader(None if self.fine_detail else self.working, self.color)

    def scale_working_size(self, factor: float) -> DecodeOptions:
        if factor == 1:
            return self
        return replace(self, working=_core.WorkingSize(None, round(factor * self.max_side)))

    @property
    def max_side(self) -> int:
        """The working size of a very large square image."""
        return self.working.of(_LARGE_SIDE, _LARGE_SIDE)[0] if self.working else _LARGE_SIDE

    @property
    def cache_key(self) -> tuple[int, bool, bool]:
        """Options with equal keys and `levels` can share decoded images."""
        return self.max_side, self.color, self.fine_detail

    def compute_reduced_size(self, size: Size) -> Size | None:
        """The minimum decode size of a JPEG of `size`, or None if it cannot be reduced."""
        if self.working is None or self.fine_detail:
            return None
        factor = self.working.reduction(*size)
        return (size[0] // factor, size[1] // factor) if factor > 1 else None


FULL_DECODE = DecodeOptions()
