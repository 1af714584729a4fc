"""Commands on a model that has a backbone."""

import csv
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import make_python_command
from PIL import Image
from scenerec_rs.cli import main
from tiny_onnx import write_tiny_backbone

FAST_OPTIONS = ["--words", "8", "--samples", "50"]


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("backbone") / "tiny.onnx"
    write_tiny_backbone(path)
    return path


@pytest.fixture(scope="module")
def cascade_path(root, onnx_path):
    path = onnx_path.with_name("cascade.npz")
    arguments = "train", root, "-o", path, "--backbone", onnx_path, "--backbone-tolerance", 0.02
    assert main([*map(str, arguments), *FAST_OPTIONS]) == 0
    return path


def test_run_prints_the_weight_and_both_shares(scenerec, root, onnx_path):
    output = scenerec("run", root, "--backbone", onnx_path, "--set", "glance=no", *FAST_OPTIONS)
    assert ", with weight 0." in output.out
    assert "About 100% of images will reach it." in output.out
    assert "Reached the backbone     100.0%  (tiny" in output.out


def test_evaluate_reports_the_share_of_test_images(scenerec, root, data, cascade_path, model_path):
    model = sr.load(cascade_path)
    stage, batches = model.backbone_, model.compute_predictions(data.test.paths)
    share = np.concatenate([batch.uses_backbone for batch in batches]).mean()
    summary = json.loads(
        scenerec("evaluate", cascade_path, root, "--json", "--report", "r.html").out
    )
    assert model.backbone_tolerance == 0.02
    assert summary["backbone"] == {
        "name": stage.backbone.name,
        "weight": stage.weight,
        "share": share,
    }
    assert f"{share:.1%}</b>reached the backbone" in Path("r.html").read_text()
    assert json.loads(scenerec("evaluate", model_path, root, "--json").out)["backbone"] is None


def test_predict_and_map_use_the_whole_model(scenerec, data, cascade_path):
    paths, model = data.test.paths[::4], sr.load(cascade_path)
    rows = list(csv.DictReader(io.StringIO(scenerec("predict", cascade_path, *paths).out)))
    actual = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(actual, model.predict_proba(paths).max(axis=1), atol=1e-4)
    with Image.open(paths[0]) as image:
        image.crop((0, 0, 128, 128)).save("tile.png")
    output = scenerec("map", cascade_path, "tile.png", "-o", "m.tif", "--window", 128, "--json")
    largest = max(json.loads(output.out)["areas"], key=lambda row: row["area"])
    assert largest["label"] == model.predict(["tile.png"])[0]


@pytest.mark.parametrize(
    ("command", "output_path"), [("explain", "a.png"), ("words", "a.png"), ("encode", "a.npy")]
)
def test_channel_only_commands_print_one_warning(
    scenerec, data, cascade_path, model_path, command, output_path
):
    arguments = data.test.paths[0], "-o", output_path
    (line,) = scenerec(command, cascade_path, *arguments).err.splitlines()
    assert "only the encoder's channels, not the backbone tiny" in line
    assert scenerec(command, model_path, *arguments).err == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backbone-tolerance 0.01", "--backbone-tolerance requires --backbone"),
        ("--backbone ONNX --backbone-tolerance -1", "--backbone-tolerance must"),
        ("--backbone ONNX --classifier knn", "Svm"),
        ("--backbone missing.onnx", "missing.onnx"),
        ("--backbone text.onnx", "text.onnx"),
    ],
)
def test_invalid_backbone_flags_give_one_line(scenerec, root, onnx_path, flags, message):
    Path("text.onnx").write_text("text")
    arguments = [onnx_path if flag == "ONNX" else flag for flag in flags.split()]
    (line,) = scenerec("run", root, *arguments, *FAST_OPTIONS, status=1).err.splitlines()
    assert message in line


def test_output_cannot_replace_the_backbone(scenerec, root, onnx_path):
    content = onnx_path.read_bytes()
    scenerec("train", root, "--backbone", onnx_path, "-o", onnx_path, "--force", status=1)
    assert onnx_path.read_bytes() == content


def test_sweep_requires_the_test_set(scenerec, root, onnx_path):
    arguments = ["sweep", root, "backbone-tolerance", 0, 0.1, "--backbone", onnx_path, "--seeds", 1]
    assert "pass --test" in scenerec(*arguments, *FAST_OPTIONS, status=1).err
    rows = json.loads(scenerec(*arguments, *FAST_OPTIONS, "--test", "--json").out)["rows"]
    assert [row["value"] for row in rows] == [0, 0.1]


def test_missing_extra_gives_one_line(data, cascade_path):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "openvino"]))
        from scenerec_rs.cli import main
        sys.exit(main(sys.argv[1:]))
    """
    command = make_python_command(code, "predict", cascade_path, data.test.paths[0])
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert "scenerec_rs[backbone]" in line
    assert "damaged" not in line
