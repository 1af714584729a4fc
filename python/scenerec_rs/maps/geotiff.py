"""Incremental writing of a map's GeoTIFFs."""

import errno
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, parse, tostring

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.control import GroundControlPoint
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.rpc import RPC
from rasterio.windows import Window

from ..analysis.drawing import Color
from ..images.gdal_opening import open_dataset
from ..images.large import Georeference
from .grid import Axis

_TILE_SIDE = 256
CHECKSUM_TAG = "SCENEREC_CRC32"
CONFIDENCE_BANDS = ("probability", "familiarity")


class GeoTiffWriter:
    """Writes a tiled, compressed GeoTIFF on the map's grid. Errors refer to `output_path`."""

    def __init__(
        self,
        path: Path,
        output_path: Path,
        georeference: Georeference,
        axes: Sequence[Axis],
        **profile: Any,
    ) -> None:
        y_axis, x_axis = axes
        to_raster = rasterio.Affine(
            x_axis.stride, 0, x_axis.origin, 0, y_axis.stride, y_axis.origin
        )
        if georeference.gcps:
            transformed = (
                (~to_raster @ (point.col, point.row), point) for point in georeference.gcps
            )
            profile["gcps"] = [GroundControlPoint(y, x, p.x, p.y, p.z) for (x, y), p in transformed]
        # A transform would take precedence over the RPCs.
        elif not (georeference.rpcs and georeference.transform.is_identity):
            profile["transform"] = georeference.transform @ to_raster
        if georeference.rpcs:
            profile["rpcs"] = _transform_rpcs(georeference.rpcs, axes)
        profile |= {
            "tiled": True,
            "blockxsize": _TILE_SIDE,
            "blockysize": _TILE_SIDE,
            "compress": "deflate",
        }
        self.path, self.output_path = path, output_path
        # GDAL writes this file for georeferencing that GeoTIFF tags cannot represent.
        self.sidecar_path = Path(f"{path}.aux.xml")
        self.sidecar_path.unlink(missing_ok=True)
        self.written_row_count, self.checksum = 0, 0
        self.buffer: list[NDArray[Any]] = []
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            self.file = rasterio.open(
                path,
                "w",
                "GTiff",
                x_axis.count,
                y_axis.count,
                # rasterio requires a CRS object with GCPs.
                crs=georeference.crs or (rasterio.CRS() if georeference.gcps else None),
                bigtiff="if_safer",
                **profile,
            )

    def append_rows(self, rows: NDArray[Any]) -> None:
        """Append `rows`, of shape (bands, rows, width), buffering to write each tile only once."""
        self.buffer.append(rows.astype(self.file.dtypes[0]))
        row_count = sum(buffered.shape[1] for buffered in self.buffer)
        if (
            flush_count := row_count
            if self.written_row_count + row_count == self.file.height
            else row_count // _TILE_SIDE * _TILE_SIDE
        ):
            flushed, remainder = np.split(
                np.concatenate(self.buffer, axis=1), [flush_count], axis=1
            )
            self.file.write(
                flushed, window=Window(0, self.written_row_count, self.file.width, flush_count)
            )
            self.buffer, self.written_row_count = [remainder], self.written_row_count + flush_count
            self.checksum = _update_checksum(self.checksum, flushed)

    def close(self) -> None:
        self.file.close()
        self.sidecar_path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Close the file and verify it: GDAL only logs errors in the tiles it flushes on close."""
        try:
            self.file.update_tags(**{CHECKSUM_TAG: self.checksum})
            self.file.close()
            with open_dataset(str(self.path), "GTiff") as file:
                is_complete = CHECKSUM_TAG in file.tags() and is_unmodified(file)
        except RasterioError:
            is_complete = False
        if not is_complete:
            raise OSError(
                errno.EIO,
                "could not be written completely; is the disk full?",
                str(self.output_path),
            )


def _transform_rpcs(rpcs: RPC, axes: Sequence[Axis]) -> RPC:
    values = rpcs.to_dict()
    for name, axis in zip(("line", "samp"), axes, strict=True):
        # RPC coordinates refer to pixel centres.
        values[f"{name}_off"] = (values[f"{name}_off"] + 0.5 - axis.origin) / axis.stride - 0.5
        values[f"{name}_scale"] /= axis.stride
    return RPC(**values)


def is_unmodified(file: Any) -> bool:
    """Return whether `file` has the layout of `GeoTiffWriter` and matches its checksum, if any.

    Other programs copy tags to derived rasters, so the presence of a tag is not sufficient.
    """
    if (
        file.block_shapes[0] != (_TILE_SIDE, _TILE_SIDE)
        or file.profile.get("compress") != "deflate"
    ):
        return False
    if (expected := file.tags().get(CHECKSUM_TAG)) is None:
        return True
    checksum = 0
    for top in range(0, file.height, _TILE_SIDE):
        window = Window(0, top, file.width, min(_TILE_SIDE, file.height - top))
        checksum = _update_checksum(checksum, file.read(window=window))
    return checksum == int(expected)


def _update_checksum(checksum: int, rows: NDArray[Any]) -> int:
    # Row by row, so the batch size has no effect. GDAL does not preserve the bits of a NaN.
    for row in rows.swapaxes(0, 1):
        checksum = zlib.crc32(np.nan_to_num(row, nan=-1).tobytes(), checksum)
    return checksum


def write_class_metadata(
    writer: GeoTiffWriter, names: Sequence[str], colors: Sequence[Color]
) -> None:
    writer.file.set_band_description(1, "class")
    writer.file.update_tags(1, **{f"CLASS_{value}": name for value, name in enumerate(names, 1)})
    writer.file.write_colormap(1, dict(enumerate([(0, 0, 0), *colors])))


def make_category_xml(names: Sequence[str]) -> bytes:
    """Return the .aux.xml sidecar in which GDAL stores category names."""
    root = Element("PAMDataset")
    categories = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for name in ("no data", *names):
        SubElement(categories, "Category").text = name
    indent(root)
    return tostring(root, "unicode").encode()


def merge_sidecar(source_path: Path, target_path: Path) -> None:
    """Add the dataset-level elements of one .aux.xml file to another."""
    target = parse(target_path)
    target.getroot().extend(
        [item for item in parse(source_path).getroot() if item.tag != "PAMRasterBand"]
    )
    target.write(target_path, "utf-8")
