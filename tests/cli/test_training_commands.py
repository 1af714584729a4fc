"""The `demo`, `run`, `train` and `evaluate` commands."""

import json
import shutil
from pathlib import Path

import pytest
import scenerec_rs as sr
from helpers import posix_only

FAST_OPTIONS = ["--words", "8", "--samples", "50"]


def test_demo_states_that_the_data_is_synthetic(scenerec):
    output = scenerec("demo", *FAST_OPTIONS)
    assert all(
        text in output.out for text in ("synthetic", "Confusion matrix", "Mean per-class accuracy")
    )
    assert output.err == ""


@pytest.mark.parametrize("method", ["bow", "vlad", "fisher"])
def test_run_prints_json_and_writes_a_report(scenerec, root, method):
    result = json.loads(
        scenerec("run", root, "--method", method, *FAST_OPTIONS, "--json", "--report", "r.html").out
    )
    assert result["accuracy"] == pytest.approx(result["mean_class_accuracy"])
    assert result["accuracy"] > 0.6
    assert "Confusion matrix" in Path("r.html").read_text()


def test_flags_set_model_parameters(scenerec, root):
    flags = "--method bow --bin-size 4,6 --layout 1x1,3x1 --xy no --sigma 50 --k 3"
    flags += " --kernel chi2 --set encoder__whiten=True"
    scenerec("train", root, "-o", "m.npz", *FAST_OPTIONS, *flags.split())
    model = sr.load("m.npz")
    encoder = model.encoder_
    assert (encoder.features.bin_sizes, encoder.layout, encoder.xy) == (
        (4, 6),
        ((1, 1), (3, 1)),
        False,
    )
    assert (encoder.assignment, encoder.whiten, model.classifier_.k, model.classifier_.metric) == (
        "uncertainty",
        True,
        3,
        "chi2",
    )


def test_evaluate_excludes_only_training_images(scenerec, root):
    shutil.copytree(root / "train", "photos")
    options = ["--method", "tiny", "--seed", "5", "--test-fraction", "0.5"]
    scenerec("train", "photos", "-o", "m.npz", *options)
    result = json.loads(scenerec("evaluate", "m.npz", "photos", "--json").out)
    assert (result["images"], result["duplicates"]) == (15, [])
    assert (
        result["confusion"]
        == json.loads(scenerec("run", "photos", *options, "--json").out)["confusion"]
    )
    assert json.loads(scenerec("evaluate", "m.npz", root / "test", "--json").out)["images"] == 30


def test_run_skips_and_counts_invalid_files(scenerec, root):
    shutil.copytree(root, "photos")
    for split in ("train", "test"):
        Path(f"photos/{split}/city/bad.jpg").write_text("not an image")
    output = scenerec("run", "photos", *FAST_OPTIONS, "--json", status=3)
    assert (len(json.loads(output.out)["skipped"]), output.err.count("bad.jpg")) == (2, 2)


def test_an_ambiguous_layout_error_suggests_flags(scenerec, root):
    for site in ("north", "south"):
        shutil.copytree(root / "train", f"photos/{site}")
    assert "--class-level 2 for the 5 classes" in scenerec("run", "photos", status=1).err
    flags = ["--class-level", "2", "--group-level", "1"]
    trained = scenerec("train", "photos", "-o", "m.npz", "--method", "tiny", *flags).out
    assert (
        "5 classes from directory names at level 2; 30 training images and 30 test images"
        in trained
    )
    output = scenerec("evaluate", "m.npz", "photos", *flags, "--json", "--report", "r.html")
    assert json.loads(output.out)["dataset"]["class_source"] == "directory names at level 2"
    assert "directory names at level 2" in output.err
    assert "directory names at level 2" in Path("r.html").read_text()
    assert "error: --label-column 'x'" in scenerec("run", root, "--label-column", "x", status=1).err


@posix_only
def test_a_symlink_loop_is_a_skipped_file(scenerec, root):
    shutil.copytree(root, "photos")
    Path("photos/train/city/loop.jpg").symlink_to("loop.jpg")
    output = scenerec("run", "photos", "--method", "tiny", "--json", status=3)
    assert [Path(file["path"]).name for file in json.loads(output.out)["skipped"]] == ["loop.jpg"]


def test_evaluate_without_a_split_names_no_split_source(scenerec, root, model_path):
    output = scenerec("evaluate", model_path, root / "test", "--json")
    assert json.loads(output.out)["dataset"]["split_source"] == ""
    assert "split by" not in output.err
