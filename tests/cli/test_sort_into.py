"""`predict --min-familiarity` and `predict --sort-into`."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import posix_only
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenerec_rs.cli.sort_manifest import MANIFEST_NAME
from scenerec_rs.cli.sorting import make_directory_names
from scenerec_rs.datasets.synthetic import CLASSES, draw_scene


@pytest.fixture(scope="module")
def sorting_model():
    random, labels = np.random.default_rng(0), np.repeat(CLASSES, 24)
    images = [draw_scene(label, random) for label in labels.tolist()]
    return sr.SceneClassifier(sr.FisherVector(16, samples_per_image=100)).fit(images, labels)


@pytest.fixture
def input_files(scenerec, sorting_model, data):
    """Two city images with the same file name, and one out-of-distribution image."""
    sorting_model.save("m.npz")
    for directory, path in zip("ab", data.test.paths, strict=False):
        os.makedirs(f"new/{directory}")
        shutil.copy(path, f"new/{directory}/x.jpg")
    rings = 128 + 100 * np.sin(np.hypot(*np.mgrid[-40:104, -120:72]) / 2)
    Image.fromarray(rings.astype("B")).save("new/ood.png")


def list_files(directory):
    paths = (p for p in Path(directory).rglob("*") if p.is_file() and p.name != MANIFEST_NAME)
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def test_predict_counts_ood_images_and_can_omit_their_labels(scenerec, input_files):
    default_output = scenerec("predict", "m.npz", "new/ood.png")
    assert "Unfamiliar, under 0.05: 1 of 1" in default_output.err
    assert next(csv.DictReader(io.StringIO(default_output.out)))["label"] in CLASSES
    arguments = ["predict", "m.npz", "new/a", "new/ood.png", "--min-familiarity", "0.01"]
    assert [row["label"] for row in csv.DictReader(io.StringIO(scenerec(*arguments).out))] == [
        "city",
        "",
    ]
    assert [item["label"] for item in json.loads(scenerec(*arguments, "--json").out)] == [
        "city",
        None,
    ]
    assert "from 0 to 1" in scenerec(*arguments[:-1], "5", status=1).err


@pytest.mark.parametrize("link", [[], pytest.param(["--link"], marks=posix_only)], ids=str)
def test_sorting_never_moves_or_replaces_and_can_be_repeated(scenerec, input_files, link):
    os.makedirs("out/city")
    Path("out/city/x.jpg").write_text("existing")
    for _ in range(2):
        scenerec(
            "predict", "m.npz", "new", "--min-familiarity", "0.01", "--sort-into", "out", *link
        )
        expected = ["_unfamiliar/ood.png", "city/x (2).jpg", "city/x (3).jpg", "city/x.jpg"]
        assert list_files("out") == expected
    assert Path("out/city/x.jpg").read_text() == "existing"
    assert Path("out/city/x (3).jpg").read_bytes() == Path("new/b/x.jpg").read_bytes()
    assert Path("out/city/x (3).jpg").is_symlink() == bool(link)
    assert list_files("new") == ["a/x.jpg", "b/x.jpg", "ood.png"]


@posix_only
def test_symlinks_are_replaced_when_copies_are_requested(scenerec, input_files):
    scenerec("predict", "m.npz", "new", "--sort-into", "out", "--link")
    scenerec("predict", "m.npz", "new", "--sort-into", "out")
    shutil.rmtree("new")
    assert len(list_files("out")) == 3


@pytest.fixture
def sort_as(scenerec, input_files, data):
    """Return a function that sorts with a model that predicts `label` for every image."""

    def sort(label, *arguments, root="out", status=0):
        labels = [label] * 5 + ["unused"]
        model = sr.SceneClassifier(sr.TinyImage(), sr.Knn(5)).fit(data.train.paths[::5], labels)
        model.save("m.npz")
        options = "--sort-into", root, "--min-familiarity", 0
        return scenerec("predict", "m.npz", *(arguments or ["new"]), *options, status=status)

    return sort


def list_sorted_names(label):
    return [f"{label}/{name}" for name in ("ood.png", "x (2).jpg", "x.jpg")]


@pytest.mark.parametrize("link", [[], pytest.param(["--link"], marks=posix_only)], ids=str)
def test_repeated_sorting_leaves_each_image_under_one_label(sort_as, link):
    sort_as("old", "new", *link)
    sort_as("old", "new/b", "new/ood.png", "new/a", *link)
    assert list_files("out") == list_sorted_names("old")
    sort_as("other", "new", *link)
    assert list_files("out") == list_sorted_names("other")


def test_sorting_preserves_edited_files_and_the_last_copy_of_an_image(sort_as):
    sort_as("old")
    Path("out/old/ood.png").write_text("edited")
    os.replace("new/b/x.jpg", "new/a/x.jpg")
    sort_as("other")
    assert list_files("out") == ["old/ood.png", "old/x.jpg", "other/ood.png", "other/x.jpg"]


def test_files_outside_the_manifest_are_neither_removed_nor_duplicated(sort_as):
    sort_as("old")
    Path("out", MANIFEST_NAME).unlink()
    sort_as("old", "new/b", "new/a")
    assert sort_as("other", status=3).err.count("not in the manifest") == 3
    assert list_files("out") == list_sorted_names("old")


def test_an_input_directory_can_be_beside_the_label_directories(sort_as):
    sort_as("old", "new/a", root="new")
    sort_as("other", "new/a", root="new")
    assert list_files("new") == ["a/x.jpg", "b/x.jpg", "ood.png", "other/x.jpg"]


def test_interrupted_sorting_can_be_repeated(sort_as, monkeypatch):
    def copy_and_interrupt(source, target):
        shutil.copy(source, target)
        raise KeyboardInterrupt

    sort_as("old")
    with monkeypatch.context() as patch:
        patch.setattr("scenerec_rs.cli.sorting._copy_atomically", copy_and_interrupt)
        sort_as("other", status=130)
    assert len(list_files("out")) == 3
    # SIGKILL can also leave these.
    Path("out/old/.scenerec.partial").write_text("truncated")
    with Path("out", MANIFEST_NAME).open("a") as file:
        file.write('["other/x')
    sort_as("third")
    assert list_files("out") == list_sorted_names("third")


def test_an_output_directory_inside_the_inputs_is_not_read(scenerec, input_files):
    for _ in range(2):
        out = scenerec("predict", "m.npz", "new", "--sort-into", "new/sorted").out
        assert (len(out.splitlines()), len(list_files("new"))) == (4, 6)


@posix_only
def test_a_symlinked_label_directory_is_rejected(scenerec, input_files):
    os.mkdir("out")
    os.symlink("../new", "out/city")
    assert "is a link" in scenerec("predict", "m.npz", "new", "--sort-into", "out", status=1).err


@given(st.lists(st.text(max_size=200), max_size=5))
def test_label_directory_names_are_unique_and_cannot_traverse(generated_labels):
    labels = dict.fromkeys(
        ["..", "../x", "/etc", "C:\\x", "", "NUL", "a", "A", "_Unfamiliar", *generated_labels]
    )
    names = list(make_directory_names(labels).values())
    assert len({name.casefold() for name in names}) == len(labels) + 1
    for name in names:
        assert Path("out", name).parent == Path("out")
        assert not set(name) & set("/\\:\0")
        assert name[0] != "."
        assert len(name.encode()) < 255
