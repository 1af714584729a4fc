"""Assessment of a map against reference labels, from Python and the `map` command."""

import base64
import copy
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from map_helpers import LAYOUT, TILE_SIDE, UTM, read_raster, write_raster
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from scenerec_rs.datasets.synthetic import LAND_COVERS
from scenerec_rs.maps import assessment as assessment_module
from scenerec_rs.maps.assessment import assess_map
from scenerec_rs.maps.labels import read_labels

COMMAND = ("map", "m.npz", "in.tif", "-o", "map.tif")
TILES = [(LAND_COVERS[kind], x * 64, y * 64) for (y, x), kind in np.ndenumerate(LAYOUT)]


def make_square(x, y, side=TILE_SIDE):
    corners = [(x, y), (x + side, y), (x + side, y + side), (x, y + side), (x, y)]
    return {"type": "Polygon", "coordinates": [[UTM["transform"] @ xy for xy in corners]]}


def write_features(features, name="reference.geojson"):
    content = {
        "type": "FeatureCollection",
        "crs": {"type": "name", "properties": {"name": UTM["crs"]}},
        "features": [
            {"type": "Feature", "properties": {"class": label}, "geometry": geometry}
            for label, geometry in features
        ],
    }
    Path(name).write_text(json.dumps(content))
    return name


def write_tiles(tiles=TILES, name="reference.geojson"):
    return write_features([(label, make_square(x, y)) for label, x, y in tiles], name)


def write_label_raster(codes, classes):
    write_raster(codes.astype(np.uint8)[:, :, None], "labels.tif", **UTM)
    with rasterio.open("labels.tif", "r+") as file:
        file.update_tags(1, **{f"CLASS_{n}": name for n, name in enumerate(classes, 1)})
    return "labels.tif"


def sample_map(shape):
    """The class map's value at each raster pixel."""
    ys, xs = np.indices(shape) + 0.5
    with rasterio.open("map.tif") as file:
        columns, rows = (~file.transform @ UTM["transform"]) @ (xs, ys)
    return read_raster()[rows.astype(int), columns.astype(int)]


@pytest.fixture
def result(map_model, scene):
    return sr.classify_raster(map_model, write_raster(scene, **UTM), "map.tif")


@pytest.fixture
def inputs(map_model, scene):
    map_model.save("m.npz")
    write_raster(scene, **UTM)
    write_tiles()


@pytest.mark.parametrize("stride", [10, 16, 64])
def test_complete_reference_matches_pixel_count(map_model, scene, stride, monkeypatch):
    monkeypatch.setattr(assessment_module, "_BLOCK_SIDE", 150)
    result = sr.classify_raster(map_model, write_raster(scene, **UTM), "map.tif", stride=stride)
    # The offset puts class boundaries inside map pixels.
    expected = np.roll(np.kron(1 + LAYOUT, np.ones((64, 64), int)), 13, axis=1)
    actual = assess_map(result, write_label_raster(expected, map_model.classes_))
    assert actual.accuracy == pytest.approx(
        (sample_map(expected.shape) == expected).mean(), abs=0.002
    )
    areas = np.array([row.area.value for row in actual.classes.values()])
    shares = np.bincount(expected.ravel())[1:] / expected.size
    np.testing.assert_allclose(areas / sum(result.areas.values()), shares, atol=0.002)
    assert actual.sample_unit == "window"
    assert LAYOUT.size <= actual.sample_count <= 24


def test_polygons_are_one_sample_each(result):
    actual = assess_map(result, write_tiles([*TILES, (LAND_COVERS[0], 9000, 0)]))
    expected = np.kron(1 + LAYOUT, np.ones((64, 64), int))
    assert actual.accuracy == pytest.approx((sample_map(expected.shape) == expected).mean())
    assert (actual.sample_unit, actual.sample_count) == ("polygon", LAYOUT.size)
    assert "probability sample" in actual.notes[0]


def test_points_are_one_sample_each(result):
    points = [
        (label, {"type": "Point", "coordinates": UTM["transform"] @ (x + offset, y + 32.5)})
        for label, x, y in TILES
        for offset in (30.5, 33.5)
    ]
    actual = assess_map(result, write_features(points))
    assert (actual.accuracy, actual.sample_unit, actual.sample_count) == (1, "point", 30)


def test_unsampled_and_unknown_classes_are_reported(result):
    features = [(LAND_COVERS[0], make_square(24, 24, 16)), ("quarry", make_square(88, 24, 16))]
    actual = assess_map(result, write_features(features))
    quarry = actual.summary()["classes"]["quarry"]
    assert (actual.accuracy, quarry["mapped_area"], quarry["users_accuracy"]) == (0.5, 0, None)
    assert quarry["area"] == pytest.approx(result.areas[LAND_COVERS[0]] / 2)
    assert repr(LAND_COVERS[1]) in actual.notes[1]
    assert actual.notes[-1].endswith("count as errors: 'quarry'.")


def test_training_labels_are_detected(result, map_model):
    model, path = copy.copy(map_model), write_tiles()
    assert assess_map(result, path, model=model).used_for_training is False
    model.label_digest_ = read_labels(path, None).digest
    assert "also used for training" in assess_map(result, path, model=model).notes[0]


def test_partial_training_overlap_is_detected(result, map_model):
    model, tiles = copy.copy(map_model), [(LAND_COVERS[0], 0, 0), (LAND_COVERS[1], 64, 0)]
    model.label_digest_ = read_labels(write_tiles(tiles[:1]), None).digest
    assert assess_map(result, write_tiles(tiles), model=model).used_for_training


def test_reference_outside_the_map_is_rejected(result):
    with pytest.raises(ValueError, match=r"no label of reference\.geojson lies on"):
        assess_map(result, write_tiles([(LAND_COVERS[0], 9000, 0)]))


def test_memory_is_independent_of_map_area(result):
    peaks, path = [], write_features([(LAND_COVERS[0], make_square(0, 0, 9000))])
    transform = UTM["transform"] @ rasterio.Affine.scale(result.stride)
    for width in (128, 1280):
        write_raster(np.ones((64, width, 1), np.uint8), "map.tif", **UTM | {"transform": transform})
        tracemalloc.start()
        assess_map(result, path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.usefixtures("inputs")
def test_command_prints_and_reports_the_assessment(scenerec):
    write_tiles([("<b>quarry", 0, 0), *TILES[1:]])
    command = (*COMMAND, "--reference", "reference.geojson", "--report", "map.html")
    summary = json.loads(scenerec(*command, "--json").out)["assessment"]
    assert np.trace(summary["confusion"]) == pytest.approx(summary["accuracy"])
    output, page = scenerec(*command).out, Path("map.html").read_text()
    assert f"Overall accuracy {summary['accuracy']:.3f}" in output
    for text in ("Confusion matrix", "error-adjusted area", "probability sample"):
        assert text in output
        assert text in page
    assert f"{summary['accuracy']:.1%}" in page
    assert "&lt;b&gt;quarry" in page
    assert "<b>quarry" not in page
    assert base64.b64encode(Path("map.preview.png").read_bytes()).decode() in page


@pytest.mark.usefixtures("inputs")
def test_command_without_reference_labels_mapped_areas(scenerec):
    assert "mapped area" in scenerec(*COMMAND, "--report", "map.html").out
    assert "overall accuracy" not in Path("map.html").read_text()
    assert json.loads(scenerec(*COMMAND, "--json").out)["assessment"] is None


@pytest.mark.usefixtures("inputs")
def test_color_option_sets_the_color_table(scenerec):
    scenerec(*COMMAND, "--color", f"{LAND_COVERS[0]}=#010203", "--color", f"{LAND_COVERS[1]}=red")
    with rasterio.open("map.tif") as file:
        assert [file.colormap(1)[value][:3] for value in (1, 2)] == [(1, 2, 3), (255, 0, 0)]


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--reference missing.gpkg", "missing.gpkg"),
        ("--reference notes.txt", "notes.txt"),
        ("--reference reference.geojson --attribute crop", "no attribute 'crop'"),
        ("--reference other.geojson", "none of its labels ('quarry')"),
        ("--reference reference.geojson --report reference.geojson --force", "is an input too"),
        ("--report notes.txt", "not recognised as a scenerec report"),
        ("--report ./map.tif", "is one of the map's files"),
        ("--color quarry=red", "quarry"),
        ("--color red", "--color must be LABEL=COLOR"),
    ],
)
def test_bad_arguments_fail_before_mapping(scenerec, arguments, message):
    Path("notes.txt").write_text("notes")
    write_tiles([("quarry", 0, 0)], "other.geojson")
    assert message in scenerec(*COMMAND, *arguments.split(), status=1).err
    assert not Path("map.tif").exists()


@pytest.mark.usefixtures("inputs")
def test_ground_control_points_are_rejected(scenerec, scene):
    corners = (0, 0), (0, 99), (99, 0)
    gcps = [GroundControlPoint(y, x, *UTM["transform"] @ (x, y)) for x, y in corners]
    write_raster(scene, crs=UTM["crs"], gcps=gcps)
    error = scenerec(*COMMAND, "--reference", "reference.geojson", status=1).err
    assert "ground control points" in error


@pytest.mark.usefixtures("inputs")
def test_rpcs_are_rejected(scenerec, scene):
    coefficients = [1.0] + [0.0] * 19
    write_raster(
        scene, rpcs=RPC(0, 1, 0, 1, *[coefficients] * 2, 0, 1, 0, 1, *[coefficients] * 2, 0, 1)
    )
    assert "RPCs" in scenerec(*COMMAND, "--reference", "reference.geojson", status=1).err
