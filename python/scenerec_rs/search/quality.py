"""Measures of how much real content an image has, to tell an original from its copies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats
from ..images.reading import DecodedImage

_SAMPLE_SIDE, _JPEG_BLOCK_SIDE = 256, 8
# Sides of the patches whose spectra are compared: the coarser image's, and any.
_PATCH_SIDE, _MAX_PATCH_SIDE, _MIN_PATCH_SIDE = 256, 1536, 16
# Frequency bands, as fractions of the coarser image's Nyquist frequency.
_MIDDLE_BAND, _TOP_BAND, _BEYOND_BAND = (0.2, 0.4), (0.65, 0.95), (1.1, 1.6)
# An upscaled image has less power than its source in the top band, and little beyond it: a
# share that is at most the constant over the density ratio, counted up to 2.
_MAX_UPSCALED_GAIN, _MAX_UPSCALED_BEYOND_SHARE = 0.97, 0.22


class Quality(NamedTuple):
    # The mean range of a pixel's bands, and the highest value, in 0..1.
    saturation: float
    peak: float
    # The share of values at black or white.
    clipped_share: float
    # The mean step at the worst phase of an 8-pixel grid, over the mean step.
    blockiness: float
    luma_quantiles: NDArray[np.float64]


class Spectrum(NamedTuple):
    """The finer of two images, against the coarser."""

    # The ratio of their top-band power, each relative to its own middle band.
    top_band_gain: float
    # The finer image's power beyond the coarser one's Nyquist frequency, over its top band's.
    beyond_share: float

    def is_upscaled(self, density_ratio: float) -> bool:
        max_share = _MAX_UPSCALED_BEYOND_SHARE / min(density_ratio, 2)
        return self.top_band_gain < _MAX_UPSCALED_GAIN and self.beyond_share < max_share


def measure_quality(image: DecodedImage) -> Quality:
    height, width, _ = image.pixels.shape
    sample = _to_planes(image.pixels[:: 1 + height // 96, :: 1 + width // 96])
    patch = _read_patch(image, (0, 0), min(_SAMPLE_SIDE, height, width))
    blockiness = 1.0
    for steps in (abs(np.diff(patch, axis=0)), abs(np.diff(patch, axis=1)).T):
        profile = steps.clip(max=0.03).mean(axis=1)
        phases = [profile[phase::_JPEG_BLOCK_SIDE].mean() for phase in range(_JPEG_BLOCK_SIDE)]
        blockiness *= np.sqrt((max(phases) + 1e-4) / (np.median(phases) + 1e-4))
    return Quality(
        float(np.ptp(sample, axis=0).mean()),
        float(sample.max()),
        float(np.mean(abs(sample - 0.5) > 0.49)),
        float(blockiness),
        np.quantile(_compute_luma(sample), np.linspace(0.01, 0.99, 64)),
    )


def compare_spectra(
    fine: DecodedImage, coarse: DecodedImage, transform: NDArray[np.float64], density_ratio: float
) -> Spectrum:
    """`transform` maps `coarse` to `fine`, which has `density_ratio` times its pixels per side."""
    # Both patches are centred on the narrower view.
    if abs(np.linalg.det(transform[:2, :2])) <= 1:
        centers = transform[:2, 2], np.zeros(2)
    else:
        centers = np.zeros(2), np.linalg.inv(transform)[:2, 2]
    max_fine_side = min(_MAX_PATCH_SIDE, *fine.pixels.shape[:2])
    side = int(min(_PATCH_SIDE, *coarse.pixels.shape[:2], max_fine_side / density_ratio))
    if side < _MIN_PATCH_SIDE:
        return Spectrum(1, 1)
    fine_patch = _read_patch(fine, centers[0], int(side * density_ratio))
    fine_middle, fine_top, beyond = _compute_band_powers(fine_patch, side / 2)
    middle, top, _ = _compute_band_powers(_read_patch(coarse, centers[1], side), side / 2)
    has_beyond_band = density_ratio > _BEYOND_BAND[0]
    return Spectrum(fine_top / fine_middle * middle / top, has_beyond_band * beyond / fine_top)


def _to_planes(pixels: NDArray[np.generic]) -> Floats:
    planes = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    return planes / np.float32(255) if pixels.dtype == np.uint8 else planes


def _read_patch(
    image: DecodedImage, center: NDArray[np.float64] | tuple[int, int], side: int
) -> Floats:
    """A grey square. `center` is in fractions of the sides, from the image's centre."""
    left, top = (
        int(np.clip(round((offset + 0.5) * length - side / 2), 0, length - side))
        for offset, length in zip(center, image.pixels.shape[1::-1], strict=True)
    )
    # JPEG keeps the luma at full resolution, but not the chroma.
    return _compute_luma(_to_planes(image.pixels[top : top + side, left : left + side]))


def _compute_luma(planes: Floats) -> Floats:
    weights = (0.299, 0.587, 0.114) if len(planes) == 3 else (1 / len(planes),) * len(planes)
    return np.asarray(np.einsum("b,byx->yx", np.float32(weights), planes))


def _compute_band_powers(patch: Floats, nyquist: float) -> list[float]:
    """`nyquist` is in cycles per patch."""
    side, window = len(patch), np.hanning(len(patch)).astype(np.float32)
    power = abs(np.fft.rfft2((patch - patch.mean()) * window * window[:, None])) ** 2
    radii = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) * (side / nyquist)
    bands = (
        power[(low <= radii) & (radii < high)]
        for low, high in (_MIDDLE_BAND, _TOP_BAND, _BEYOND_BAND)
    )
    return [float(band.sum()) / max(band.size, 1) + 1e-12 for band in bands]
