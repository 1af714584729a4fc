"""`load_raster_dataset`: a dataset of labelled windows, read from a raster on demand."""

import os
import warnings
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._base.checks import Seed, check_integer, resolve_seed
from .._base.errors import DataWarning, SettingError
from .._base.extras import require_extra
from ..datasets.records import Dataset, Grouping, Split
from ..datasets.splitting import check_split_options, make_test_mask, warn_about_untested_classes
from ..images.bands import is_alpha_band
from ..images.large import LargeImage, open_large
from .conversion import Conversion, read_overview
from .labels import describe_exclusions, read_labels
from .windows import RasterWindows

# A model stores this many feature hashes. They are sorted, so they are a random sample.
_MAX_DIGEST_COUNT = 10_000


def load_raster_dataset(
    raster: str | os.PathLike[str],
    labels: str | os.PathLike[str],
    window: int,
    *,
    attribute: str = "class",
    max_per_class: int = 500,
    test_fraction: float | None = None,
    train_per_class: int | None = None,
    random_state: Seed = 0,
) -> Dataset:
    """Sample labelled windows from a raster, split into a training and a test set.

    No tiles are written: the `paths` of each split are a lazy sequence of arrays. The windows of
    one polygon, and any that overlap, form a group, which the split never divides. Pass the
    split's `groups` to `SceneClassifier.fit` and `evaluate`. Requires the ``vector`` extra.

    Parameters
    ----------
    raster : str or path-like
        The raster file.
    labels : str or path-like
        Polygons or points in any CRS (GeoJSON, GeoPackage or Shapefile), or a label raster.
    window : int
        The side of a window, in pixels.
    attribute : str, default="class"
        The attribute that holds each feature's class.
    max_per_class : int, default=500
        The maximum number of windows per class, spread evenly over its polygons.
    test_fraction : float, optional
        The fraction of each class that goes to the test set, in [0, 1). The default is 0.25.
    train_per_class : int, optional
        The approximate number of training windows per class, instead of `test_fraction`.
    random_state : int, RandomState or None, default=0
        The seed of the sampling and of the split.

    Returns
    -------
    Dataset
        Its `left_out` counts the features that gave no window, by reason.

    Raises
    ------
    ValueError
        If a file is invalid, `attribute` is missing, or fewer than two classes have a window.

    Warns
    -----
    DataWarning
        If features are invalid, or a class has no windows or no test windows.
    """
    window = check_integer("window", window, _core.MIN_SIDE)
    max_per_class, seed = check_integer("max_per_class", max_per_class), resolve_seed(random_state)
    fraction, count = check_split_options(test_fraction, train_per_class)
    if test_fraction and count:
        raise SettingError("test_fraction", "cannot be combined with a per-class training count")
    require_extra("vector", "training from a raster's labels")
    from .sampling import group_samples, sample_windows

    with open_large(raster) as image:
        _check_raster(image, window)
        features = read_labels(labels, image.georeference.crs, attribute)
        # This also sets `image.fill`.
        overview = read_overview(image)
        windows = RasterWindows(
            os.path.abspath(raster),
            window,
            [],
            _find_bands(image, overview),
            image.fill,
            image.metadata,
            " ".join(features.digest.split()[:_MAX_DIGEST_COUNT]),
        )
        samples, excluded = sample_windows(image, features, windows, max_per_class, seed)
    names = [features.classes[sample.code - 1] for sample in samples]
    if len(classes := sorted(set(names))) < 2:
        raise ValueError(
            f"{features.path}: at least 2 classes need a window of {window} pixels in "
            f"{image.name}, got {classes}"
            + (f"; excluded {describe_exclusions(excluded)}" if excluded else "")
        )
    if missing := [name for name in features.classes if name not in classes]:
        message = f"{features.path}: no usable window of {window} pixels for classes {missing}"
        warnings.warn(message, DataWarning, stacklevel=2)
    groups = group_samples(samples, window)
    is_test = make_test_mask(names, groups, fraction=fraction, train_per_class=count, seed=seed)
    if fraction or count:
        warn_about_untested_classes(names, is_test, is_grouped=True)
    paths: Any = replace(windows, corners=[sample.corner for sample in samples])
    split = Split(paths, names, groups)
    return Dataset(
        split.where(~is_test),
        split.where(is_test),
        os.fspath(labels),
        f"a random draw of groups (seed {seed})" if fraction or count else "",
        {f"features {reason}": n for reason, n in (features.excluded | excluded).items()},
        Grouping("feature and overlap", len(samples), len(set(groups)), []),
    )


def _check_raster(image: LargeImage, window: int) -> None:
    if window > min(image.width, image.height):
        size = f"{image.width}x{image.height}"
        raise SettingError("window", f"must fit in {image.name} ({size}), got {window}")
    georeference = image.georeference
    if georeference.transform.is_identity and (georeference.gcps or georeference.rpcs):
        raise ValueError(f"{image.name} has no geotransform; warp it first, as with gdalwarp")


def _find_bands(image: LargeImage, overview: NDArray[Any]) -> Conversion:
    """Detect alpha in the whole raster, as `map` does: in one window, a data band can be flat."""
    band_count = overview.shape[2]
    has_alpha = (band_count == 4 or image.has_alpha) and is_alpha_band(overview)
    return Conversion(list(range(band_count - has_alpha)), band_count - 1 if has_alpha else None)
