"""The default descriptors of `FisherVector`, tuned for `WORKING_SIZE`."""

from typing import Any

from .descriptors import Channel, DenseSift, Patches
from .layout import Layout

WORKING_SIZE = 192
SINGLE_STEP = 7
LAYOUTS = {"none": None, "bands": ((1, 1), (3, 1, 0.7)), "grid": ((1, 1), (3, 3, 0.45))}


def make_main_sift(rotation_invariant: bool, color: bool) -> DenseSift:
    # At full resolution, odd steps keep the grid out of phase with JPEG's 8x8 blocks.
    if rotation_invariant:
        return _make_sift((6, 8, 8), (4, 8, 16), rotation_invariant, color)
    return _make_sift((7, 8), (3, 10), rotation_invariant, color)


def make_first_stage_sift(rotation_invariant: bool, color: bool) -> DenseSift:
    return _make_sift(
        (10 if rotation_invariant else 9, 12, 16), (4, 8, 16), rotation_invariant, color
    )


def make_extra_channels(
    rotation_invariant: bool, color: bool, xy: bool, layout: Layout
) -> tuple[Channel, ...]:
    """Stage 2 adds the SIFT variant (upright or rotation-invariant) that stage 1 lacks."""
    # `pca_dims` keeps each width, including two `xy` coordinates, at or just below a multiple of
    # 16.
    first_stage_sift = make_first_stage_sift(rotation_invariant, color)
    if rotation_invariant:
        upright = _make_sift((7, 8, 8), (3, 6, 12), False, color)
        return (
            Channel(first_stage_sift, 64, 32, 0.75, stage=0),
            Channel(upright, 96, 46, 0.9, xy=xy, stage=2),
        )
    return (
        Channel(first_stage_sift, 64, 30, 0.75, xy=xy, layout=layout, stage=0),
        Channel(make_main_sift(True, color), 96, 46, 0.8, stage=2),
        Channel(Patches(color=color), 64, 26, 0.6, xy=xy, stage=2),
    )


def _make_sift(steps: Any, bin_sizes: Any, rotation_invariant: bool, color: bool) -> DenseSift:
    return DenseSift(
        steps,
        bin_sizes,
        window_size=4.0,
        smoothing=0.11,
        root=True,
        noise_floor=0.008 if rotation_invariant else 0.005,
        color_weight=0.5 if color else 0.0,
        scale_weight=0.2 if rotation_invariant else 0.0,
        turned=rotation_invariant,
    )
