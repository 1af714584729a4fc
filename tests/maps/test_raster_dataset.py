"""Training from a raster and its labels."""

import json
import pickle
from collections import Counter
from itertools import product

import numpy as np
import pyogrio
import pytest
import rasterio
import scenerec_rs as sr
import shapely
from affine import Affine
from rasterio.warp import transform_geom
from scenerec_rs._base import extras
from scenerec_rs.cli import main
from scenerec_rs.cli.parser import build_parser
from scenerec_rs.maps.labels import read_labels

CRS, TRANSFORM = "EPSG:32633", Affine(10, 0, 500_000, 0, -10, 5_000_000)
PARCEL, WINDOW = 64, 32
# A checkerboard of 4x4 parcels: 1 is "crop" and 2 is "forest".
CODES = np.kron(np.indices((4, 4)).sum(0) % 2 + 1, np.ones((PARCEL, PARCEL), int))


def write_raster(path, values, **options):
    options = {"crs": CRS, "transform": TRANSFORM, "dtype": values.dtype} | options
    with rasterio.open(path, "w", "GTiff", *values.shape[:0:-1], len(values), **options) as file:
        file.write(values)
    return path


def make_pixels(band_count=3):
    rows, columns = np.indices(CODES.shape)
    texture = np.where(CODES == 1, np.sin(rows), np.sin(columns / 2 + rows / 2))
    noise = np.random.default_rng(0).normal(0, 15, (band_count, *CODES.shape))
    return (120 + 50 * texture + noise).clip(1, 255).astype(np.uint8)


def make_box(top, left, size=PARCEL):
    return shapely.box(*TRANSFORM @ (left, top + size), *TRANSFORM @ (left + size, top))


PARCELS = [
    (make_box(top, left), ["crop", "forest"][CODES[top, left] - 1])
    for top, left in product(range(0, 256, PARCEL), repeat=2)
]


def write_labels(path, features=PARCELS, crs=CRS):
    geometries = [
        shapely.geometry.shape(transform_geom(CRS, crs, geometry)) if crs != CRS else geometry
        for geometry, _ in features
    ]
    names = np.array([name for _, name in features], object)
    wkb = shapely.to_wkb(geometries)
    pyogrio.raw.write(path, wkb, [names], ["class"], crs=crs, geometry_type="Unknown")
    return path


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", make_pixels())


@pytest.fixture
def parcels(tmp_path):
    return write_labels(tmp_path / "parcels.gpkg")


def get_covered_pixels(split):
    is_covered = np.zeros(CODES.shape, bool)
    for top, left in split.paths.corners:
        is_covered[top : top + WINDOW, left : left + WINDOW] = True
    return is_covered


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_labels_are_reprojected_and_rasterized(tmp_path, suffix):
    labels = read_labels(write_labels(tmp_path / f"a.{suffix}", crs="EPSG:4326"), CRS)
    assert (labels.classes, labels.is_points) == (["crop", "forest"], False)
    assert (labels.rasterize(TRANSFORM, CODES.shape) == CODES).all()
    assert not labels.rasterize(TRANSFORM @ Affine.translation(900, 0), (4, 4)).any()


def test_conflicting_labels_are_unlabelled(tmp_path):
    path = write_labels(tmp_path / "a.gpkg", [(make_box(0, 0, 2), "a"), (make_box(1, 1, 2), "b")])
    codes = read_labels(path, CRS).rasterize(TRANSFORM, (3, 3))
    assert codes.tolist() == [[1, 1, 0], [1, 0, 2], [0, 2, 2]]


def test_windows_match_their_labels_and_parcels_are_not_divided(scene, parcels):
    data, pixels = sr.load_raster_dataset(scene, parcels, WINDOW, max_per_class=24), make_pixels()
    parcel_counts = []
    for split in (data.train, data.test):
        for values, (top, left), name in zip(
            split.paths, split.paths.corners, split.labels, strict=True
        ):
            area = np.s_[top : top + WINDOW, left : left + WINDOW]
            assert (values == np.moveaxis(pixels, 0, -1)[area]).all()
            assert (CODES[area] == 1 + data.classes.index(name)).all()
        parcel_counts.append(Counter((y // PARCEL, x // PARCEL) for y, x in split.paths.corners))
    assert [list(counts.values()) for counts in parcel_counts] == [[3] * 12, [3] * 4]
    assert not parcel_counts[0].keys() & parcel_counts[1].keys()
    assert data == sr.load_raster_dataset(scene, parcels, WINDOW, max_per_class=24)
    assert (pickle.loads(pickle.dumps(data.test.paths))[-1] == data.test.paths[-1]).all()
    assert data.train.paths.label_digest == read_labels(parcels, None).digest
    assert data.train.paths.metadata.pixel_size == pytest.approx(10, 0.01)


def test_overlapping_point_windows_share_a_side(tmp_path, scene):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 2))
    points = [(shapely.Point(TRANSFORM @ (x + 0.5, y + 0.5)), str(CODES[y, x])) for y, x in pixels]
    data = sr.load_raster_dataset(scene, write_labels(tmp_path / "points.gpkg", points), WINDOW)
    assert len(data.train) + len(data.test) == 30 > data.grouping.groups
    assert data.test
    assert not (get_covered_pixels(data.train) & get_covered_pixels(data.test)).any()


def test_label_raster_on_another_grid(tmp_path, scene):
    values = (CODES[None, ::2, ::2] * 10).astype(np.uint8)
    values[:, :32] = 0
    path = write_raster(tmp_path / "labels.tif", values, transform=TRANSFORM @ Affine.scale(2))
    data = sr.load_raster_dataset(scene, path, WINDOW, test_fraction=0)
    assert (data.classes, data.grouping.groups, len(data.train)) == (["10", "20"], 12, 108)
    assert [f"{CODES[corner]}0" for corner in data.train.paths.corners] == data.train.labels


def test_unusable_features_are_counted(tmp_path):
    pixels = make_pixels()
    pixels[:, :PARCEL, : PARCEL + 8] = 0
    scene = write_raster(tmp_path / "scene.tif", pixels, nodata=0)
    unusable = [
        (shapely.Polygon(), "crop"),
        (shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), "crop"),
        (make_box(0, 0), None),
        (make_box(900, 900), "crop"),
        (make_box(70, 70, 8), "pond"),
    ]
    path = write_labels(tmp_path / "a.gpkg", PARCELS + unusable)
    with pytest.warns(sr.DataWarning) as caught:
        data = sr.load_raster_dataset(scene, path, WINDOW, test_fraction=0)
    assert "['pond']" in str(caught[-1].message)
    assert list(data.left_out.values()) == [1] * 6
    assert "1 feature outside the raster; 1 feature smaller than a window" in data.describe()
    assert not get_covered_pixels(data.train)[:PARCEL, : PARCEL + 8].any()


def test_undeclared_fill_is_skipped(tmp_path, parcels):
    pixels = make_pixels()
    pixels[:, :40] = 0
    with pytest.warns(sr.DataWarning, match="constant value 0"):
        data = sr.load_raster_dataset(write_raster(tmp_path / "a.tif", pixels), parcels, WINDOW)
    assert not (get_covered_pixels(data.train) | get_covered_pixels(data.test))[:40].any()


def test_irregular_polygons(tmp_path, scene):
    disc = make_box(0, 0).centroid.buffer(170)
    strip = shapely.LineString([TRANSFORM @ (0, 70), TRANSFORM @ (180, 250)]).buffer(30)
    features = [(disc, "a"), (strip, "a"), (make_box(-32, 224), "b")]
    path = write_labels(tmp_path / "a.gpkg", features)
    data = sr.load_raster_dataset(scene, path, WINDOW, test_fraction=0)
    assert data.train.paths.corners == [(0, 224), (16, 16)]
    assert data.left_out == {"features smaller than a window": 1}


@pytest.mark.parametrize("layout", ["rgb", "alpha", "grey16", "multiband16"])
def test_trained_model_maps_its_raster(tmp_path, parcels, layout):
    pixels = make_pixels({"grey16": 1, "multiband16": 5}.get(layout, 3))
    if layout == "alpha":
        pixels = np.concatenate([pixels, np.full_like(pixels[:1], 255)])
        pixels[:, :16, :16] = 0
    if layout.endswith("16"):
        pixels = pixels.astype(np.uint16) * 10 + 7000
    scene = write_raster(tmp_path / "scene.tif", pixels)
    model_path, map_path = tmp_path / "model.npz", tmp_path / "map.tif"
    options = ["--labels", str(parcels), "--window", "32", "--max-per-class", "16"]
    assert main(["train", str(scene), *options, "-o", str(model_path)]) == 0
    model = sr.load(model_path)
    assert (len(model.fingerprints_), model.encoder_.xy, model.tile_size_) == (32, False, 32)
    assert main(["map", str(model_path), str(scene), "-o", str(map_path)]) == 0
    with rasterio.open(map_path) as file:
        assert (file.read(1, out_shape=CODES.shape) == CODES).mean() > 0.85
    test = sr.load_raster_dataset(scene, parcels, WINDOW).test
    assert model.predict(test.paths).tolist() == test.labels


def test_run_writes_a_report(tmp_path, scene, parcels, capsys):
    report = tmp_path / "report.html"
    options = ["--labels", str(parcels), "--window", "32", "--max-per-class", "16", "--json"]
    assert main(["run", str(scene), *options, "--report", str(report)]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert "data:image/jpeg" in report.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs --labels and --window"),
        ("--window 32", "--window 32 requires --labels"),
        ("--labels parcels.gpkg", "--labels requires --window"),
        ("--labels parcels.gpkg --window 999", "--window must fit in"),
        ("--labels parcels.gpkg --window 128", "16 features smaller than a window"),
        ("--labels parcels.gpkg --window 32 --attribute kind", "pass one of ['class']"),
        ("--labels parcels.gpkg --window 32 --class-level 1", "--class-level cannot be"),
        ("--labels parcels.gpkg --window 32 --force -o parcels.gpkg", "input"),
        ("--labels missing.gpkg --window 32", "missing.gpkg"),
        ("--labels scene.tif --window 32", "a label raster has 1 band"),
    ],
)
def test_errors_are_one_line(scene, parcels, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(scene.parent)
    assert main(["train", "scene.tif", "-o", "model.npz", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_window_flag_takes_a_size_and_the_sift_setting():
    options = build_parser().parse_args(["run", "a.tif", "--window", "64", "--window", "gaussian"])
    assert (options.window_size, options.window) == (64, "gaussian")


def test_linked_crs_is_rejected(tmp_path):
    crs = {"type": "link", "properties": {"href": str(tmp_path / "a.wkt")}}
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": []}))
    with pytest.raises(ValueError, match="linked CRS"):
        read_labels(path, CRS)


def test_missing_extra_names_the_install_command(scene, parcels, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install 'scenerec_rs\[vector\]'"):
        sr.load_raster_dataset(scene, parcels, WINDOW)
