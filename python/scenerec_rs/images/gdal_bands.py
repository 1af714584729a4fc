"""Reading of a GDAL dataset's bands as the file declares them."""

from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .bands import infer_intensity_range
from .formats import read_jpeg_2000_color_space
from .raw import SampleFormat, check_size

_YCC_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
_MAX_SAMPLED_SIDE = 1024


class BandReader:
    """Reads windows of `dataset`. `file` is its content, for declarations that GDAL ignores."""

    def __init__(self, dataset: Any, file: IO[bytes] | None = None) -> None:
        if dataset.closed:
            raise ValueError("the dataset is closed")
        if not dataset.count:
            raise ValueError("has no raster bands; extract a subdataset with gdal_translate")
        if any("complex" in dtype for dtype in dataset.dtypes):
            raise ValueError(
                f"has complex samples ({dataset.dtypes[0]}), but pixels must be real numbers; "
                "convert them to amplitude"
            )
        check_size(1, 1, dataset.count)
        self.dataset, self.dtype = dataset, np.result_type(*dataset.dtypes)
        self.color_space = read_jpeg_2000_color_space(file) if file else None
        self.has_alpha = dataset.colorinterp[-1].name == "alpha" and self.color_space != "CMYK"
        self.is_inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self.has_palette = dataset.colorinterp[0].name == "palette" and not self.is_inverted
        self.bit_counts = np.array(
            [
                int(dataset.tags(index, "IMAGE_STRUCTURE").get("NBITS", 8 * self.dtype.itemsize))
                for index in dataset.indexes
            ]
        ).clip(1, 8 * self.dtype.itemsize)
        self.flags = {flag.name for flags in dataset.mask_flag_enums for flag in flags}

    @cached_property
    def sample_format(self) -> SampleFormat:
        if self.dtype == np.uint8 or self.has_palette:
            return SampleFormat()
        scaling = np.array([self.dataset.scales, self.dataset.offsets], float)
        if (scaling != [[1], [0]]).any():
            return SampleFormat(scaling=scaling)
        is_packed = self.dtype.kind == "u" and self.bit_counts[0] < 8 * self.dtype.itemsize
        return SampleFormat(self._white_level if is_packed else None)

    def read(self, window: Any = None) -> NDArray[Any]:
        """Shape (height, width, bands), masked where the file has no data."""
        values, mask = self._read_stored(window)
        if self.has_palette and self.dtype in (np.uint8, np.uint16):
            values = np.dstack([self._palette[values[:, :, 0]], values[:, :, 1:]])
            mask = None if mask is None else mask[:, :, [0, 0, *range(mask.shape[2])]]
        else:
            values = self._convert_samples(values)
            mask = None if mask is None else mask[:, :, : values.shape[2]]
        return values if mask is None else np.ma.array(values, mask=mask)

    def _read_stored(self, window: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        dataset, mask = self.dataset, None
        if len(set(dataset.dtypes)) == 1:
            values = dataset.read(window=window)
        else:
            values = np.stack([dataset.read(index, window=window) for index in dataset.indexes])
        if self.has_alpha and "nodata" in self.flags:
            # GDAL would mask the opaque pixels of the alpha band, and rasterio would warn.
            mask = values == np.array(dataset.nodatavals, float)[:, None, None]
            mask[-1] = mask[:-1].all(axis=0)
        # A band that is marked as alpha is often infrared, so GDAL must not use it as a mask.
        elif self.flags != {"all_valid"} and "alpha" not in self.flags:
            mask = dataset.read_masks(window=window) == 0
        if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
            mask = ~is_finite if mask is None else mask | ~is_finite
        return np.moveaxis(values, 0, -1), None if mask is None else np.moveaxis(mask, 0, -1)

    def _convert_samples(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.is_inverted:
            values[:, :, 0] = self._white_level - values[:, :, 0]
        if self.color_space == "sYCC" and values.shape[2] >= 3:
            chroma_offset = (self._white_level + 1) / 2
            colors = (
                values[:, :, :3] - np.float32([0, chroma_offset, chroma_offset])
            ) @ _YCC_TO_RGB
            values[:, :, :3] = colors.round().clip(0, self._white_level)
        if self.color_space == "CMYK" and values.shape[2] == 4:
            colors = (self._white_level - values[:, :, :3]) * (
                1 - values[:, :, 3:] / self._white_level
            )
            return np.asarray(colors.round(), self.dtype)
        if self.dtype == np.uint8 and self.bit_counts.min() < 8:
            return np.asarray((values * (255 / (2**self.bit_counts - 1))).round().clip(0, 255), "B")
        if (scaling := self.sample_format.scaling) is not None:
            # A masked value, such as the minimum float, may overflow.
            with np.errstate(over="ignore"):
                return np.asarray(values * scaling[0] + scaling[1], np.result_type(self.dtype, "f"))
        return values

    @cached_property
    def _white_level(self) -> float:
        if self.dtype.kind == "u":
            return int(2 ** int(self.bit_counts[0]) - 1)
        shape = np.minimum(self.dataset.shape, _MAX_SAMPLED_SIDE).tolist()
        sample = np.ma.masked_invalid(self.dataset.read(1, out_shape=shape, masked=True))
        return infer_intensity_range(sample)[1]

    @cached_property
    def _palette(self) -> NDArray[np.uint8]:
        colors, codes = self.dataset.colormap(1), range(np.iinfo(self.dtype).max + 1)
        return np.array([colors.get(code, (0, 0, 0))[:3] for code in codes], np.uint8)
