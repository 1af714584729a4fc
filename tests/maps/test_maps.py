"""Class maps: predictions, georeferencing, no-data, bands and the `map` command."""

import json
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from map_helpers import (
    LAYOUT,
    TILE_SIDE,
    UTM,
    draw_tiles,
    make_map_encoder,
    read_raster,
    sample_tile_centers,
    train_model,
    write_raster,
)
from PIL import Image
from rasterio.control import GroundControlPoint
from scenerec_rs import _core
from scenerec_rs.datasets.synthetic import LAND_COVERS
from scenerec_rs.maps import blocks, geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_map_has_classes_georeference_and_class_names(map_model, scene):
    with warnings.catch_warnings(action="error"):
        result = sr.classify_raster(map_model, write_raster(scene, **UTM), "map.tif")
    assert (result.window, result.stride, result.unit) == (TILE_SIDE, 16, "m²")
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)
    with rasterio.open("map.tif") as file:
        assert (file.crs, file.nodata, file.count) == (UTM["crs"], 0, 1)
        assert (file.profile["tiled"], file.profile["compress"]) == (True, "deflate")
        assert file.bounds == (499_984, 3_999_600, 500_656, 4_000_016)
        assert len({file.colormap(1)[value] for value in range(5)}) == 5
        assert file.tags(1)["CLASS_2"] == LAND_COVERS[1]
        assert file.read().all()
    names = ElementTree.parse("map.tif.aux.xml").iter("Category")
    assert [element.text for element in names] == ["no data", *LAND_COVERS]
    assert sum(result.areas.values()) == pytest.approx(4 * 15 * TILE_SIDE**2, rel=2e-3)
    assert (sample_tile_centers("map.confidence.tif").mean(axis=(0, 1)) > [0.7, 0.2]).all()
    # The outer map pixels overlap the raster by half of their side.
    weights = np.outer(*(np.r_[0.5, np.ones(count - 2), 0.5] for count in read_raster().shape))
    is_ood = read_raster("map.confidence.tif")[1] < 0.05
    assert result.unfamiliar == pytest.approx(np.average(is_ood, weights=weights), abs=1e-4)
    assert Image.open("map.preview.png").width == 1024
    assert len(os.listdir()) == 5


@pytest.mark.parametrize(("side", "stride"), [(64, 16), (50, 7), (33, 33)])
def test_a_window_sums_the_descriptors_that_lie_inside_it(scene, side, stride):
    options = {"color": False, "pca_dims": None, "mirror": False, "xy": False, "layout": None}
    encoder = sr.Vlad(8, features=sr.DenseSift(), min_size=None, samples_per_image=50, **options)
    model = train_model(encoder)
    job, svm = model.get_predictor().make_window_predictor().score, model.classifier_
    counts = [(length - side) // stride + 1 for length in scene.shape[:2]]
    rows = np.empty((*counts, job.width), "f")
    job.cascade.write_windows(scene, side, stride, rows.ravel(), _core.Workers(2))
    centres, points = sr.dense_sift(scene)
    for y, x in list(np.ndindex(*counts))[::5]:
        offsets = centres - [x * stride, y * stride]
        is_inside = ((offsets >= 6) & (offsets < side - 6)).all(axis=1)
        features = sr.vlad(
            points[is_inside], model.encoder_.vocabulary_, signed_root=True, per_word=True
        )
        expected = np.r_[svm.coef_ @ features.astype(float) + svm.intercept_, features]
        np.testing.assert_allclose(rows[y, x], expected, atol=2e-3)


@pytest.mark.parametrize("encoder_class", [sr.Vlad, sr.FisherVector])
@pytest.mark.parametrize("mirror", [False, True])
def test_windows_with_positions_match_their_crops(scene, encoder_class, mirror):
    options = {"color": False, "extra": (), "min_size": None, "max_size": None, "xy": True}
    layout = [(1, 1), (2, 2)]
    model = train_model(
        encoder_class(8, features=sr.DenseSift(), mirror=mirror, layout=layout, **options)
    )
    job, class_count = model.get_predictor().make_window_predictor().score, len(model.classes_)

    def score_windows(pixels, count):
        rows = np.empty((count, count, job.width), "f")
        job.cascade.write_windows(pixels, TILE_SIDE, 16, rows.ravel(), _core.Workers(2))
        return rows[..., :class_count]

    tile = np.ascontiguousarray(scene[:TILE_SIDE, :TILE_SIDE])
    np.testing.assert_allclose(
        score_windows(tile, 1)[0], model.decision_function([tile]), atol=1e-3
    )
    # With a period of one stride, every window away from the border has the same content.
    repeat_count = TILE_SIDE // 16 + 4
    inner = score_windows(np.tile(tile[:16, :16], (repeat_count, repeat_count, 1)), 5)[1:4, 1:4]
    np.testing.assert_allclose(inner, np.broadcast_to(inner[0, 0], inner.shape), atol=2e-3)


def test_independent_windows_warn_and_match_predict(scene):
    model = train_model(sr.Vlad(8, samples_per_image=50), classifier="knn")
    with pytest.warns(sr.DataWarning, match="cannot share computation"):
        sr.classify_raster(model, write_raster(scene, **UTM), "map.tif", stride=32)
    crops = [
        scene[TILE_SIDE * y :][:TILE_SIDE, TILE_SIDE * x :][:, :TILE_SIDE]
        for y, x in np.ndindex(LAYOUT.shape)
    ]
    expected = np.column_stack([model.predict_proba(crops).max(axis=1), model.familiarity(crops)])
    familiarity = sample_tile_centers("map.confidence.tif")[..., 1]
    np.testing.assert_allclose(familiarity.ravel(), expected[:, 1], atol=1e-5)
    sr.classify_raster(model, "in.tif", "map.tif", stride=TILE_SIDE)
    np.testing.assert_array_equal(model.classes_[read_raster().ravel() - 1], model.predict(crops))
    np.testing.assert_allclose(
        sample_tile_centers("map.confidence.tif").reshape(-1, 2), expected, atol=1e-5
    )


def test_map_is_independent_of_threads_and_executor(map_model, scene, monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_WINDOWS_PER_SIDE", 6)
    monkeypatch.setattr(geotiff, "_TILE_SIDE", 16)
    outputs, raster = [], write_raster(np.vstack([scene] * 2), **UTM)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for n_jobs, executor in [(1, None), (2, pool), (-1, None)]:
            sr.classify_raster(
                map_model.set_params(n_jobs=n_jobs), raster, "map.tif", executor=executor
            )
            outputs.append(read_raster().tobytes() + read_raster("map.confidence.tif").tobytes())
    assert len(set(outputs)) == 1
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)


@pytest.mark.parametrize("kind", ["value", "nan", "alpha"])
def test_nodata_is_preserved_and_has_no_area(map_model, scene, kind):
    values, profile = scene.clip(1, 255), {"nodata": 0}
    if kind == "nan":
        values, profile = (values / 255).astype("f"), {}
    if kind == "alpha":
        values, profile = np.dstack([values, np.full_like(values[..., 0], 255)]), {}
    values[:, : TILE_SIDE + 4] = np.nan if kind == "nan" else 0
    result = sr.classify_raster(map_model, write_raster(values, **UTM, **profile), "map.tif")
    np.testing.assert_array_equal(sample_tile_centers(), np.where(np.arange(5) > 0, 1 + LAYOUT, 0))
    assert np.asarray(Image.open("map.preview.png"))[:600, :205].min() == 255
    np.testing.assert_array_equal(
        read_raster() == 0, np.isnan(read_raster("map.confidence.tif")[0])
    )
    assert sum(result.areas.values()) == pytest.approx(
        4 * 3 * TILE_SIDE * (4 * TILE_SIDE - 8), rel=2e-3
    )


def test_sparse_nodata_is_filled(map_model, scene, random):
    values = np.where(random.random(scene.shape) < 0.01, np.nan, scene / 255).astype("f")
    values[20:26, 30:36] = np.nan
    sr.classify_raster(map_model, write_raster(values, **UTM), "map.tif")
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)
    assert read_raster().all()


def test_all_nodata_raster_gives_empty_map(map_model):
    result = sr.classify_raster(
        map_model, write_raster(np.zeros((40, 9, 3), "u2"), nodata=0), "map.tif"
    )
    assert not read_raster().any()
    assert not any(result.areas.values())


def test_high_bit_depth_raster_uses_one_intensity_range(map_model, scene, monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_WINDOWS_PER_SIDE", 4)
    mostly_dark = np.hstack([scene, scene // 20, scene // 20])
    sr.classify_raster(map_model, write_raster(mostly_dark, **UTM), "bytes.tif")
    sr.classify_raster(
        map_model, write_raster(mostly_dark.astype("f") * (4095 / 255), **UTM), "map.tif"
    )
    assert np.mean(read_raster() == read_raster("bytes.tif")) > 0.99


@pytest.mark.parametrize(("factor", "dtype", "outlier"), [(16, "u2", 5000), (1 / 255, "f4", -9999)])
def test_outlier_does_not_affect_intensity_range(map_model, scene, factor, dtype, outlier):
    values = (scene.astype(float) * factor).astype(dtype)
    values[0, 0] = outlier
    sr.classify_raster(map_model, write_raster(values, **UTM), "map.tif")
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)


def test_nonstandard_intensity_range_warns_and_can_be_set(map_model, scene):
    sr.classify_raster(map_model, write_raster(scene, **UTM), "bytes.tif")
    with pytest.warns(sr.DataWarning, match="intensity range of in.tif is estimated"):
        sr.classify_raster(map_model, write_raster(scene.astype("u2") * 39, **UTM), "map.tif")
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)
    sr.classify_raster(map_model, "in.tif", "map.tif", levels=(0, 39 * 255))
    assert np.mean(read_raster() == read_raster("bytes.tif")) > 0.99


def test_bands_match_model_or_are_selected(map_model, scene):
    def make_six_bands(tile):
        return np.dstack([tile[..., ::-1], tile]).astype("u2") * 30

    raster = write_raster(make_six_bands(scene), **UTM)
    sr.classify_raster(train_model(make_map_encoder(), make_six_bands), raster, "map.tif")
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)
    raster = write_raster(np.dstack([scene[..., ::-1], scene]), **UTM)
    with pytest.raises(ValueError, match="bands must select from the 6 bands"):
        sr.classify_raster(map_model, raster, "map.tif")
    sr.classify_raster(map_model, raster, "map.tif", bands=[3, 2, 1])
    np.testing.assert_array_equal(sample_tile_centers(), 1 + LAYOUT)


@pytest.mark.parametrize(
    ("crs", "size", "corner", "pixel_area"),
    [
        ("EPSG:4326", 1e-4, (10, 60), 5.58 * 11.14),
        ("EPSG:4326", 1e-4, (179.984, 60), 5.58 * 11.14),
        ("EPSG:3857", 10, (0, 8_399_738), 25.08),
        ("EPSG:3031", 100, (-16_000, 9_600), (100 / 0.97277) ** 2),
    ],
    ids=["degrees", "at 180", "mercator", "at a pole"],
)
def test_areas_are_geodesic(map_model, scene, crs, size, corner, pixel_area):
    georeference = {
        "crs": crs,
        "transform": rasterio.Affine(size, 0, corner[0], 0, -size, corner[1]),
    }
    result = sr.classify_raster(map_model, write_raster(scene, **georeference), "map.tif")
    assert sum(result.areas.values()) == pytest.approx(15 * TILE_SIDE**2 * pixel_area, rel=3e-3)


def test_control_points_are_transformed_to_map_grid(map_model, scene):
    points = [GroundControlPoint(y, x, 10 + x, 50 - y) for y, x in [(8, 8), (8, 24), (40, 8)]]
    sr.classify_raster(map_model, write_raster(scene, gcps=points, crs="EPSG:32633"), "map.tif")
    with rasterio.open("map.tif") as file:
        assert [(point.row, point.col) for point in file.gcps[0]] == [(1, 1), (1, 2), (3, 1)]


def test_exif_orientation_is_applied(map_model, scene):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(scene)).save("rotated.jpg", quality=95, exif=exif)
    for image in ("rotated.jpg", scene):
        assert sr.classify_raster(map_model, image, "map.tif", stride=TILE_SIDE).unit == "pixels"
        np.testing.assert_array_equal(read_raster(), 1 + LAYOUT)


def test_map_command(scenerec, scene):
    for index, tile in enumerate(draw_tiles([0, 1, 2, 3] * 4, 0)):
        os.makedirs(directory := f"tiles/<{LAND_COVERS[index % 4]}&", exist_ok=True)
        Image.fromarray(tile).save(f"{directory}/{index}.png")
    scenerec("train", "tiles", "-o", "m.npz", "--for-maps", "--words", "8", "--samples", "100")
    output = scenerec("map", "m.npz", write_raster(scene, **UTM), "-o", "map.tif")
    assert output.err == ""
    assert "m²" in output.out
    assert (
        list(ElementTree.parse("map.tif.aux.xml").iter("Category"))[1].text == f"<{LAND_COVERS[0]}&"
    )
    summary = json.loads(scenerec("map", "m.npz", "in.tif", "-o", "map.tif", "--json").out)
    assert (len(summary["areas"]), summary["window"]) == (4, TILE_SIDE)
    for arguments, message in [
        (["-o", "in.tif"], "is an input too"),
        (["-o", "map.png"], "must end in .tif"),
        (["-o", "map.tif", "--stride", "65"], "--stride must be at most"),
        (["-o", "map.tif", "--window", "8"], "--window must be"),
        (["-o", "map.tif", "--bands", "1,2,7"], "--bands is 7"),
        (["-o", "map.tif", "--levels", "9", "1"], "--levels must be"),
    ]:
        assert message in scenerec("map", "m.npz", "in.tif", *arguments, status=1).err


def test_version_1_model_requires_window(scenerec, scene):
    model_path = Path(__file__).parents[1] / "fixtures/v1_fisher.npz"
    command = ["map", model_path, write_raster(scene), "-o", "map.tif"]
    assert "--window must be given" in scenerec(*command, status=1).err
    scenerec(*command, "--window", "64", "--stride", "64")
    assert read_raster().all()
    assert np.isnan(read_raster("map.confidence.tif")[1]).all()


def test_predict_suggests_map_command_once(map_model, scene):
    Image.fromarray(np.vstack([scene] * 2)).save("large.jpg")
    with pytest.warns(sr.DataWarning, match="large.jpg is far larger.*scenerec map") as caught:
        map_model.predict([scene[:99, :99], "large.jpg", "large.jpg"])
    assert len(caught) == 1


def test_landsat_rasters_keep_crs_and_nodata_fraction(map_model, real_data):
    if not (real_data / "rasters").is_dir():
        pytest.skip("SCENEREC_DATA has no rasters/")
    for path in sorted((real_data / "rasters").iterdir()):
        sr.classify_raster(map_model, path, "map.tif", bands=[1, 2, 3])
        with rasterio.open(path) as source, rasterio.open("map.tif") as class_map:
            assert class_map.crs == source.crs
            assert np.mean(class_map.read() > 0) == pytest.approx(
                np.mean(source.dataset_mask() > 0), abs=0.03
            )
