"""Sliding-window classification of a raster."""

import os
import warnings
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._base.checks import check_integer
from .._base.errors import DataWarning, SettingError
from .._base.files import make_input_guard
from .._base.outputs import check_output
from ..analysis.drawing import truncate_label
from ..engine.jobs import Chunk
from ..engine.loop import Runner
from ..images.large import LargeImage, open_large
from ..images.levels import Levels
from ..model.scene_classifier import SceneClassifier
from .areas import AreaAccumulator
from .blocks import BlockResult, ClassifyBlocks
from .conversion import Conversion, read_overview
from .files import MapFiles, open_map_writer
from .grid import Axis
from .matching import MAX_WINDOW, match_bands, match_window
from .output_kinds import get_output_kinds
from .preview import Preview, resolve_class_colors
from .voting import combine_windows

_MAX_CLASS_COUNT = 2**16 - 1
_SLOW_MODEL_MESSAGE = (
    "this model cannot share computation between overlapping windows, so mapping is "
    "several times slower. Fast maps need local descriptors and a linear SVM, without a backbone "
    "or fine detail"
)


class RasterMap(NamedTuple):
    """The result of `classify_raster`.

    Attributes
    ----------
    files : named tuple of pathlib.Path
        The output files: `classes` (the class map), `confidence` (probability and familiarity),
        `preview` (a PNG image) and `names` (the class names, in GDAL's .aux.xml format).
    areas : dict
        The area of each class, in `unit`, by label. No-data pixels are not counted.
    unit : {"m²", "pixels"}
        Square metres of geodesic area if the raster is georeferenced, or else raster pixels.
    unfamiliar : float
        The fraction of the classified area that is out of distribution, which means that its
        `SceneClassifier.familiarity` is below 0.05.
    window : int
        The window side that was used, in raster pixels.
    stride : int
        The stride that was used, in raster pixels.
    """

    files: MapFiles
    areas: dict[Any, float]
    unit: str
    unfamiliar: float
    window: int
    stride: int


def classify_raster(
    model: SceneClassifier,
    raster: Any,
    output: str | os.PathLike[str],
    window: int | None = None,
    stride: int | None = None,
    *,
    bands: Sequence[int] | None = None,
    levels: Sequence[float] | None = None,
    colors: Mapping[Any, str | Sequence[int]] | None = None,
    executor: Executor | None = None,
    force: bool = False,
) -> RasterMap:
    """Classify a raster with a sliding window, and write the classes as a GeoTIFF.

    The map has one pixel per window, at the window's centre. Its value is 1 plus the index of the
    class in `model.classes_`, or 0 if over half of the pixel is no-data. The class has the
    highest weighted mean probability over the windows that cover the pixel. The files appear only
    when all of them are complete.

    Parameters
    ----------
    model : SceneClassifier
        A model that was fitted on images. Its `n_jobs` sets the number of threads.
    raster : str, path-like, array or PIL image
        A GeoTIFF or any other supported image.
    output : str or path-like
        The path of the class map, ending in .tif or .tiff. For map.tif, the other files are
        map.confidence.tif, map.preview.png and map.tif.aux.xml, in the same directory.
    window : int, optional
        The window side in raster pixels, at most 8192. The default is the training image size,
        scaled to the same ground area if the model and the raster both declare a resolution.
    stride : int, optional
        The step between windows in raster pixels, at most `window`. It is also the side of a map
        pixel. The default is `window // 4`.
    bands : sequence of int, optional
        The 1-based raster bands to use, in the order of the model's bands. The default is to
        match `model.band_names_` by name or, if either side has none, all bands except alpha.
    levels : (float, float), optional
        The intensity range: the raster values that map to black and to white. The default is the
        model's range if it has one, or else an estimate from the raster.
    colors : dict, optional
        Colours of the class map and the preview, by label: a CSS colour such as "navy" or
        "#228b22", or (red, green, blue) from 0 to 255. Other classes keep their default colours.
    executor : concurrent.futures.Executor, optional
        Runs the classification, as in `encode`. Workers receive pixel data, so they need no
        access to the file.
    force : bool, default=False
        Whether to replace existing files that are not those of an earlier map. `raster` is never
        replaced.

    Returns
    -------
    RasterMap
        The output paths and the area of each class.

    Raises
    ------
    ImageError
        If `raster` cannot be read, or has fewer bands than the model requires.
    ValueError
        If a parameter is invalid, the raster's resolution or band names cannot be matched to the
        model's, or an output would replace `raster` or, without `force`, an unrecognised file.
    OSError
        If the output cannot be written.

    Warns
    -----
    DataWarning
        If the model cannot share computation between overlapping windows, or a non-standard
        intensity range is estimated.
    """
    _check_model(model)
    class_colors = resolve_class_colors(model.classes_.tolist(), colors)
    files, scale = (
        MapFiles.from_output_path(output),
        None if levels is None else _check_levels(levels),
    )
    output_kinds = get_output_kinds(files)
    make_input_guard(*output_kinds)(raster)
    for path, kind in output_kinds.items():
        check_output(path, kind, force, "force=True")
    with open_large(raster) as image:
        window, stride = _check_grid(
            match_window(model, image) if window is None else window, stride
        )
        bands = match_bands(model, image) if bands is None else bands
        axes = Axis(image.height, window, stride), Axis(image.width, window, stride)
        overview, predictor = read_overview(image), model.get_predictor()
        conversion = Conversion.from_overview(
            image, overview, model.encoder_.levels_ or Levels(), bands, scale
        )
        # Descriptors are shared only between overlapping windows.
        window_predictor = predictor.make_window_predictor() if stride < window else None
        if window_predictor is None and stride < window:
            warnings.warn(_SLOW_MODEL_MESSAGE, DataWarning, stacklevel=2)
        job = ClassifyBlocks(
            window_predictor or predictor, window_predictor is not None, conversion, *axes
        )
        block_rows = _classify_blocks(image, job, Runner(model.n_jobs, "raise", executor))
        names = [truncate_label(str(label), 200) for label in model.classes_.tolist()]
        areas, preview = AreaAccumulator(image.georeference, *axes, len(names)), Preview(*axes)
        with (
            closing(block_rows),
            open_map_writer(files, image.georeference, axes, names, class_colors) as writer,
        ):
            for blocks in combine_windows(block_rows, axes[0]):
                classes = np.hstack([block.classes for block in blocks])
                writer.append_rows(classes, np.dstack([block.confidence for block in blocks]))
                preview.add_rows(blocks[0].rows, classes)
                for block in blocks:
                    areas.add_block(block)
            writer.finish(preview.render_image(overview, conversion, names, class_colors, areas))
    area_by_class = dict(zip(model.classes_.tolist(), areas.class_areas, strict=True))
    return RasterMap(files, area_by_class, areas.unit, areas.ood_fraction, window, stride)


def _check_model(model: SceneClassifier) -> None:
    if not isinstance(model, SceneClassifier):
        raise ValueError(f"model must be a fitted SceneClassifier, got {type(model).__name__}")
    check_is_fitted(model)
    if model.encoder_.is_precomputed:
        raise ValueError("the model takes precomputed descriptors, not images")
    check_integer("the number of classes in a map", len(model.classes_), 1, _MAX_CLASS_COUNT)


def _check_grid(window: int, stride: int | None) -> tuple[int, int]:
    window = check_integer("window", window, _core.MIN_SIDE, MAX_WINDOW)
    stride = window // 4 if stride is None else check_integer("stride", stride)
    if stride > window:
        raise SettingError("stride", f"must be at most the window, {window}; got {stride}")
    return window, stride


def _check_levels(levels: Sequence[float]) -> tuple[float, float]:
    values = np.asarray(levels)
    if (
        values.shape != (2,)
        or values.dtype.kind not in "iuf"
        or not -1e30 < values[0] < values[1] < 1e30
    ):
        raise SettingError("levels", f"must be (min, max) with min < max, got {levels!r}")
    return float(values[0]), float(values[1])


def _classify_blocks(
    image: LargeImage, job: ClassifyBlocks, runner: Runner
) -> Generator[list[BlockResult]]:
    """Yield the classified blocks one row at a time, from the top."""
    row_ranges, column_ranges = job.plan_blocks(image)
    chunks = (
        Chunk([index], [job.read_block(image, *ranges)])
        for index, ranges in enumerate(product(row_ranges, column_ranges))
    )
    blocks = (
        batch.values[0] for batch in runner.run(job, chunks, len(row_ranges) * len(column_ranges))
    )
    while block_row := list(islice(blocks, len(column_ranges))):
        yield block_row
