"""Placement of training windows in labelled polygons and on labelled points."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..images.large import LargeImage
from .labels import Codes, Labels, VectorLabels
from .windows import Corner, RasterWindows

# A polygon that contains no whole window gives one window, if it covers this fraction of it.
_MIN_COVERAGE = 0.75
_MAX_NODATA_FRACTION = 0.03
_MAX_CANDIDATE_COUNT = 10_000
# A label raster is polygonised at no more than this many cells per side, to bound memory.
_MAX_POLYGONIZED_SIDE = 2048
_OUTSIDE, _TOO_SMALL = "outside the raster", "smaller than a window"
_UNUSABLE = "on no-data or on another class"


class Sample(NamedTuple):
    corner: Corner
    code: int
    feature_index: int


def sample_windows(
    image: LargeImage, labels: Labels, windows: RasterWindows, max_per_class: int, seed: int
) -> tuple[list[Sample], Counter[str]]:
    """Return the samples, and the number of features that gave none, by reason."""
    size, random = windows.size, np.random.default_rng(seed)
    geometries, codes = _get_pixel_geometries(image, labels)
    geometries = shapely.intersection(geometries, shapely.box(0, 0, image.width, image.height))
    is_outside = shapely.is_empty(geometries)
    is_small = ~is_outside & (shapely.area(geometries) < _MIN_COVERAGE * size**2)
    is_small &= not labels.is_points
    excluded = Counter({_OUTSIDE: int(is_outside.sum()), _TOO_SMALL: int(is_small.sum())})
    used_corners: set[Corner] = set()

    def is_usable(corner: Corner, code: int) -> bool:
        if not labels.is_points:
            transform = image.georeference.transform @ Affine.translation(*corner[::-1])
            if (labels.rasterize(transform, (size, size)) == code).mean() < _MIN_COVERAGE:
                return False
        is_nodata = np.ma.getmaskarray(windows.read_window(image, corner))
        return bool(is_nodata.mean() <= _MAX_NODATA_FRACTION)

    def iter_samples(index: int) -> Iterator[Sample]:
        code, sample_count = int(codes[index]), 0
        if labels.is_points:
            corners = _place_on_points(geometries[index], size, image)
        else:
            corners = _place_in_polygon(geometries[index], size, image, random)
        for top, left in corners:
            if (corner := (int(top), int(left))) in used_corners:
                sample_count += 1
            elif is_usable(corner, code):
                used_corners.add(corner)
                sample_count += 1
                yield Sample(corner, code, index)
        if not sample_count:
            excluded[_UNUSABLE if len(corners) else _TOO_SMALL] += 1

    samples = []
    for code in np.unique(codes):
        indices = random.permutation(np.flatnonzero((codes == code) & ~is_outside & ~is_small))
        samples += _interleave_samples(iter_samples, indices.tolist(), max_per_class)
    return sorted(samples), +excluded


def _interleave_samples(
    iter_samples: Callable[[int], Iterator[Sample]], indices: list[int], max_count: int
) -> list[Sample]:
    """Draw round-robin from the features, so that large polygons do not dominate."""
    queue, samples = deque(map(iter_samples, indices)), list[Sample]()
    while queue and len(samples) < max_count:
        iterator = queue.popleft()
        if sample := next(iterator, None):
            samples.append(sample)
            queue.append(iterator)
    return samples


def _get_pixel_geometries(image: LargeImage, labels: Labels) -> tuple[NDArray[Any], Codes]:
    """The features in (column, row) coordinates, and their class codes."""
    transform = image.georeference.transform
    if isinstance(labels, VectorLabels):
        geometries = shapely.transform(
            labels.geometries, lambda xy: np.transpose(~transform @ xy.T)
        )
        codes = labels.codes
    else:
        step = math.ceil(max(image.width, image.height) / _MAX_POLYGONIZED_SIDE)
        shape = math.ceil(image.height / step), math.ceil(image.width / step)
        grid = labels.rasterize(transform @ Affine.scale(step), shape)
        shapes = rasterio.features.shapes(grid, grid > 0, transform=Affine.scale(step))
        regions = [(shapely.geometry.shape(polygon), code) for polygon, code in shapes]
        geometries = np.array([polygon for polygon, _ in regions], object)
        codes = np.array([code for _, code in regions], np.int32)
    # Rounding in a reprojection can make a ring intersect itself.
    return shapely.make_valid(geometries), codes


def _center_windows(centers: NDArray[Any], size: int, image: LargeImage) -> NDArray[np.int32]:
    """The corners of windows centred on (column, row) `centers`, shifted into the raster."""
    max_corner = image.height - size, image.width - size
    return np.asarray(np.rint(centers[:, ::-1] - size / 2).clip(0, max_corner), np.int32)


def _place_on_points(points: Any, size: int, image: LargeImage) -> NDArray[np.int32]:
    return _center_windows(shapely.get_coordinates(points), size, image)


def _place_in_polygon(
    polygon: Any, size: int, image: LargeImage, random: np.random.Generator
) -> NDArray[np.int32]:
    """Corners in random order, on a grid whose stride is half a window."""
    origin, end = np.rint(shapely.bounds(polygon)).reshape(2, 2)
    stride = size // 2
    column_count, row_count = np.maximum((end - origin - size) // stride + 1, 0).astype(int)
    cell_count = int(column_count * row_count)
    cells = random.choice(cell_count, min(cell_count, _MAX_CANDIDATE_COUNT), replace=False)
    offsets = np.transpose(np.divmod(cells, max(row_count, 1))) * stride
    corners = _center_windows(origin + offsets + size / 2, size, image)
    shapely.prepare(polygon)
    # The inset compares pixel centres, which tolerates rounding in the polygon's coordinates.
    if len(corners := corners[shapely.covers(polygon, _make_boxes(corners, size, inset=0.5))]):
        return np.asarray(corners)
    pole = shapely.get_point(shapely.maximum_inscribed_circle(shapely.buffer(polygon, 0), 1), 0)
    corners = _place_on_points([polygon.centroid, pole], size, image)
    coverage = shapely.area(shapely.intersection(polygon, _make_boxes(corners, size))) / size**2
    return corners[[coverage.argmax()]] if coverage.max() >= _MIN_COVERAGE else corners[:0]


def _make_boxes(corners: NDArray[np.int32], size: int, inset: float = 0) -> Any:
    top, left = corners.T
    return shapely.box(left + inset, top + inset, left + size - inset, top + size - inset)


def group_samples(samples: list[Sample], size: int) -> list[str]:
    """Group IDs: the connected components of features, linked where their windows overlap."""
    features = np.unique_inverse([sample.feature_index for sample in samples]).inverse_indices
    tree = KDTree([sample.corner for sample in samples])
    pairs = features[tree.query_pairs(size - 1, p=np.inf, output_type="ndarray")]
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(features.max() + 1,) * 2)
    return list(map(str, connected_components(links, directed=False)[1][features]))
