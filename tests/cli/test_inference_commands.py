"""The commands that apply a saved model to image paths."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_predict_writes_a_row_for_each_input_in_natural_order(scenerec, model, model_path, data):
    os.mkdir("flat")
    for number in range(11):
        shutil.copy(data.test.paths[2 * number], f"flat/{number}.jpg")
    Path("flat/5.jpg").write_bytes(b"")
    output = scenerec("predict", model_path, "flat", status=3)
    header, *rows = parse_csv(output.out)
    assert header == ["path", "label", "probability", "familiarity"]
    assert [Path(row[0]).stem for row in rows] == [str(number) for number in range(11)]
    assert rows[5][1:] == ["", "", ""]
    assert rows[10][1] == model.predict(data.test.paths[20])[0]
    assert "5.jpg: the file is empty" in output.err
    records = json.loads(
        scenerec("predict", model_path, "flat", "--json", "--top-k", "3", status=3).out
    )
    assert [len(record["top"]) for record in records[4:6]] == [3, 0]
    assert len(parse_csv(scenerec("predict", model_path, "flat/0.jpg", "--top-k", "2").out)[1]) == 6


def test_csv_formulas_are_escaped(scenerec, data):
    shutil.copy(data.train.paths[0], "@a,b.jpg")
    sr.SceneClassifier(sr.TinyImage()).fit(data.train.paths[:2], ["=1+1", "-1"]).save("m.npz")
    rows = parse_csv(scenerec("predict", "m.npz", "@a,b.jpg", data.train.paths[1]).out)
    assert (rows[1][:2], rows[2][1]) == (["'@a,b.jpg", "'=1+1"], "-1")


def test_encode_writes_a_path_for_each_row(scenerec, model, model_path, data):
    scenerec("encode", model_path, "missing.jpg", data.test.paths[0], "-o", "f.npy", status=3)
    np.testing.assert_array_equal(np.load("f.npy")[1:], sr.encode(data.test.paths[0], model))
    rows = parse_csv(Path("f.paths.csv").read_text())
    assert [(path, bool(reason)) for path, reason in rows[1:]] == [
        ("missing.jpg", True),
        (data.test.paths[0], False),
    ]


def test_explain_and_words_write_images(scenerec, model_path, root, data):
    output = scenerec("explain", model_path, data.test.paths[0], "-o", "heat.png").out
    assert "the red regions raise the score of city" in output
    output = scenerec("words", model_path, root / "train", "-o", "words.png").out
    assert "8 words" in output
    assert [line.split()[3] for line in output.splitlines()[1:]] == [f"{c}:" for c in data.classes]
    overlay = sr.heat_map(sr.load(model_path), data.test.paths[0]).picture
    legend = np.asarray(Image.open("heat.png"))[overlay.height :]
    assert (legend == (213, 83, 43)).all(axis=2).any()
    # Text alone would cover far less than a fifth of the sheet.
    assert (np.asarray(Image.open("words.png")) < 255).mean() > 0.2


def test_patterns_are_expanded_in_natural_order(scenerec, model_path, data):
    for name in ("10.jpg", "2.jpg", "[2].png", "2.png"):
        shutil.copy(data.test.paths[0], name)
    rows = parse_csv(scenerec("predict", model_path, "*.jpg", "[2].png", "[3].png", status=3).out)
    assert [row[0] for row in rows[1:]] == ["2.jpg", "10.jpg", "[2].png", "[3].png"]
    assert "*.gif: no file matches" in scenerec("predict", model_path, "*.gif", status=1).err


@pytest.mark.parametrize("paths", ["photos", "photos/city photos/coast"])
@pytest.mark.parametrize(
    "command",
    ["predict m.npz", "encode m.npz -o f.npy", "words m.npz -o w.png", "index -o i", "duplicates"],
)
def test_an_unreadable_directory_is_skipped(
    scenerec, root, model_path, monkeypatch, command, paths
):
    def scan_unless_denied(path):
        if Path(path).name == "city":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    for name in ("city", "coast"):
        shutil.copytree(root / "test" / name, f"photos/{name}")
    shutil.copy(model_path, "m.npz")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", scan_unless_denied)
    # The second run also lists its inputs to compare them with the existing output.
    for _ in range(2):
        errors = scenerec(*command.split(), *paths.split(), status=3).err
        assert errors.count("city: unreadable directory: Permission denied") == 1
