"""int8 quantization of weights with one scale per row. Quantized weights are stored losslessly."""

import numpy as np

from .._base.checks import Floats
from .._base.named_arrays import Arrays

_SCALES_SUFFIX = ".row_steps"


def round_to_bytes(weights: Floats) -> Floats:
    """Quantize `weights` in place. In high dimensions the rounding errors average out in scores."""
    scales = _compute_scales(weights)
    weights /= scales
    np.rint(weights, out=weights)
    weights *= scales
    return weights


def pack_weights(arrays: Arrays) -> Arrays:
    """Replace each matrix that is already quantized with its int8 values and row scales."""
    packed = dict(arrays)
    for name, array in arrays.items():
        if array.dtype == np.float32 and array.ndim == 2 and array.size:
            scales = _compute_scales(array)
            if all(
                np.array_equal(row, np.rint(row))
                for row in map(np.divide, array, scales, strict=True)
            ):
                packed[name], packed[name + _SCALES_SUFFIX] = (
                    (array / scales).astype(np.int8),
                    scales,
                )
    return packed


def unpack_weights(arrays: Arrays) -> Arrays:
    for name in [name for name in arrays if name + _SCALES_SUFFIX in arrays]:
        arrays[name] = np.multiply(
            arrays[name], arrays.pop(name + _SCALES_SUFFIX), dtype=np.float32
        )
    return arrays


def _compute_scales(weights: Floats) -> Floats:
    """One power of two per row, so scaling is exact. Quantizing a row never increases its scale."""
    max_magnitudes = np.maximum(weights.max(axis=1), -weights.min(axis=1)).clip(1e-30)
    return np.asarray(
        np.exp2(np.ceil(np.log2(max_magnitudes / np.float64(127))))[:, None], np.float32
    )
