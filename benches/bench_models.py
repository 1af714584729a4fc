"""End-to-end model benchmarks, with target speedups."""

from functools import cache, partial

import edits
import network
import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from comparison import SINGLE_THREADED, compare, get_target, grid, run_python
from dataset_names import SCENE_DATASETS, subsample
from mosaics import TILE_SIZE, write_mosaic
from PIL import Image
from scenerec_rs.experiments.settings import build_model

FILE_COUNT = 300


@pytest.fixture(scope="module")
def get_model(dataset, make_network):
    @cache
    def fit(implementation, dataset_name, threads):
        train = dataset(dataset_name).train
        if implementation == "ours":
            return sr.SceneClassifier(n_jobs=2).fit(train.paths, train.labels)
        # The network's prediction time is independent of the training set size.
        subset = subsample(train, 100)
        return make_network(threads).fit(subset.paths, subset.labels)

    def get(implementation, dataset_name, threads):
        # The fitted SceneClassifier is independent of n_jobs, so it is fitted once.
        if implementation == "ours":
            return fit(implementation, dataset_name, 2).set_params(n_jobs=threads)
        return fit(implementation, dataset_name, threads)

    return get


@grid(dataset_name=SCENE_DATASETS)
@compare(network.NAME, target=get_target(3.5, 6), mean_target=get_target(5, 9), threads=2, rounds=3)
def test_files_to_labels(implementation, measure, dataset, get_model, dataset_name):
    paths = subsample(dataset(dataset_name).test, FILE_COUNT).paths
    assert len(measure(get_model(implementation, dataset_name, 2).predict, paths)) == len(paths)


@grid(dataset_name=SCENE_DATASETS)
@compare(network.NAME, mean_target=get_target(2, 2.5), threads=2, rounds=3)
def test_cascade_files_to_labels(
    implementation, measure, dataset, get_model, backbone_path, dataset_name
):
    """Ours has the peer's network as its last stage. The speedup depends on the early exit rate."""
    data = dataset(dataset_name)
    if implementation == "ours":
        model = sr.SceneClassifier(backbone=backbone_path, n_jobs=2)
        model.fit(data.train.paths, data.train.labels)
    else:
        model = get_model(implementation, dataset_name, 2)
    paths = subsample(data.test, FILE_COUNT).paths
    assert len(measure(model.predict, paths)) == len(paths)


@grid(dataset_name=SCENE_DATASETS)
@compare(
    network.NAME, target=get_target(1.1, 1.7), mean_target=get_target(1.5, 2.5), threads=2, rounds=1
)
def test_fit_and_predict(implementation, measure, dataset, make_network, dataset_name):
    """Uses the full dataset: subsampling would change the ratio of fit to predict time."""
    train, test = dataset(dataset_name).train, dataset(dataset_name).test
    model = sr.SceneClassifier(n_jobs=2) if implementation == "ours" else make_network(2)
    labels = measure(lambda: model.fit(train.paths, train.labels).predict(test.paths))
    assert len(labels) == len(test)


@grid(dataset_name=["scene15", "sun8"])
@compare(network.NAME, target=get_target(3, 6), rounds=3)
def test_50_single_image_calls(implementation, measure, dataset, get_model, dataset_name):
    """Uses 50 images, since early exits make the cost depend on the image."""
    model, paths = (
        get_model(implementation, dataset_name, 1),
        subsample(dataset(dataset_name).test, 50).paths,
    )
    measure(lambda: [model.predict([path]) for path in paths])


@compare("import sklearn.base", threads=2, rounds=5)
def test_cold_predict(implementation, measure, get_model, dataset, tmp_path):
    """A new process that labels one image, against one that only imports the base estimator."""
    if implementation == "ours":
        get_model("ours", "ucmerced", 2).save(path := tmp_path / "model.npz")
        measure(run_python, "-m", "scenerec_rs", "predict", path, dataset("ucmerced").test.paths[0])
    else:
        measure(run_python, "-c", implementation)


def time_map(implementation, measure, model, paths, side, window, directory):
    """`classify_raster` also writes the output files and classifies extra edge windows."""
    write_mosaic(raster := directory / "mosaic.tif", paths, side, tiled=True)

    def predict_windows():
        with rasterio.open(raster) as file:
            pixels = np.ascontiguousarray(np.moveaxis(file.read(), 0, -1))
        starts = range(0, len(pixels) - window + 1, window // 4)
        return model.predict(
            [pixels[y : y + window, x : x + window] for y in starts for x in starts]
        )

    if implementation == "ours":
        result = measure(sr.classify_raster, model, raster, directory / "map.tif", window)
        assert result.stride == window // 4
    else:
        assert len(measure(predict_windows))


@grid(pixels=[4096, 8192])
@compare(network.NAME, target=get_target(10, 15), threads=2, rounds=1)
def test_raster_to_map(implementation, measure, dataset, get_model, tmp_path, is_timed, pixels):
    model, paths = get_model(implementation, "ucmerced", 2), dataset("ucmerced").test.paths
    side = pixels // (1 if is_timed else 16)
    time_map(implementation, measure, model, paths, side, TILE_SIZE, tmp_path)


@grid(dataset_name=["ucmerced", "sun8"])
@compare(network.NAME, target=get_target(10, 15), threads=2, rounds=1)
def test_raster_to_map_with_400_pixel_windows(
    implementation, measure, dataset, get_model, tmp_path, is_timed, dataset_name
):
    """The default model is rotation-invariant on ucmerced, and upright on sun8."""
    model, paths = get_model(implementation, dataset_name, 2), dataset(dataset_name).test.paths
    time_map(implementation, measure, model, paths, 6000 if is_timed else 500, 400, tmp_path)


@grid(compress=["deflate", "lzw"], interleave=["pixel", "band"])
@compare("tiled file", target=0.5, threads=2, rounds=1)
def test_single_strip_to_map(
    implementation, measure, dataset, get_model, tmp_path, is_timed, compress, interleave
):
    """The 16-bit strip decodes to 246 MB, which exceeds the cache size for ordinary strips."""
    side, raster = 6400 if is_timed else 300, tmp_path / "mosaic.tif"
    profile = {"blockysize": side} if implementation == "ours" else {"tiled": True}
    profile |= {"dtype": "uint16", "compress": compress, "interleave": interleave}
    write_mosaic(raster, dataset("ucmerced").test.paths, side, **profile)
    model = get_model("ours", "ucmerced", 2)
    measure(sr.classify_raster, model, raster, tmp_path / "map.tif", 400, levels=(0, 65535))


@pytest.fixture(scope="module")
def make_resized_dataset(dataset, tmp_path_factory):
    """Map a size to (train paths, train labels, test paths) of square colour JPEGs."""

    @cache
    def make(size):
        directory, data = tmp_path_factory.mktemp("resized"), dataset("sun8")
        train, test = subsample(data.train, 120), subsample(data.test, FILE_COUNT)
        sources = train.paths + test.paths
        paths = [str(directory / f"{index}.jpg") for index in range(len(sources))]
        for source, path in zip(sources, paths, strict=True):
            edits.open_image(source).resize((size, size), Image.Resampling.BILINEAR).save(path)
        return paths[: len(train)], train.labels, paths[len(train) :]

    return make


@pytest.fixture(scope="module")
def fit_small_model(make_resized_dataset):
    @cache
    def fit(encoder, size):
        model = sr.SceneClassifier() if encoder == "default" else build_model(encoder, {})
        return model.fit(*make_resized_dataset(size)[:2])

    return fit


@grid(call=["predict", "encode"], encoder=["default", "vlad", "bow", "tiny"], size=[32, 256])
@compare(SINGLE_THREADED, target=1.85, threads=2, rounds=3)
def test_two_threads(
    implementation, measure, make_resized_dataset, fit_small_model, call, encoder, size
):
    threads = 2 if implementation == "ours" else 1
    model = fit_small_model(encoder, size).set_params(n_jobs=threads)
    # Repeat the 32-pixel files, so that the call is long enough to time.
    paths = make_resized_dataset(size)[2] * (3 if size == 32 else 1)
    function = (
        model.predict if call == "predict" else partial(sr.encode, encoder=model, n_jobs=threads)
    )
    assert len(measure(function, paths)) == len(paths)
