"""Comparison of a class map with reference labels."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.windows import Window

from ..images.large import open_large
from ..images.rasters import open_dataset
from ..model.scene_classifier import SceneClassifier
from .estimators import MIN_SAMPLE_COUNT, Estimate, compute_estimates
from .labels import Labels, VectorLabels, read_labels
from .mapping import RasterMap

# In reference pixels, which are raster pixels unless the window is larger than the second value.
_BLOCK_SIDE, _MAX_CELL_SIDE = 1024, 256
_SAMPLE_UNIT_NOTES = {
    "point": "Each point counts as one sample.",
    "polygon": "Each polygon counts as at most one sample.",
    "window": "Each non-overlapping window that contains labels counts as one sample.",
}


class ClassAssessment(NamedTuple):
    """The estimates for one class. `sample_count` is the number of samples mapped as the class."""

    mapped_area: float
    area: Estimate
    users_accuracy: Estimate | None
    producers_accuracy: Estimate | None
    sample_count: float


@dataclass(frozen=True, eq=False)
class Assessment:
    """The result of `assess_map`. Each estimate is a named tuple (value, low, high).

    Attributes
    ----------
    accuracy : float
        The overall accuracy: the estimated fraction of the mapped area that is correct.
    accuracy_interval : (float, float)
        Its 95% confidence interval.
    classes : dict
        By label text, a named tuple of `mapped_area`, the estimates `area` (error-adjusted),
        `users_accuracy` and `producers_accuracy`, and the `sample_count` in the mapped class. An
        accuracy is None without samples. Classes that only the reference has come last.
    confusion : ndarray of shape (n_classes, n_classes)
        Estimated fractions of the mapped area. Rows are mapped classes and columns are reference
        classes, in the order of `classes`.
    unit : {"m²", "pixels"}
        The unit of the areas.
    sample_unit : {"point", "polygon", "window"}
        What the intervals count as one independent sample.
    sample_count : int
        The number of such samples.
    used_for_training : bool or None
        Whether the model was trained on the same labels, or None if no model was given.
    notes : list of str
        The assumptions and limitations of the estimates.
    """

    accuracy: float
    accuracy_interval: tuple[float, float]
    classes: dict[str, ClassAssessment] = field(repr=False)
    confusion: NDArray[np.float64] = field(repr=False)
    unit: str = field(repr=False)
    sample_unit: str
    sample_count: int
    used_for_training: bool | None
    notes: list[str] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Return the attributes in JSON types, with each interval in a field `NAME_interval`."""
        classes = {}
        for label, row in self.classes.items():
            classes[label] = fields = row._asdict()
            for name in ("area", "users_accuracy", "producers_accuracy"):
                value, *interval = fields[name] or [None]
                fields |= {name: value, f"{name}_interval": interval or None}
        return vars(self) | {
            "accuracy_interval": list(self.accuracy_interval),
            "classes": classes,
            "confusion": self.confusion.tolist(),
        }


def assess_map(
    result: RasterMap,
    reference: str | os.PathLike[str] | Labels,
    attribute: str = "class",
    model: SceneClassifier | None = None,
) -> Assessment:
    """Estimate a map's accuracy and error-adjusted class areas from reference labels.

    The estimators are those of Olofsson and others (2014), with the mapped classes as strata. They
    assume that the reference is a probability sample of the mapped area. Each point is one sample.
    Polygons and label rasters are compared pixel by pixel, and the intervals count one sample for
    each polygon, or for each non-overlapping window that contains labels if those are fewer.

    Parameters
    ----------
    result : RasterMap
        The result of `classify_raster`. Its class map is read block by block.
    reference : str or path-like
        A file of polygons or points, or a label raster. Labels match the map's classes by text.
    attribute : str, default="class"
        The attribute that holds the label of a polygon or point.
    model : SceneClassifier, optional
        The model that made the map, to detect that it was trained on `reference`.

    Returns
    -------
    Assessment
        The confusion matrix, accuracies and areas, with 95% confidence intervals.

    Raises
    ------
    ValueError
        If `reference` is invalid, or shares no class or no area with the map.
    OSError
        If a file cannot be read.
    """
    map_classes = list(map(str, result.areas))
    with open_dataset(str(result.files.classes), "GTiff") as file:
        shape, transform = file.shape, file.transform
    if not isinstance(reference, Labels):
        reference = read_reference(reference, attribute, result.files.classes, map_classes)
    names = list(dict.fromkeys([*map_classes, *reference.classes]))
    # The index in `names` of each value of `Labels.rasterize`.
    class_indices = np.array([0, *map(names.index, reference.classes)])
    counts, samples = _count_samples(result, shape, transform, reference, class_indices, len(names))
    sample_unit = "point" if reference.is_points else "window"
    if isinstance(reference, VectorLabels) and not reference.is_points:
        codes = _list_polygon_codes(reference, shape, transform)
        polygon_counts = np.bincount(class_indices[codes], minlength=len(names))
        window_counts = samples.sum(axis=0)
        if (polygon_counts < window_counts).any():
            samples *= np.minimum(1, polygon_counts / np.maximum(window_counts, 1e-9))
            sample_unit = "polygon"
    # Rounding keeps a sum of fractions from falling just below `MIN_SAMPLE_COUNT`.
    sample_counts = samples.sum(axis=1).round(9)
    mapped_areas = np.pad(list(result.areas.values()), (0, len(names) - len(map_classes)))
    if not mapped_areas @ counts.sum(axis=1):
        raise ValueError(
            f"no label of {reference.path} lies on a classified pixel of {result.files.classes}; "
            "check the reference's extent and CRS"
        )
    estimates = compute_estimates(counts, mapped_areas, sample_counts)
    rows = map(
        ClassAssessment,
        mapped_areas.tolist(),
        estimates.areas,
        estimates.users_accuracies,
        estimates.producers_accuracies,
        sample_counts.tolist(),
        strict=True,
    )
    classes = dict(zip(names, rows, strict=True))
    training_hashes = set((getattr(model, "label_digest_", None) or "").split())
    is_shared = not training_hashes.isdisjoint(reference.digest.split())
    used_for_training = None if model is None else is_shared
    return Assessment(
        estimates.accuracy.value,
        (estimates.accuracy.low, estimates.accuracy.high),
        classes,
        estimates.proportions,
        result.unit,
        sample_unit,
        round(sample_counts.sum()),
        used_for_training,
        list(_list_notes(classes, len(map_classes), sample_unit, used_for_training)),
    )


def read_reference(
    path: str | os.PathLike[str], attribute: str, raster: Any, classes: Iterable[Any]
) -> Labels:
    """Read the labels, and check that they apply to a map of `raster` with `classes`."""
    with open_large(raster) as image:
        georeference, rpcs = image.georeference, getattr(image.content, "rpcs", None)
    if georeference.gcps or (rpcs and not georeference.crs):
        raise ValueError(
            f"{os.fspath(path)} cannot be aligned with a raster that has ground control points "
            "or RPCs instead of a transform; warp the raster first"
        )
    labels = read_labels(path, georeference.crs, attribute)
    expected, actual = list(map(str, classes)), labels.classes
    if set(expected).isdisjoint(actual):
        raise ValueError(
            f"{os.fspath(path)}: none of its labels ({_join_labels(actual)}) is a class of the "
            f"model ({_join_labels(expected)})"
        )
    return labels


def _count_samples(
    result: RasterMap,
    shape: tuple[int, int],
    transform: Any,
    labels: Labels,
    class_indices: NDArray[np.intp],
    class_count: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the confusion matrix in reference pixels, and in samples.

    A sample is a point, or a cell: a window-sized square, divided among its labelled pixels.
    """
    cell_side = math.ceil(result.window / result.stride)
    scale = max(1, min(result.stride, _MAX_CELL_SIDE // cell_side))
    side = cell_side * max(1, _BLOCK_SIDE // (cell_side * scale))
    counts, samples = np.zeros((2, class_count**2))
    for top, left in product(range(0, shape[0], side), range(0, shape[1], side)):
        # Closing the file releases its tiles from GDAL's cache.
        with open_dataset(str(result.files.classes), "GTiff") as file:
            block = file.read(1, window=Window(left, top, side, side))
        mapped = block.repeat(scale, axis=0).repeat(scale, axis=1)
        values = labels.rasterize(
            transform @ Affine.translation(left, top) @ Affine.scale(1 / scale), mapped.shape
        )
        ys, xs = np.nonzero((values > 0) & (mapped > 0))
        pairs = (mapped[ys, xs].astype(np.intp) - 1) * class_count + class_indices[values[ys, xs]]
        cells = ys // (cell_side * scale) * side + xs // (cell_side * scale)
        weights = None if labels.is_points else 1 / np.bincount(cells)[cells]
        counts += np.bincount(pairs, minlength=len(counts))
        samples += np.bincount(pairs, weights, len(counts))
    return counts.reshape(class_count, -1), samples.reshape(class_count, -1)


def _list_polygon_codes(
    labels: VectorLabels, shape: tuple[int, int], transform: Any
) -> NDArray[np.int32]:
    """Return the class code of each distinct polygon, or part of a multipolygon, in the map."""
    import shapely

    height, width = shape
    # The map can extend a pixel past the raster, and a polygon that only touches it is no sample.
    left, top, right, bottom = 1, 1, max(width - 1, 1), max(height - 1, 1)
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    extent = shapely.Polygon([transform @ corner for corner in corners])
    parts, indices = shapely.get_parts(labels.geometries, return_index=True)
    is_inside = shapely.intersects(parts, extent)
    wkb = shapely.to_wkb(shapely.normalize(parts[is_inside]))
    return np.array(
        list(dict(zip(wkb, labels.codes[indices[is_inside]], strict=True)).values()), np.int32
    )


def _list_notes(
    classes: dict[str, ClassAssessment],
    map_class_count: int,
    sample_unit: str,
    used_for_training: bool | None,
) -> Iterator[str]:
    if used_for_training:
        yield "Reference labels were also used for training, so the accuracy is optimistic."
    yield (
        "The estimates and their 95% intervals assume that the reference is a probability sample "
        f"of the mapped area. {_SAMPLE_UNIT_NOTES[sample_unit]}"
    )
    mapped = {label: row for label, row in classes.items() if row.mapped_area}
    labels_by_note = {
        "Mapped classes without a sample are excluded from the accuracies, keep their mapped "
        "area, and widen the intervals": [k for k, row in mapped.items() if not row.users_accuracy],
        f"Mapped classes with fewer than {MIN_SAMPLE_COUNT} samples widen the intervals": [
            k for k, row in mapped.items() if 0 < row.sample_count < MIN_SAMPLE_COUNT
        ],
        "Reference classes that the model lacks count as errors": list(classes)[map_class_count:],
    }
    for note, labels in labels_by_note.items():
        if labels:
            yield f"{note}: {_join_labels(labels)}."


def _join_labels(labels: list[str], max_count: int = 10) -> str:
    suffix = f" and {len(labels) - max_count} more" if len(labels) > max_count else ""
    return ", ".join(map(repr, labels[:max_count])) + suffix
