"""Georeferenced labels: polygons, points or a label raster."""

import hashlib
import json
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import rasterio.features
import rasterio.warp
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.transform import array_bounds

from .._base.errors import DataWarning
from .._base.extras import require_extra
from .._base.text import format_count
from ..images.formats import open_file
from ..images.large import open_large
from ..images.reading import wrap_image_errors

type Codes = NDArray[np.int32]

# GeoPackage and Shapefile.
_VECTOR_SIGNATURES = (b"SQLite format 3\0", b"\0\0\x27\x0a")
_MAX_CLASS_COUNT = 1000
# Stands for pixel coordinates, because GDAL cannot warp without a CRS.
_PLACEHOLDER_CRS = "EPSG:3857"


@dataclass(eq=False)
class Labels(ABC):
    path: str
    classes: list[str]
    # Hashes of the features, or of a label raster, separated by spaces. They are independent of
    # the file's name and of the target CRS.
    digest: str
    is_points: bool
    # The number of unusable features, by reason.
    excluded: dict[str, int]

    @abstractmethod
    def rasterize(self, transform: Any, shape: tuple[int, int]) -> Codes:
        """1 + the class index at each pixel. 0 if it has no label, or conflicting labels."""


@dataclass(eq=False)
class VectorLabels(Labels):
    # Shapely geometries in the target CRS, and 1 + the class index of each.
    geometries: NDArray[Any]
    codes: Codes

    @cached_property
    def tree(self) -> Any:
        import shapely

        return shapely.STRtree(self.geometries)

    def rasterize(self, transform: Any, shape: tuple[int, int]) -> Codes:
        import shapely

        indices = self.tree.query(shapely.box(*array_bounds(*shape, transform)))
        if not len(indices):
            return np.zeros(shape, np.int32)
        indices = indices[np.argsort(self.codes[indices])]
        shapes = [(self.geometries[i].__geo_interface__, int(self.codes[i])) for i in indices]
        # The last shape wins, so the two orders differ where classes overlap.
        highest, lowest = (
            rasterio.features.rasterize(ordered, shape, transform=transform, dtype="int32")
            for ordered in (shapes, shapes[::-1])
        )
        return np.where(highest == lowest, highest, np.int32(0))


@dataclass(eq=False)
class RasterLabels(Labels):
    crs: Any
    # The pixel value of each class, in increasing order.
    values: NDArray[np.float64]

    def rasterize(self, transform: Any, shape: tuple[int, int]) -> Codes:
        warped = np.full(shape, np.nan)
        with _open_label_raster(self.path) as dataset:
            source_crs = dataset.crs or self.crs or _PLACEHOLDER_CRS
            rasterio.warp.reproject(
                rasterio.band(dataset, 1),
                warped,
                src_crs=source_crs,
                dst_transform=transform,
                dst_crs=self.crs or source_crs,
                dst_nodata=np.nan,
            )
        codes = np.searchsorted(self.values, warped) + 1
        return np.where(np.isin(warped, self.values), codes, 0).astype(np.int32)


def read_labels(path: str | os.PathLike[str], crs: Any, attribute: str = "class") -> Labels:
    """Read a local GeoJSON, GeoPackage, Shapefile or label raster, reprojected to `crs`.

    If `crs` is None, coordinates are used unchanged. Unusable features cause a `DataWarning`.
    """
    path = os.fspath(path)
    with wrap_image_errors(path), open_file(path) as file:
        header = file.read(1024)
    if header.startswith(_VECTOR_SIGNATURES):
        return _read_vector(path, os.path.abspath(path), crs, attribute)
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        _check_geojson(path)
        # The prefix selects the driver: other JSON formats can name remote sources.
        return _read_vector(path, f"GeoJSON:{os.path.abspath(path)}", crs, attribute)
    return _read_raster(path, crs)


def _check_geojson(path: str) -> None:
    """Reject a linked CRS, which GDAL would download."""

    def check_object(pairs: list[tuple[str, Any]]) -> bool:
        if any(key.lower() == "crs" and value is True for key, value in pairs):
            raise ValueError("a linked CRS is not supported; name the CRS, such as EPSG:4326")
        types = [str(value).lower() for key, value in pairs if key.lower() == "type"]
        return any(name.startswith(("link", "url")) for name in types)

    with wrap_image_errors(path), open_file(path) as file:
        try:
            json.load(file, object_pairs_hook=check_object)
        except json.JSONDecodeError as error:
            raise ValueError(f"invalid GeoJSON: {error}") from None


def _read_layer(path: str, source: str, attribute: str) -> tuple[Any, Any, Any]:
    """The CRS, WKB geometries and `attribute` values of the one layer that has `attribute`."""
    import pyogrio

    try:
        layers = [name for name, geometry_type in pyogrio.list_layers(source) if geometry_type]
        fields = {name: pyogrio.read_info(source, layer=name)["fields"].tolist() for name in layers}
        matches = [name for name in layers if attribute in fields[name]]
        if not matches:
            names = sorted(set().union(*fields.values()))
            raise ValueError(
                f"{path} has no attribute {attribute!r}; "
                f"pass one of {names} as --attribute (attribute=)"
            )
        if matches[1:]:
            raise ValueError(f"{path}: layers {matches} all have {attribute!r}; export one of them")
        metadata, _, geometries, (values,) = pyogrio.raw.read(
            source, layer=matches[0], columns=[attribute], force_2d=True
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError(f"{path}: {error}") from error
    return metadata["crs"], geometries, values


def _format_class(value: Any) -> str:
    """Empty for a null. An integer column with nulls is read as floats."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _read_vector(path: str, source: str, crs: Any, attribute: str) -> VectorLabels:
    require_extra("vector", f"reading {path}")
    import shapely

    source_crs, wkb, values = _read_layer(path, source, attribute)
    geometries = shapely.from_wkb(wkb, on_invalid="ignore")
    names = np.array([_format_class(value) for value in values.tolist()], str)
    digest = " ".join(sorted({hashlib.sha256(each or b"").hexdigest()[:16] for each in wkb}))
    is_usable, excluded = np.ones(len(names), bool), {}
    dimensions = shapely.get_dimensions(geometries)
    for reason, is_excluded in {
        "with an empty geometry": shapely.is_missing(geometries) | shapely.is_empty(geometries),
        "with an invalid geometry": ~shapely.is_valid(geometries),
        "with a line geometry": dimensions == 1,
        f"without a value of {attribute!r}": names == "",
    }.items():
        if count := int((is_usable & is_excluded).sum()):
            excluded[reason] = count
        is_usable &= ~is_excluded
    if not is_usable.any():
        raise ValueError(f"{path} has no usable features: {describe_exclusions(excluded)}")
    if excluded:
        warnings.warn(f"{path}: ignored {describe_exclusions(excluded)}", DataWarning, stacklevel=3)
    if len(set(dimensions[is_usable])) > 1:
        raise ValueError(f"{path} mixes points and polygons; use one geometry type")
    classes, indices = np.unique_inverse(names[is_usable])
    return VectorLabels(
        path,
        classes.tolist(),
        digest,
        not dimensions[is_usable].any(),
        excluded,
        _reproject_geometries(path, geometries[is_usable], source_crs, crs),
        indices.astype(np.int32) + 1,
    )


def describe_exclusions(excluded: dict[str, int]) -> str:
    parts = [f"{format_count(count, 'feature')} {reason}" for reason, count in excluded.items()]
    return ", ".join(parts) or "0 features"


def _reproject_geometries(path: str, geometries: Any, source_crs: Any, crs: Any) -> Any:
    import shapely

    if crs and not source_crs:
        warnings.warn(f"{path} has no CRS; assuming the raster's", DataWarning, stacklevel=4)
    if not crs or not source_crs or CRS.from_user_input(source_crs) == CRS.from_user_input(crs):
        return geometries
    try:
        return shapely.transform(
            geometries, lambda xy: np.transpose(rasterio.warp.transform(source_crs, crs, *xy.T))
        )
    # rasterio does not export the base class of GDAL's errors.
    except Exception as error:
        raise ValueError(
            f"{path}: cannot reproject from {source_crs} to {crs} ({error}); "
            "check that the file declares the CRS of its coordinates"
        ) from error


@contextmanager
def _open_label_raster(path: str) -> Iterator[Any]:
    with open_large(path) as image:
        if isinstance(image.content, np.ndarray):
            raise ValueError(f"{path}: a label raster must be georeferenced")
        if image.content.count != 1 and image.content.descriptions[0] != "class":
            raise ValueError(f"{path}: a label raster has 1 band, got {image.content.count}")
        yield image.content


def _read_raster(path: str, crs: Any) -> RasterLabels:
    digest, values = hashlib.sha256(), np.empty(0)
    with _open_label_raster(path) as dataset, wrap_image_errors(path):
        digest.update(repr((dataset.shape, tuple(dataset.transform))).encode())
        for _, window in dataset.block_windows(1):
            block = dataset.read(1, window=window, masked=True)
            digest.update(block.data.tobytes())
            values = np.union1d(values, np.unique(block.compressed()))
            values = values[np.isfinite(values)]
            if len(values) > _MAX_CLASS_COUNT or (values % 1).any():
                raise ValueError(f"a label raster has at most {_MAX_CLASS_COUNT} integer values")
        values = values[values != 0] if dataset.nodata is None else values
        if not len(values):
            raise ValueError("every pixel is unlabelled")
        tags = dataset.tags() | dataset.tags(1)
    classes = [tags.get(f"CLASS_{value:.0f}", f"{value:.0f}") for value in values]
    return RasterLabels(os.path.abspath(path), classes, digest.hexdigest(), False, {}, crs, values)
